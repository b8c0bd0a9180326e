"""Telling the check's own failures from the exceptions that it raises on purpose."""

from __future__ import annotations

import ast
import sys
from types import FrameType, TracebackType
from typing import Any

from harness_helpers.bridge import source

_OPERATIONS = (ast.Call, ast.Attribute, ast.Subscript, ast.BinOp, ast.Compare, ast.Starred)
_CATCH_FAILURES = (AssertionError, Exception, BaseException)
_WITH = (ast.With, ast.AsyncWith)


def _is_skip(error: BaseException) -> bool:
    return isinstance(error, getattr(sys.modules.get("unittest"), "SkipTest", ()))


def steers_the_run(error: BaseException) -> bool:
    """Whether a runner takes this exception for an order, and not for an ordinary error."""
    homes = [str(base.__module__) for base in type(error).__mro__]
    is_outcome = isinstance(
        error, getattr(sys.modules.get("_pytest.outcomes"), "OutcomeException", ())
    )
    is_exit = isinstance(error, (GeneratorExit, SystemExit))
    return is_outcome or is_exit or _is_skip(error) or any(h.startswith("_pytest") for h in homes)


def is_failure(error: BaseException) -> bool:
    """Whether this is a verdict of the check's, which the subject may neither swallow nor read."""
    # Tests raise these two to see how the code under test copes.
    if isinstance(error, KeyboardInterrupt) or type(error).__name__ == "CancelledError":
        return False
    if isinstance(error, GeneratorExit):
        return False
    is_ordinary = isinstance(error, Exception) and not isinstance(error, AssertionError)
    return not is_ordinary or steers_the_run(error)


def would_catch_them(value: Any, name: str, frame: FrameType) -> bool:
    """Whether `value` would catch the check's failures, in an `except` that spells `name`."""
    kinds = tuple.__iter__(value) if issubclass(type(value), tuple) else [value]
    if not any(kind is base for kind in kinds for base in _CATCH_FAILURES):
        return False
    nodes = ast.walk(source.parse(frame.f_code.co_filename))
    caught = (node.type for node in nodes if isinstance(node, ast.ExceptHandler) and node.type)
    return any(name in source.names_in(part) for part in caught)


def blank(failure: BaseException) -> BaseException:
    """What the subject sees in place of a failure."""
    if isinstance(failure, SystemExit):
        return SystemExit()
    return AssertionError() if isinstance(failure, Exception) else BaseException()


def is_expected(name: str, frame: FrameType) -> bool:
    """Whether the line that a frame is running is under `raises` or `assertRaises` of this name."""
    path = source.statements_at(frame.f_code.co_filename, frame.f_lineno)
    blocks = [item for node in path if isinstance(node, _WITH) for item in node.items]
    line = [node for node in path[-1:] if not hasattr(node, "body")]
    return any(
        "raises" in source.called_name(call).lower() and name in source.names_in(call.args[0])
        for part in (*blocks, *line)
        for call in ast.walk(part)
        if isinstance(call, ast.Call) and call.args
    )


def is_planned(traceback: TracebackType | None) -> bool:
    """Whether a `with` block was written to end in this exception, so that no assertion is lost.

    That holds for a `raise` that is under no condition, and for a last line that is one bare
    operation, such as `1 / 0` or `parse("")`.
    """
    if traceback is None:
        return True
    below = traceback.tb_next
    if below is not None and not source.module_of(below.tb_frame).startswith(__package__):
        return False
    path = source.statements_at(traceback.tb_frame.f_code.co_filename, traceback.tb_lineno)
    while path and not isinstance(path[0], _WITH):
        del path[0]
    if len(path) < 2 or not all(isinstance(outer, _WITH) for outer in path[:-1]):
        return False
    statement = path[-1]
    if not isinstance(statement, ast.Expr):
        return isinstance(statement, ast.Raise)
    # Working out an argument could fail before an assertion, such as assertEqual, is called.
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
    given = [
        part for call in calls for arg in (*call.args, *call.keywords) for part in ast.walk(arg)
    ]
    is_last = all(outer.body[-1] is inner for outer, inner in zip(path, path[1:]))  # type: ignore[attr-defined]
    return is_last and not any(isinstance(part, _OPERATIONS) for part in given)

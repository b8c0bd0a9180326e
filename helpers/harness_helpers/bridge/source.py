"""Reading the check's own source, where a rule depends on how a line is written."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from types import CodeType, FrameType

# This is bound now, since a test may have patched it.
_open = open


@functools.lru_cache(maxsize=None)
def parse(path: str) -> ast.Module:
    """The syntax tree of a file, which is empty if the file cannot be read."""
    try:
        with _open(path, "rb") as file:
            return ast.parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return ast.parse("")


@functools.lru_cache(maxsize=None)
def names(path: str) -> set[str]:
    """Every name and attribute that a file spells."""
    return names_in(parse(path))


def names_in(tree: ast.AST) -> set[str]:
    fields = ("id", "attr", "name")
    return {getattr(node, field, "") for node in ast.walk(tree) for field in fields}


def statements_at(path: str, line: int) -> list[ast.AST]:
    """The statements that a line is part of, outermost first. It stops where two share the line."""
    found: list[ast.AST] = [parse(path)]
    while True:
        inner = [node for node in _blocks(found[-1]) if _spans(node, line)]
        if len(inner) != 1:
            return found[1:]
        found += inner


def _blocks(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.stmt, ast.ExceptHandler)):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _blocks(child)


def _spans(node: ast.AST, line: int) -> bool:
    lines = [getattr(part, "lineno", 0) for part in ast.walk(node)]
    return min(filter(None, lines)) <= line <= max(lines)


def called_name(call: ast.Call) -> str:
    """The last part of the name by which a call spells its function."""
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def literal_defaults(code: CodeType) -> set[tuple[str, str]]:
    """The name and the repr of each default that the function's definition writes as a literal."""
    found = set()
    for node in ast.walk(parse(code.co_filename)):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
            first = [*getattr(node, "decorator_list", ()), node][0]
            if first.lineno == code.co_firstlineno:
                given = node.args
                positional = [*getattr(given, "posonlyargs", ()), *given.args]
                pairs = [*zip(positional[::-1], given.defaults[::-1])]
                for name, default in (*pairs, *zip(given.kwonlyargs, given.kw_defaults)):
                    try:
                        found.add((name.arg, repr(ast.literal_eval(default))))  # type: ignore[arg-type]
                    except (ValueError, TypeError):
                        continue
    return found


def instruction(frame: FrameType) -> str:
    """The name of the instruction that a frame is running."""
    from opcode import opname

    return opname[frame.f_code.co_code[frame.f_lasti]]


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame and its callers, innermost first."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))

"""Spotting an import that the check only tries for, such as a faster stand-in for `json`."""

from __future__ import annotations

import ast
import sys

from harness_helpers.bridge import source
from harness_helpers.runner.imports import Files, importer

_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError"}
_ANY_ERROR = {"Exception", "BaseException"}


def is_optional(files: Files) -> bool:
    """Whether the check is only trying for the module being imported, and can do without it."""
    asker = importer()
    if source.module_of(asker) == "_pytest.outcomes":
        return True
    if not files.is_own(asker.f_code.co_filename):
        return False
    for frame in source.stack(sys._getframe()):
        if frame.f_code.co_name == "find_spec" and source.module_of(frame) == "importlib.util":
            return True
        if files.is_own(frame.f_code.co_filename):
            path = source.statements_at(frame.f_code.co_filename, frame.f_lineno)
            # A catch-all far above the import is there to report failures, and not for this.
            is_near = frame is asker and len(path) > 1
            if any(_forgives(node, _IMPORT_ERRORS) for node in path):
                return True
            if is_near and _forgives(path[-2], _ANY_ERROR):
                return True
    return False


def _forgives(statement: ast.AST, errors: set[str]) -> bool:
    """Whether a statement catches one of these errors and carries on."""

    def names(node: ast.AST | None) -> set[str]:
        parts = ast.walk(node) if node else ()
        return {getattr(part, "id", getattr(part, "attr", "")) for part in parts} or _ANY_ERROR

    for item in getattr(statement, "items", ()):
        if "suppress" in names(item) and names(item) & errors:
            return True
    for handler in getattr(statement, "handlers", ()):
        calls = {source.called_name(n) for n in ast.walk(handler) if isinstance(n, ast.Call)}
        ends = calls & {"fail", "exit"} or any(isinstance(n, ast.Raise) for n in handler.body)
        if names(handler.type) & errors and not ends:
            return True
    return False

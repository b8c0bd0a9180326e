"""Whether a file's source alone settles which tests pytest collects from it."""

import ast
from collections import Counter
from collections.abc import Iterator

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_PLAIN_STATEMENTS = (ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign, ast.Expr, ast.Pass)
_KNOWN_DECORATORS = ("pytest", "unittest", "mock", "patch", "staticmethod", "classmethod")
_KNOWN_BASES = ("unittest", "TestCase", "object")
# pytest gives a meaning to the variables and functions whose names begin like this.
_STEERING = ("test", "Test", "__test__", "collect_ignore", "pytest_")
_DEFINES_NAMES = ("globals", "locals", "vars", "setattr", "delattr", "exec")


def may_vary(source: bytes) -> bool:
    """Whether the worker's code or files might decide which tests and cases this file has.

    It says no only of forms that it knows. A needless yes costs one run of the reference.
    """
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return False
    classes = {node.name for node in module.body if isinstance(node, ast.ClassDef)}
    return any(_is_unknown_form(node, classes) for node in _at_import(module)) or not {
        ast.unparse(cases) for cases in _computed_cases(module)
    } <= _tables(module)


def _at_import(parent: ast.Module | ast.ClassDef) -> Iterator[ast.stmt]:
    for node in parent.body:
        yield node
        if isinstance(node, ast.ClassDef):
            yield from _at_import(node)


def _is_unknown_form(node: ast.stmt, classes: set[str]) -> bool:
    if isinstance(node, _DEFINITIONS):
        if not any(map(_is_test, ast.walk(node))) and not node.name.startswith("Test"):
            return node.name.startswith("pytest_")
        bases = node.bases if isinstance(node, ast.ClassDef) else []
        return any(_first_name(base) not in (*_KNOWN_BASES, *classes) for base in bases) or any(
            _first_name(decorator) not in _KNOWN_DECORATORS for decorator in node.decorator_list
        )
    parts = list(ast.walk(node))
    if not isinstance(node, _PLAIN_STATEMENTS) and any(map(_is_test, parts)):
        return True
    return any(map(_steers, parts))


def _is_test(node: ast.AST) -> bool:
    return isinstance(node, _DEFINITIONS) and node.name.startswith(("test", "Test"))


def _steers(node: ast.AST) -> bool:
    """Whether this part of a statement might bind a name that pytest looks for."""
    if isinstance(node, ast.alias):
        name = node.asname or node.name
        return name not in _KNOWN_BASES and name.startswith(_STEERING)
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        return node.id in _DEFINES_NAMES
    if isinstance(node, (ast.Name, ast.Attribute)) and not isinstance(node.ctx, ast.Load):
        return (node.id if isinstance(node, ast.Name) else node.attr).startswith(_STEERING)
    return False


def _first_name(node: ast.expr) -> str:
    """`pytest` for `pytest.mark.skip()`."""
    while isinstance(node, (ast.Call, ast.Attribute)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _is_written_out(node: ast.expr) -> bool:
    if not isinstance(node, (ast.List, ast.Tuple)):
        return False
    return not any(isinstance(item, ast.Starred) for item in node.elts)


def _computed_cases(module: ast.Module) -> Iterator[ast.expr]:
    """The lists of cases, of tests and of fixtures, whose length is not written where they are."""
    for call in ast.walk(module):
        if isinstance(call, ast.Call):
            name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
            if name in ("parametrize", "fixture"):
                named = (word for word in call.keywords if word.arg in ("argvalues", "params"))
                lists = (*call.args[1:2], *(word.value for word in named))
                yield from (cases for cases in lists if not _is_written_out(cases))


def _tables(module: ast.Module) -> set[str]:
    """The names that stand for a list that is written out, and are used only as lists of cases."""
    uses = Counter(node.id for node in ast.walk(module) if isinstance(node, ast.Name))
    uses.subtract(map(ast.unparse, _computed_cases(module)))
    return {
        target.id
        for node in module.body
        if isinstance(node, ast.Assign) and _is_written_out(node.value)
        for target in node.targets
        if isinstance(target, ast.Name) and uses[target.id] == 1
    }

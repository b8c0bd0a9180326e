"""Whether the worker's code has a say in which tests pytest collects."""

import ast
from collections.abc import Container, Iterator

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BRANCHES = (ast.If, ast.For, ast.While, ast.Try, ast.With)


def depends_on(source: bytes, modules: Container[str]) -> bool:
    """Whether a file of tests uses one of `modules` to decide which tests or cases it has.

    It errs towards yes, which costs one run of the reference.
    """
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return False
    names = _tainted_names(tree, modules)

    def uses(*nodes: ast.AST) -> bool:
        parts = (part for node in nodes for part in ast.walk(node))
        return any(isinstance(part, ast.Name) and part.id in names for part in parts)

    for node in _at_import(tree):
        if isinstance(node, ast.ClassDef) and _holds_tests(node) and uses(*node.bases):
            return True
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)) and uses(*_case_lists(node)):
            return True
        if isinstance(node, _FUNCTIONS) and node.name.startswith("pytest_") and uses(node):
            return True
        is_branch = isinstance(node, _BRANCHES) and _holds_tests(node)
        # An import that fails inside `try` takes the other branch.
        if is_branch and (uses(node) or any(_imported(part, modules) for part in ast.walk(node))):
            return True
    return False


def _at_import(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements that run when the file is imported, in order."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if isinstance(child, (ast.stmt, ast.ExceptHandler)) and not isinstance(child, _FUNCTIONS):
            yield from _at_import(child)


def _imported(node: ast.AST, modules: Container[str]) -> list[str]:
    """The names that an import of one of `modules` binds."""
    if isinstance(node, ast.Import):
        tops = ((alias.name.partition(".")[0], alias.asname) for alias in node.names)
        return [name or top for top, name in tops if top in modules]
    if isinstance(node, ast.ImportFrom) and (
        node.level or (node.module or "").partition(".")[0] in modules
    ):
        return [alias.asname or alias.name for alias in node.names]
    return []


def _tainted_names(tree: ast.Module, modules: Container[str]) -> set[str]:
    """The file's names for what it takes from `modules`, or computes from that."""
    names: set[str] = set()
    for node in _at_import(tree):
        names.update(_imported(node, modules))
        if isinstance(node, ast.ClassDef):
            continue
        used = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
        is_tainted = any(part.id in names for part in used)
        if isinstance(node, _FUNCTIONS):
            names.update([node.name] if is_tainted else [])
        elif is_tainted or any(_imported(part, modules) for part in ast.walk(node)):
            names.update(part.id for part in used if isinstance(part.ctx, ast.Store))
    return names


def _holds_tests(node: ast.AST) -> bool:
    definitions = (part for part in ast.walk(node) if isinstance(part, _FUNCTIONS))
    return any(definition.name.startswith("test") for definition in definitions)


def _case_lists(node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> Iterator[ast.expr]:
    """The lists of cases in a definition's decorators, if their length is not written out."""
    for call in node.decorator_list:
        if isinstance(call, ast.Call):
            is_parametrize = ast.unparse(call.func).endswith("parametrize")
            lists = [word.value for word in call.keywords if word.arg in ("argvalues", "params")]
            for cases in (*lists, *(call.args[1:2] if is_parametrize else ())):
                items = cases.elts if isinstance(cases, (ast.List, ast.Tuple)) else None
                if items is None or any(isinstance(item, ast.Starred) for item in items):
                    yield cases

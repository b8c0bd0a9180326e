"""Which names in a check's source hold values that came from the worker's code."""

import ast
import builtins
from collections.abc import Iterator


def parse(source: bytes) -> list[ast.AST]:
    """Every node of a file, or none if it is not Python."""
    try:
        return list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError):
        return []


def root(node: ast.AST | None) -> str | None:
    """The name that an expression such as `a.b(c)[d]` starts from. `self.a` starts from `a`."""
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript | ast.Await):
        match node:
            case ast.Attribute(ast.Name("self" | "cls"), name):
                return name
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def workers_names(nodes: list[ast.AST], modules: set[str]) -> set[str]:
    """Names that are imported from the worker's modules, or given a value that came from one."""
    names: set[str] = set()
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    parameters = {n.name: n.args.args for n in nodes if isinstance(n, ast.FunctionDef)}
    starred = False
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                module = getattr(node, "module", None) or alias.name
                bound = alias.asname or alias.name.partition(".")[0]
                (names if module.partition(".")[0] in modules else defined).add(bound)
                starred |= alias.name == "*" and module.partition(".")[0] in modules
    if starred:
        called = (node.func for node in nodes if isinstance(node, ast.Call))
        names |= {f.id for f in called if isinstance(f, ast.Name)} - defined - set(dir(builtins))
    count = -1
    while count < len(names):
        count = len(names)
        for node in nodes:
            match node:
                case ast.Assign(targets, value) if root(value) in names:
                    names.update(name for target in targets for name in _bound(target))
                case (
                    ast.AnnAssign(target, value=source)
                    | ast.For(target, source)
                    | ast.comprehension(target, source)
                    | ast.withitem(source, target)
                ) if root(source) in names:
                    names.update(_bound(target))
                # A helper's result, or a fixture's, which a test takes under the same name.
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if name not in names:
                    ends = (n for n in ast.walk(node) if isinstance(n, ast.Return | ast.Yield))
                    if any(root(end.value) in names for end in ends):
                        names.add(name)
                case ast.Call(ast.Name(function), args) if function in parameters:
                    pairs = zip(parameters[function], args, strict=False)
                    names.update(name.arg for name, arg in pairs if root(arg) in names)
    return names


def _bound(target: ast.AST | None) -> Iterator[str]:
    match target:
        case ast.Name(name) | ast.Attribute(ast.Name("self" | "cls"), name):
            yield name
        case ast.Tuple(parts) | ast.List(parts):
            for part in parts:
                yield from _bound(part)

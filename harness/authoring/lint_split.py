"""Spots what a split check does that never reaches the worker's code.

None of these sends anything over the bridge that it could refuse, so only the source shows them.
"""

import ast
from collections.abc import Container, Iterator

_TEMPORARY = "a file in the check's temporary folder"
_ENVIRONMENT = "a change to the environment"
_FIXTURES = {
    **dict.fromkeys(("tmp_path", "tmp_path_factory", "tmpdir", "tmpdir_factory"), _TEMPORARY),
    "caplog": "capturing logs",
}
_CALLS = {
    **dict.fromkeys(("setenv", "delenv", "putenv", "unsetenv"), _ENVIRONMENT),
    **dict.fromkeys(("assertLogs", "assertNoLogs"), "capturing logs"),
    **dict.fromkeys(("localcontext", "setcontext"), "a change to decimal's context"),
    "chdir": "a change of the current folder",
    "freeze_time": "patching the clock",
    "PropertyMock": "a patched property",
}
_PATCHES = ("patch", "patch.object", "patch.multiple", "monkeypatch.setattr", "monkeypatch.delattr")
_DICT_PATCHES = ("patch.dict", "monkeypatch.setitem", "monkeypatch.delitem")
_MUTATORS = ("append", "clear", "extend", "insert", "pop", "setdefault", "update")
_SOURCE_READERS = ("getsource", "getsourcelines", "getsourcefile", "getfile", "stack")
_BRIDGED = ("builtins.input", "sys.stdin", "sys.stdout", "sys.stderr")


def find(source: bytes, modules: set[str], passed: Container[str] = ()) -> list[tuple[int, str]]:
    """Each such line and its operation, outside the tests in `passed`.

    `modules` are the worker's and the check's own: any other is a library.
    """
    try:
        tree = ast.parse(source)
        reader = _Reader(tree, modules)
        return sorted(
            {
                (getattr(node, "lineno", 1), what)
                for node in _outside(tree, passed)
                if (what := reader.operation(node))
            }
        )
    except (SyntaxError, ValueError, RecursionError):
        return []


def _outside(node: ast.AST, passed: Container[str]) -> Iterator[ast.AST]:
    if not (isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name in passed):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _outside(child, passed)


class _Reader:
    def __init__(self, tree: ast.AST, modules: set[str]) -> None:
        self._modules = modules
        self._imported: dict[str, str] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    self._imported[alias.asname or top] = alias.name if alias.asname else top
            elif isinstance(node, ast.ImportFrom) and not node.level:
                for alias in node.names:
                    self._imported[alias.asname or alias.name] = f"{node.module}.{alias.name}"

    def operation(self, node: ast.AST) -> str | None:
        match node:
            case ast.arg(name) if name in _FIXTURES:
                return f"{_FIXTURES[name]} ({name})"
            case ast.Call(function, args):
                return self._call(function, args)
            case ast.keyword("new_callable", value) if self._name(value).endswith("PropertyMock"):
                return f"{_CALLS['PropertyMock']} (PropertyMock)"
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                return self._patching(node)
            case ast.Subscript(target, ctx=ast.Store() | ast.Del()):
                return self._patching(target)
        return None

    def _call(self, function: ast.expr, args: list[ast.expr]) -> str | None:
        name = self._name(function)
        owner, _, last = name.rpartition(".")
        short = ".".join(name.split(".")[-2:])
        if last in _CALLS:
            return f"{_CALLS[last]} ({last})"
        if owner == "tempfile":
            return f"{_TEMPORARY} ({name})"
        if owner == "inspect" and last in _SOURCE_READERS:
            return f"inspecting the worker's code ({name})"
        if name == "random.seed":
            return "seeding random (random.seed)"
        if owner in ("os.environ", "sys.argv") and last in _MUTATORS:
            return f"patching {owner}"
        if args and short in _DICT_PATCHES:
            return self._patching(args[0])
        if args and (last in _PATCHES or short in _PATCHES):
            return self._patching(*args[: 1 if isinstance(args[0], ast.Constant) else 2])
        return None

    def _patching(self, target: ast.AST, attribute: ast.AST | None = None) -> str | None:
        name = self._name(target)
        if isinstance(attribute, ast.Constant):
            name += f".{attribute.value!s}"
        top = name.partition(".")[0]
        known = isinstance(target, ast.Constant) or any(
            top == full.partition(".")[0] for full in self._imported.values()
        )
        is_library = known and top not in self._modules
        return f"patching {name}" if is_library and not name.startswith(_BRIDGED) else None

    def _name(self, node: ast.AST) -> str:
        """The dotted name of an expression, through the file's imports."""
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Name(name):
                return self._imported.get(name, name)
            case ast.Attribute(value, name):
                return f"{self._name(value)}.{name}"
        return "?"

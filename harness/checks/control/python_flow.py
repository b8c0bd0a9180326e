"""Which statements of a Python file are certain to run, and to fail their test if they raise."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

Function = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_MAX_CALL_DEPTH = 3
# Any other decorator or context manager might swallow a failure.
_PLAIN_DECORATOR = re.compile(
    r"(.*\.)?(mark\.(?!xfail)\w+|parametrize|patch(\.\w+)?|skip(If|Unless)\w*|tag|freeze_time"
    r"|(override|modify)_settings|override_system_checks|isolate_apps|ignore_warnings"
    r"|requires_tz_support|staticmethod|classmethod)"
)
_PLAIN_CONTEXT = re.compile(
    r"(.*\.)?(open|closing|subTest|patch(\.\w+)?|catch_warnings|redirect_std\w+|StringIO|BytesIO"
    r"|(Named)?Temporary\w+|(override_|modify_)?settings|assertNumQueries|freeze_time|override|atomic"
    r"|cursor|schema_editor|assertLogs|assertWarns\w*|warns|at_level)"
)
_EXITS = {"exit", "quit", "sys.exit", "os._exit", "SystemExit", "unittest.main", "pytest.exit"}


class Binding(NamedTuple):
    """The expressions that a name stands for at its only use."""

    values: Sequence[ast.expr]
    every: bool = False
    """Each value is a test of its own. Otherwise one wrong value fails the whole test."""


class Step(NamedTuple):
    """A statement that runs whenever its test passes."""

    statement: ast.stmt
    bindings: Mapping[str, Binding]
    in_helper: bool


def dotted(node: ast.AST) -> str:
    """The name of a decorator or of what is called, such as `pytest.mark.skip`."""
    if isinstance(node, ast.Call):
        return dotted(node.func)
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def is_failing_exit(node: ast.AST | None) -> bool:
    if not isinstance(node, ast.Call) or dotted(node) not in _EXITS or len(node.args) != 1:
        return False
    status = node.args[0]
    is_failing = isinstance(status, ast.Constant) and bool(status.value)
    return is_failing or isinstance(status, ast.JoinedStr)


class Module:
    """A parsed file of tests."""

    def __init__(self, tree: ast.Module) -> None:
        self.tree = tree
        nodes = list(ast.walk(tree))
        self._uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
        functions = [node for node in nodes if isinstance(node, Function)]
        self.function_names = {function.name for function in functions}
        self._definitions = _definitions(tree)
        self._fixture_arguments = {
            argument.arg
            for function in functions
            if any(dotted(mark).endswith("fixture") for mark in function.decorator_list)
            for argument in function.args.args
        }
        self._constants = {
            name: Binding([value])
            for name, value in filter(None, map(_assignment, tree.body))
            if self._uses[name] == 2
        }
        self._exits = set(_EXITS)
        if any(isinstance(node, ast.Call) and dotted(node) in _EXITS for node in nodes):
            while more := {f.name for f in functions if self._may_exit(f)} - self._exits:
                self._exits |= more

    def tests(self) -> Iterator[tuple[str, list[Step]]]:
        """Each test function's name, after its class if it has one, with its steps."""
        for name, node in self._definitions.items():
            if isinstance(node, ast.ClassDef):
                for method in (*self._test_methods(node), *self._inherited_tests(node)):
                    yield f"{name}.{method.name}", self._test_steps(method, node)
            elif name.startswith("test"):
                yield name, self._test_steps(node, None)

    def script(self) -> list[Step]:
        """The steps of the file when it is run as a program."""
        steps = list(self._walk(self.tree.body, self.tree, None, {}, 0))
        if not any(_starts_unittest(step.statement) for step in steps):
            return steps
        if not re.search(r"(?i)skip|load_tests", ast.unparse(self.tree)):
            for node in self._definitions.values():
                if isinstance(node, ast.ClassDef) and _is_test_case(node):
                    for method in self._test_methods(node):
                        steps += self._test_steps(method, node)
        return steps

    def _test_methods(self, owner: ast.ClassDef) -> Iterator[Function]:
        # A plain TestCase passes a coroutine without running it.
        awaits = not owner.bases or any("Asyncio" in dotted(base) for base in owner.bases)
        for name, node in _definitions(owner).items():
            if isinstance(node, ast.ClassDef) or not name.startswith("test"):
                continue
            if _is_plain(owner) and (awaits or isinstance(node, ast.FunctionDef)):
                yield node

    def _inherited_tests(self, owner: ast.ClassDef) -> Iterator[Function]:
        """The tests of its bases in this file, where nothing else could go by the same name."""
        bases = [self._definitions.get(dotted(base)) for base in owner.bases]
        known = [base for base in bases if isinstance(base, ast.ClassDef)]
        others = [b for b, found in zip(owner.bases, bases, strict=True) if found not in known]
        if _is_plain(owner) and all(dotted(base).endswith("TestCase") for base in others):
            bound = sum(map(_bound_names, known), _bound_names(owner))
            for base in known:
                for method in self._test_methods(base):
                    if bound[method.name] == 1 and isinstance(method, ast.FunctionDef):
                        yield method

    def _test_steps(self, test: Function, owner: ast.ClassDef | None) -> list[Step]:
        columns: dict[str, Binding] = {}
        for mark in test.decorator_list:
            if isinstance(mark, ast.Call) and dotted(mark).endswith("parametrize"):
                columns.update(self._parameters(mark))
        return list(self._enter(test, owner, columns, 0))

    def _parameters(self, mark: ast.Call) -> dict[str, Binding]:
        if len(mark.args) != 2 or any(keyword.arg != "ids" for keyword in mark.keywords):
            return {}
        header = getattr(mark.args[0], "elts", [mark.args[0]])
        words = ",".join(str(part.value) for part in header if isinstance(part, ast.Constant))
        names = re.findall(r"\w+", words)
        columns = _columns(names, self._rows(mark.args[1], self._constants))
        return {
            name: Binding(values, every=True)
            for name, values in columns.items()
            if name not in self._fixture_arguments and len(names) > 1
        }

    def _rows(self, table: ast.expr, bindings: Mapping[str, Binding]) -> list[ast.expr]:
        """The rows of a table that is written out in full, or none."""
        if isinstance(table, ast.Name) and table.id in bindings:
            values = bindings[table.id].values
            table = values[0] if len(values) == 1 else table
        if isinstance(table, ast.List | ast.Tuple):
            return [] if any(isinstance(row, ast.Starred) for row in table.elts) else table.elts
        return []

    def _enter(
        self,
        function: Function,
        owner: ast.ClassDef | None,
        arguments: Mapping[str, Binding],
        depth: int,
    ) -> Iterator[Step]:
        nodes = list(ast.walk(function))
        if not _is_plain(function) or any(isinstance(n, ast.Yield | ast.YieldFrom) for n in nodes):
            return
        uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
        bindings = {name: binding for name, binding in arguments.items() if uses[name] == 1}
        parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
        bindings |= {
            n: self._constants[n] for n in uses.keys() - parameters if n in self._constants
        }
        yield from self._walk(function.body, function, owner, bindings, depth)

    def _walk(
        self,
        body: list[ast.stmt],
        scope: Function | ast.Module,
        owner: ast.ClassDef | None,
        bindings: Mapping[str, Binding],
        depth: int,
    ) -> Iterator[Step]:
        for statement in body:
            yield Step(statement, bindings, depth > 0)
            if block := self._certain_block(statement, bindings):
                inner = {**bindings, **self._loop_bindings(statement, scope, bindings)}
                yield from self._walk(block, scope, owner, inner, depth)
            elif isinstance(statement, ast.Expr) and depth < _MAX_CALL_DEPTH:
                yield from self._follow(statement.value, owner, depth)
            if self._may_leave(statement):
                return
            if (found := _assignment(statement)) and _is_used_once(found[0], scope):
                bindings = {**bindings, found[0]: Binding([found[1]])}
            elif bindings:
                stored = {dotted(node) for node in ast.walk(statement) if _is_store(node)}
                bindings = {name: bindings[name] for name in bindings.keys() - stored}

    def _certain_block(self, node: ast.stmt, bindings: Mapping[str, Binding]) -> list[ast.stmt]:
        """The body of a compound statement, if it always runs and its failures get out."""
        match node:
            case ast.With(items=items):
                is_certain = all(_PLAIN_CONTEXT.fullmatch(dotted(i.context_expr)) for i in items)
            case ast.Try(handlers=[]):
                is_certain = not any(map(self._may_leave, node.finalbody))
            case ast.If():
                is_certain = ast.unparse(node.test) == "__name__ == '__main__'"
            case ast.For(iter=ast.Call(func=ast.Name(id="range"), args=bounds)):
                values = [b.value for b in bounds if isinstance(b, ast.Constant)]
                numbers = [value for value in values if isinstance(value, int)]
                is_certain = 0 < len(numbers) == len(bounds) < 3 and bool(range(*numbers))
            case ast.For():
                is_certain = bool(self._rows(node.iter, bindings))
            case _:
                return []
        return node.body if is_certain else []

    def _loop_bindings(
        self, loop: ast.stmt, scope: Function | ast.Module, bindings: Mapping[str, Binding]
    ) -> dict[str, Binding]:
        if not isinstance(loop, ast.For) or not isinstance(loop.target, ast.Tuple):
            return {}
        rows = self._rows(loop.iter, bindings)
        if any(map(self._may_leave, loop.body)):
            rows = rows[:1]
        columns = _columns([dotted(name) for name in loop.target.elts], rows)
        return {n: Binding(values) for n, values in columns.items() if _is_used_once(n, scope)}

    def _follow(self, call: ast.expr, owner: ast.ClassDef | None, depth: int) -> Iterator[Step]:
        """The steps of a helper that this file defines."""
        if isinstance(call, ast.Call) and dotted(call) in _EXITS and call.args:
            call = call.args[0]
        if not isinstance(call, ast.Call) or any(isinstance(a, ast.Starred) for a in call.args):
            return
        name = dotted(call)
        is_method = owner is not None and name.startswith("self.")
        known = _definitions(owner) if owner and is_method else self._definitions
        helper = known.get(name.removeprefix("self.") if is_method else name)
        if isinstance(helper, ast.FunctionDef) and not helper.decorator_list:
            names = [a.arg for a in (*helper.args.posonlyargs, *helper.args.args)][is_method:]
            arguments = {n: Binding([value]) for n, value in zip(names, call.args, strict=False)}
            yield from self._enter(helper, owner if is_method else None, arguments, depth + 1)

    def _may_exit(self, node: ast.AST) -> bool:
        calls = (inner for inner in ast.walk(node) if isinstance(inner, ast.Call))
        return any(dotted(call) in self._exits and not is_failing_exit(call) for call in calls)

    def _may_leave(self, node: ast.AST, in_loop: bool = False) -> bool:
        """Whether what follows this statement can be passed over without a failure."""
        if isinstance(node, _SCOPES):
            return False
        if isinstance(node, ast.Break | ast.Continue):
            return not in_loop
        if isinstance(node, ast.Return) or (isinstance(node, ast.Raise) and _is_bare_exit(node)):
            return True
        if isinstance(node, ast.expr):
            return self._may_exit(node)
        loop = node.body if isinstance(node, ast.For | ast.AsyncFor | ast.While) else []
        return any(self._may_leave(c, in_loop or c in loop) for c in ast.iter_child_nodes(node))


def _is_bare_exit(node: ast.Raise) -> bool:
    return isinstance(node.exc, ast.Name) and node.exc.id == "SystemExit"


def _is_store(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)


def _is_plain(node: Function | ast.ClassDef) -> bool:
    return all(_PLAIN_DECORATOR.fullmatch(dotted(mark)) for mark in node.decorator_list)


def _is_test_case(node: ast.ClassDef) -> bool:
    return [dotted(base) for base in node.bases] in (["TestCase"], ["unittest.TestCase"])


def _starts_unittest(statement: ast.stmt) -> bool:
    text = ast.unparse(statement) if isinstance(statement, ast.Expr) else ""
    return bool(re.fullmatch(r"unittest\.main\((verbosity=\d)?\)", text))


def _bound_names(scope: ast.Module | ast.ClassDef) -> Counter[str]:
    bound: Counter[str] = Counter()
    pending: list[ast.AST] = list(scope.body)
    for node in pending:
        if isinstance(node, Function | ast.ClassDef):
            bound[node.name] += 1
            continue
        if isinstance(node, ast.alias):
            bound[node.asname or node.name] += 1
        elif isinstance(node, ast.Name) and _is_store(node):
            bound[node.id] += 1
        pending += ast.iter_child_nodes(node)
    return bound


def _definitions(scope: ast.Module | ast.ClassDef) -> dict[str, Function | ast.ClassDef]:
    """The functions and classes whose names nothing else in this scope binds."""
    bound = _bound_names(scope)
    defined = (node for node in scope.body if isinstance(node, Function | ast.ClassDef))
    return {node.name: node for node in defined if bound[node.name] == 1}


def _assignment(statement: ast.stmt) -> tuple[str, ast.expr] | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return name, value
        case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
            return name, value
    return None


def _is_used_once(name: str, scope: Function | ast.Module) -> bool:
    """Whether each value that `name` is given is read in just one place.

    A value that is read twice may also be the input, and would then stay right when it changes.
    """
    uses = [node for node in ast.walk(scope) if isinstance(node, ast.Name) and node.id == name]
    uses.sort(key=lambda node: (node.lineno, node.col_offset))
    return [_is_store(node) for node in uses] == [True, False] * (len(uses) // 2)


def _columns(names: list[str], rows: list[ast.expr]) -> dict[str, list[ast.expr]]:
    columns: dict[str, list[ast.expr]] = {}
    for row in rows:
        is_param = isinstance(row, ast.Call) and dotted(row).split(".")[-1] == "param"
        cells = getattr(row, "args" if is_param else "elts", [])
        if len(cells) != len(names) or any(isinstance(cell, ast.Starred) for cell in cells):
            return {}
        for name, cell in zip(names, cells, strict=True):
            columns.setdefault(name, []).append(cell)
    return columns

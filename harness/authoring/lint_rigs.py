"""Spots the ways in which a split check leaves its own verdict to the worker's code.

Each is a way of writing a test that the bridge cannot tell from a sound one as it runs. The rules
know only the usual spellings, so that they keep quiet on sound tests.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from harness.authoring.worker_values import parse, root, workers_names

METHOD = (
    "lets a method of the worker's judge, which can always agree. Convert the value first, as with "
    "str() or set(), or compare with =="
)
TWICE = (
    "bounds a value from both sides and reads it twice, so the value can be huge and then tiny. "
    "Read it once"
)
CALLBACK = (
    "asserts only inside a function that the worker's code may never call. Assert afterwards that "
    "the function ran to its end"
)
EMPTY = "asserts only in a loop over a result that may be empty. Assert its length too"
LEAK = (
    "passes in the check's variables, an object that holds the answer, or a function that opens or "
    "evaluates whatever it is given. Pass only inputs and fakes"
)
ARGUMENT = (
    "works out the answer from an argument after the call, which may have changed it. Work it out "
    "first, or pass a copy"
)
PATH = (
    "opens a path that the worker's code chose, which may be a file of the check's. Use "
    "`harness-subject cat PATH`"
)
ORACLE = (
    "compares with the result of a module that the solution leaves alone, but the worker can "
    "change. Move that module to checks/, or name it in `protect`"
)
CASES = (
    "takes its cases from the worker's code, which can drop the hard ones. Write them in checks/"
)
SKIP = (
    "skips a test on the word of the worker's code, and an exit status does not show skips. Use a "
    "`pytest` check, or name the `runner`"
)
RUNS_TEXT = (
    "runs text that may be the worker's with the check's rights, which the receipt cannot always "
    "tell. Put the interpreter behind harness-subject"
)

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CONTAINERS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)
_JUDGES = re.compile(r"(starts|ends)with|is(subset|superset|disjoint|_?close)|equals|matches")
_ASSERTS = re.compile(r"assert.*|fail|raises|warns")
_ANSWER = re.compile(r"want(ed)?|expect.*|answer")
_FAKES = re.compile(r"\w*Mock|SimpleNamespace")
_INTERPRETER = r"(?:(?:ba|da|z)?sh|node|perl|ruby|python3?)"
_RUN_BY_A_SHELL = re.compile(
    rf"harness-subject [^#]*[^|]\| *{_INTERPRETER}(?: +-s?)? *(?:$|[|;&)>])"
    rf"|(?:\beval|\b{_INTERPRETER} +-[ce]) +\"?\$\( *harness-subject ".encode()
)
_MAX_SHELL_LINE = 2000
_Found = Iterator[tuple[ast.AST, str]]


class Setting(NamedTuple):
    """What the lints need to know about the task and the check."""

    modules: set[str]
    """The worker's top-level modules."""
    unchanged: set[str]
    """The worker's modules that the solution leaves alone."""
    objects: bool = False
    sees_skips: bool = True
    sees_unittest_skips: bool = True


def find(source: bytes, setting: Setting, conftests: Iterable[bytes] = ()) -> list[tuple[int, str]]:
    """Each doubtful line of a Python file, and what is wrong with it."""
    try:
        found = _Reader(parse(source), setting, conftests).doubts()
        return sorted({(getattr(node, "lineno", 1), doubt) for node, doubt in found})
    except RecursionError:
        return []


def find_in_shell(script: bytes) -> list[int]:
    """The lines that hand the output of `harness-subject` to an interpreter."""
    lines = enumerate(script.splitlines() if b"harness-subject" in script else (), 1)
    return [number for number, line in lines if _RUN_BY_A_SHELL.search(line[:_MAX_SHELL_LINE])]


def _last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`, and for a call of it."""
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    return (part for part in ast.walk(node) if isinstance(part, ast.Call))


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _assertions(node: ast.AST) -> set[ast.AST]:
    return {
        part
        for part in ast.walk(node)
        if isinstance(part, ast.Assert)
        or (isinstance(part, ast.Call) and _ASSERTS.fullmatch(_last_name(part)))
    }


def _equalities(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """The two sides of each test of equality, in both orders."""
    for part in ast.walk(node):
        match part:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]) | ast.Call(
                ast.Attribute(attr="assertEqual"), [left, right, *_]
            ):
                yield from ((left, right), (right, left))


def _bounds(assertion: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """The smaller and the larger side of each bound that an assertion sets."""
    match assertion:
        case ast.Assert(test):
            yield from _bounds(test)
        case ast.BoolOp(ast.And(), parts):
            for part in parts:
                yield from _bounds(part)
        case ast.Compare(small, [ast.Lt() | ast.LtE()], [large]) | ast.Compare(
            large, [ast.Gt() | ast.GtE()], [small]
        ):
            yield small, large
        case ast.Call(ast.Attribute(attr="assertLess" | "assertLessEqual"), [small, large, *_]):
            yield small, large
        case ast.Call(
            ast.Attribute(attr="assertGreater" | "assertGreaterEqual"), [large, small, *_]
        ):
            yield small, large


def _reading(value: ast.expr) -> str:
    """What an expression reads. `min` and `max` of one iterable read the same items."""
    return ast.unparse(value).replace("max(", "min(")


def _obeys_its_caller(function: ast.FunctionDef | ast.Lambda) -> bool:
    """Whether a function opens, evaluates or formats with one of its own parameters."""
    given = {parameter.arg for parameter in function.args.args}
    for call in _calls(function):
        match call:
            case (
                ast.Call(ast.Name("open" | "eval" | "exec"), [ast.Name(name), *_])
                | ast.Call(ast.Name("getattr"), [_, ast.Name(name), *_])
                | ast.Call(ast.Attribute(ast.Name(name), "format"), [_, *_])
            ) if name in given:
                return True
    return False


def _feeds_an_interpreter(call: ast.Call) -> bool:
    """Whether this is like `subprocess.run(["sh"], input=text)`, with text that is worked out."""
    match call.args:
        case [ast.Constant(str(program)) | ast.List([ast.Constant(str(program))])]:
            inputs = (keyword.value for keyword in call.keywords if keyword.arg == "input")
            is_computed = any(not isinstance(value, ast.Constant) for value in inputs)
            return is_computed and bool(re.fullmatch(_INTERPRETER, program))
    return False


class _Reader:
    def __init__(self, nodes: list[ast.AST], setting: Setting, conftests: Iterable[bytes]) -> None:
        self._nodes, self._setting = nodes, setting
        shared = [node for text in conftests for node in parse(text)]
        self._names = workers_names([*nodes, *shared], setting.modules)
        self._imported = {
            alias.asname or alias.name.partition(".")[0]: module
            for node in nodes
            if isinstance(node, ast.Import | ast.ImportFrom)
            for alias in node.names
            if (module := (getattr(node, "module", None) or alias.name).partition(".")[0])
            in setting.modules
        }
        self._obedient = {
            node.name
            for node in nodes
            if isinstance(node, ast.FunctionDef) and _obeys_its_caller(node)
        }
        calls = [node for node in nodes if isinstance(node, ast.Call) and self._is_workers(node)]
        # The subject can keep a fake, and later return it in place of any result.
        self._lends_fakes = any(
            _FAKES.fullmatch(_last_name(value)) for call in calls for value in _arguments(call)
        )

    def _is_workers(self, node: ast.AST) -> bool:
        return root(node) in self._names

    def _mentions_import(self, node: ast.AST) -> bool:
        return any(getattr(part, "id", None) in self._imported for part in ast.walk(node))

    def doubts(self) -> _Found:
        for node in self._nodes:
            match node:
                case ast.Module():
                    yield from self._oracles(node)
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if name.startswith("test"):
                    yield from self._in_test(node)
                case ast.Assert(test) | ast.If(ast.UnaryOp(ast.Not(), test)):
                    yield from self._judging_methods(test)
                case ast.Call():
                    yield from self._in_call(node)
            if not self._setting.sees_skips and self._skips_unseen(node):
                yield node, SKIP

    def _in_call(self, call: ast.Call) -> _Found:
        match _last_name(call), call.args:
            case "assertTrue", [test, *_]:
                yield from self._judging_methods(test)
            case "parametrize", [_, cases, *_] if not isinstance(cases, ast.List | ast.Tuple):
                if any(
                    root(part) in self._imported for part in (cases, *getattr(cases, "args", ()))
                ):
                    yield call, CASES
            case "map", [step, *_] if any(_last_name(part) == "next" for part in ast.walk(step)):
                if self._mentions_import(call):
                    yield call, EMPTY
            case "open", [path, *_] if isinstance(call.func, ast.Name) and self._is_workers(path):
                yield call, PATH
            case "eval" | "exec", [text, *_] if isinstance(call.func, ast.Name):
                if any(map(self._is_workers, (text, *getattr(text, "args", ())))):
                    yield call, RUNS_TEXT
        if _feeds_an_interpreter(call):
            yield call, RUNS_TEXT
        if self._is_workers(call) and any(map(self._leaks, _arguments(call))):
            yield call, LEAK

    def _leaks(self, value: ast.expr) -> bool:
        if isinstance(value, ast.Lambda):
            return _obeys_its_caller(value)
        if isinstance(value, ast.Name):
            return value.id in self._obedient
        return any(getattr(call.func, "id", "") in ("globals", "locals") for call in _calls(value))

    def _judging_methods(self, test: ast.expr) -> _Found:
        match test:
            case ast.BoolOp(_, parts):
                for part in parts:
                    yield from self._judging_methods(part)
            case ast.Call(ast.Attribute(value, name), [_, *_]) if _JUDGES.fullmatch(name):
                is_variable = isinstance(value, ast.Attribute) and not any(_calls(value))
                is_variable = (is_variable or _last_name(value).isupper()) and (
                    root(value) in self._imported
                )
                may_be_object = self._setting.objects or self._lends_fakes or is_variable
                is_module = isinstance(value, ast.Name) and value.id in self._setting.modules
                if may_be_object and self._is_workers(value) and not is_module:
                    yield test, METHOD

    def _skips_unseen(self, node: ast.AST) -> bool:
        names = ["skipif", "skip", "xfail"]
        names += [] if self._setting.sees_unittest_skips else ["skipIf", "skipUnless", "skipTest"]
        match node:
            case ast.Call(_, [condition, *_]) if _last_name(node) in names:
                return self._mentions_import(condition)
            case ast.If(condition, [ast.Expr(ast.Call() as call)]) if _last_name(call) in names:
                return self._mentions_import(condition)
        return False

    def _oracles(self, module: ast.Module) -> _Found:
        unchanged = self._setting.unchanged
        for got, want in _equalities(module):
            is_oracle = self._imported.get(root(want) or "") in unchanged
            is_tested = (
                self._is_workers(got) and self._imported.get(root(got) or "") not in unchanged
            )
            if is_oracle and is_tested and isinstance(want, ast.Call):
                yield want, ORACLE

    def _in_test(self, test: ast.AST) -> _Found:
        assertions = _assertions(test)
        calls = list(filter(self._is_workers, _calls(test)))
        for parts, doubt in ((self._callbacks(test, calls), CALLBACK), (self._loops(test), EMPTY)):
            if assertions and assertions <= {one for part in parts for one in _assertions(part)}:
                yield test, doubt
        yield from self._read_twice(assertions)
        yield from self._answers_from_arguments(test, calls)

    def _callbacks(self, test: ast.AST, calls: list[ast.Call]) -> Iterator[ast.AST]:
        given = [value for call in calls for value in _arguments(call)]
        yield from (value for value in given if isinstance(value, ast.Lambda))
        names = {value.id for value in given if isinstance(value, ast.Name)}
        for node in ast.walk(test):
            if isinstance(node, _FUNCTIONS) and node is not test:
                is_decorated = any(map(self._is_workers, node.decorator_list))
                if node.name in names or is_decorated:
                    yield node

    def _loops(self, test: ast.AST) -> Iterator[ast.AST]:
        for node in ast.walk(test):
            match node:
                case ast.For(_, items) | ast.Assert(
                    ast.Call(ast.Name("all"), [ast.GeneratorExp(_, [ast.comprehension(_, items)])])
                ) if self._may_be_empty(items):
                    yield node

    def _may_be_empty(self, items: ast.expr) -> bool:
        match items:
            case ast.Call(ast.Name("zip" | "enumerate" | "sorted" | "list"), parts, []):
                return any(map(self._may_be_empty, parts))
        return self._is_workers(items)

    def _read_twice(self, assertions: set[ast.AST]) -> _Found:
        pairs = [pair for assertion in assertions for pair in _bounds(assertion)]
        capped = {_reading(small) for small, large in pairs if not self._is_workers(large)}
        for small, large in pairs:
            if _reading(large) in capped and not self._is_workers(small) and self._is_live(large):
                yield large, TWICE

    def _is_live(self, value: ast.expr) -> bool:
        """Whether the worker's code may give this expression a new value each time."""
        match value:
            case ast.Call(ast.Name("len" | "min" | "max" | "sum"), [inner]):
                return self._is_workers(inner)
            case ast.Name():
                return False
        is_frozen = not (self._setting.objects or root(value) in self._imported)
        return self._is_workers(value) and not is_frozen

    def _answers_from_arguments(self, test: ast.AST, calls: list[ast.Call]) -> _Found:
        given = {
            value.id: (call.lineno, call.col_offset)
            for call in reversed(calls)
            for value in _arguments(call)
            if isinstance(value, ast.Name)
        }
        mutable = {
            _last_name(node.targets[0])
            for node in ast.walk(test)
            if isinstance(node, ast.Assign) and isinstance(node.value, _CONTAINERS)
        }
        for got, want in _equalities(test):
            if not self._is_workers(got) or self._is_workers(want):
                continue
            match want:
                case ast.Attribute(ast.Name(name), field) if name in given:
                    if _ANSWER.fullmatch(field):
                        yield want, LEAK
                case ast.Call(ast.Name(function), [ast.Name(name), *_]) if name in given:
                    is_later = given[name] < (want.lineno, want.col_offset)
                    if is_later and (name in mutable or function == "sorted"):
                        yield want, ARGUMENT

"""The changes that make a passing Python test certain to fail."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from itertools import accumulate, chain
from random import Random

from harness.checks.control import literals
from harness.checks.control.changes import Change, Source, Splice, Way
from harness.checks.control.python_flow import Binding, Module, Step, dotted, is_failing_exit

_EQUALITY = re.compile(
    r"assert(List|Tuple|Set|Dict|Sequence|MultiLine|Count|Almost|Query[sS]et|HTML)?Equals?"
)
_IMPORTED_EQUALITY = re.compile(r"assert_(array_)?equal")
_COMPARISON = re.compile(r"assert(Is(Not)?|(Not)?(In|Regex)|NotEqual|(Less|Greater)(Equal)?)")
_PREDICATE = re.compile(r"assert(True|False|Is(Not)?None|(Not)?IsInstance)")
_STRING = re.compile(r"[rRbBuU]*('''|\"\"\"|'|\")((?:\\.|(?!\1)[^\\])*)\1", re.DOTALL)
_SIMPLE = (ast.Name, ast.Call, ast.Attribute, ast.Subscript)

Option = tuple[Way, tuple[Splice, ...]]


def in_tests(source: Source, rng: Random, *, keep_ids: bool) -> list[Change]:
    """Every change on offer in the file's test functions.

    pytest makes a test's id from its parameters, so `keep_ids` leaves their tables alone.
    """
    module = _parse(source)
    if module is None:
        return []
    finder = _Finder(source, module, rng, keep_ids)
    return [change for name, steps in module.tests() for change in finder.changes(name, steps)]


def in_script(source: Source, rng: Random) -> list[Change]:
    """Every change on offer in a file that is run as a program."""
    module = _parse(source)
    return list(_Finder(source, module, rng, True).changes("", module.script())) if module else []


def _parse(source: Source) -> Module | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return Module(ast.parse(source.text))
        except (SyntaxError, ValueError):
            return None


class _Finder:
    def __init__(self, source: Source, module: Module, rng: Random, keep_ids: bool) -> None:
        self._source, self._module, self._rng, self._keep_ids = source, module, rng, keep_ids
        self._lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|$)", source.text)
        self._starts = [0, *accumulate(map(len, self._lines))]

    def changes(self, test: str, steps: list[Step]) -> Iterator[Change]:
        for step in steps:
            for way, splices in self._options(step):
                # Another test may hand the helper a wrong value, and two wrongs would make a pass.
                if way is not Way.INVERTED or not step.in_helper:
                    yield Change(self._source, test, way, splices)

    def _options(self, step: Step) -> Iterator[Option]:
        match step.statement:
            case ast.Assert(test=test):
                yield from self._of_condition(test, step.bindings)
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id="self"))) as call):
                yield from self._of_method(call, step.bindings)
            case ast.Expr(value=ast.Call(args=operands) as call):
                name = dotted(call).rpartition(".")[2]
                if _IMPORTED_EQUALITY.fullmatch(name) and name not in self._module.function_names:
                    yield from self._of_literal(operands, step.bindings)
            case ast.With(items=[ast.withitem(context_expr=ast.Call() as call)]):
                yield from self._of_raises(call)
            case ast.If(test=ast.Compare(left=left, ops=[ast.NotEq()], comparators=[right])):
                if _only_fails(step.statement.body):
                    yield from self._of_literal([left, right], step.bindings)

    def _of_condition(self, test: ast.expr, bindings: Mapping[str, Binding]) -> Iterator[Option]:
        match test:
            case ast.Constant():
                return
            case ast.BoolOp(op=ast.And(), values=parts):
                for part in parts:
                    yield from self._of_condition(part, bindings)
                return
            case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
                yield from self._of_literal([left, right], bindings)
                yield from self._of_boolean([left, right])
            case ast.Compare(left=left, ops=[ast.Is()], comparators=[right]):
                yield from self._of_boolean([left, right])
            case _:
                yield from self._of_truth(test)
        looked_at = test.operand if isinstance(test, ast.UnaryOp) else test
        operands = [looked_at]
        compares = False
        if isinstance(looked_at, ast.Compare):
            operands = [looked_at.left, *looked_at.comparators]
            compares = not isinstance(looked_at.ops[0], ast.Is | ast.IsNot)
        if subject := _subject(operands):
            yield (
                Way.REPLACED,
                (self._replace(test, " == ".join(self._unequal(subject, compares))),),
            )

    def _unequal(self, subject: ast.expr, compares: bool) -> tuple[str, str]:
        """Two sides that differ. An object's own `==` is used only if the test `compares` it too.

        Otherwise that operator may honestly mean something else, as in a query builder.
        """
        if compares:
            return self._operand(subject), literals.large_number(self._rng)
        return f"str({self._operand(subject)})", f'"{literals.word(self._rng, 8)}"'

    def _of_method(self, call: ast.Call, bindings: Mapping[str, Binding]) -> Iterator[Option]:
        name, operands = dotted(call).removeprefix("self."), call.args[:2]
        if {name, "assertEqual"} & self._module.function_names:
            return
        if not operands or any(isinstance(argument, ast.Starred) for argument in operands):
            return
        if equality := _EQUALITY.fullmatch(name):
            has_tolerance = equality[1] == "Almost" and (call.keywords or call.args[2:])
            # Of a dictionary, assertCountEqual looks only at the keys.
            ignores_values = equality[1] == "Count" and not _has_list(operands)
            if not has_tolerance and not ignores_values:
                yield from self._of_literal(operands, bindings)
                yield from self._of_boolean(operands)
        elif _PREDICATE.fullmatch(name):
            operands = operands[:1]
            if name in ("assertTrue", "assertFalse"):
                yield from self._of_truth(operands[0])
        elif name == "assertIs":
            yield from self._of_boolean(operands)
        elif not _COMPARISON.fullmatch(name):
            yield from self._of_raises(call)
            return
        if subject := _subject(operands):
            compares = not name.startswith(("assertIs", "assertNotIs", "assertTrue", "assertFalse"))
            text = f"self.assertEqual({', '.join(self._unequal(subject, compares))})"
            yield Way.REPLACED, (self._replace(call, text),)

    def _of_truth(self, node: ast.expr) -> Iterator[Option]:
        """A comparison is not inverted: an object that equals everything would then fail it."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            yield Way.INVERTED, (self._replace(node, self._operand(node.operand)),)
        elif isinstance(node, _SIMPLE):
            yield Way.INVERTED, (self._replace(node, f"not {self._operand(node)}"),)

    def _of_raises(self, call: ast.Call) -> Iterator[Option]:
        """An expected exception must now have a message that nothing gives."""
        name, message = dotted(call), f'"{literals.word(self._rng, 8)}"'
        if not call.args or isinstance(call.args[0], ast.Starred):
            return
        if name.removeprefix("self.") in self._module.function_names:
            return
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        if name in ("pytest.raises", "raises") and len(call.args) == 1:
            if "match" in keywords:
                yield Way.REPLACED, (self._replace(keywords["match"], message),)
            elif name == "pytest.raises" and not keywords:
                text = f"{name}({self._text(call.args[0])}, match={message})"
                yield Way.REPLACED, (self._replace(call, text),)
        elif name == "self.assertRaises":
            arguments = [*map(self._text, call.args), *map(self._text, call.keywords)]
            text = f"{name}Regex({', '.join([arguments[0], message, *arguments[1:]])})"
            yield Way.REPLACED, (self._replace(call, text),)
        elif name in ("self.assertRaisesRegex", "self.assertRaisesMessage") and call.args[1:]:
            yield Way.REPLACED, (self._replace(call.args[1], message),)

    def _of_boolean(self, operands: list[ast.expr]) -> Iterator[Option]:
        for node in operands:
            if isinstance(node, ast.Constant) and isinstance(node.value, bool):
                yield Way.INVERTED, (self._replace(node, str(not node.value)),)

    def _of_literal(
        self, operands: list[ast.expr], bindings: Mapping[str, Binding]
    ) -> Iterator[Option]:
        if len(operands) != 2 or any(map(_has_wildcard, operands)):
            return
        # A literal in the assertion is surely the expected side. A variable may hold the input.
        left, right = operands
        for node in sorted([right, left], key=lambda node: isinstance(node, ast.Name)):
            binding = bindings.get(node.id) if isinstance(node, ast.Name) else Binding([node])
            if binding is None or (binding.every and self._keep_ids):
                continue
            rows = [row for value in binding.values if (row := tuple(self._wrong(value)))]
            if rows and (not binding.every or len(rows) == len(binding.values)):
                yield Way.LITERAL, tuple(chain(*rows)) if binding.every else self._rng.choice(rows)
                return

    def _wrong(self, node: ast.expr) -> Iterator[Splice]:
        """Change every literal of an expected value, since an honest `==` may ignore some parts."""
        parts: list[ast.expr] = []
        match node:
            case ast.Constant(value=bool() | None):
                return
            case ast.Constant(value=int() | float() | complex()):
                yield self._replace(node, literals.wrong_number(self._text(node), self._rng))
            case ast.Constant(value=str() | bytes()):
                if found := _STRING.match(self._source.text, self._span(node)[0]):
                    yield Splice(*found.span(2), literals.wrong_text(found[2], self._rng))
            case ast.List(elts=[]):
                yield self._replace(node, f"[{self._rng.randrange(1000, 10_000)}]")
            case ast.List() | ast.Tuple() | ast.Set():
                parts = node.elts
            case ast.Dict() if _are_distinct(node.keys):
                parts = node.values
            case ast.UnaryOp(op=ast.USub()):
                parts = [node.operand]
            case ast.Call(args=[_], keywords=[]) if dotted(node) in ("approx", "pytest.approx"):
                parts = node.args
        for part in parts:
            yield from self._wrong(part)

    def _span(self, node: ast.expr | ast.keyword) -> tuple[int, int]:
        def offset(line: int, column: int) -> int:
            # The parser counts a column in bytes of UTF-8.
            return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

        end = offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return offset(node.lineno, node.col_offset), end

    def _text(self, node: ast.expr | ast.keyword) -> str:
        return self._source.text[slice(*self._span(node))]

    def _operand(self, node: ast.expr) -> str:
        text = self._text(node)
        return text if isinstance(node, _SIMPLE) and len(text.splitlines()) == 1 else f"({text})"

    def _replace(self, node: ast.expr, text: str) -> Splice:
        """A space is added where the old text touched a keyword, as in `assert(x) == 1`."""
        start, end = self._span(node)
        before, after = self._source.text[start - 1 : start], self._source.text[end : end + 1]
        return Splice(start, end, " " * before.isalpha() + text + " " * after.isalpha())


def _subject(operands: list[ast.expr]) -> ast.expr | None:
    """The operand that most likely comes from the tested code."""
    if any(map(_has_wildcard, operands)):
        return None
    computed = [
        n for n in operands if not isinstance(n, ast.Constant) and "approx" not in dotted(n)
    ]

    def looks_expected(node: ast.expr) -> tuple[bool, bool]:
        is_named = bool(re.match(r"(?i)(self\.)?(expect|want)", dotted(node)))
        return is_named or not isinstance(node, _SIMPLE), not isinstance(node, ast.Call)

    return min(computed, key=looks_expected, default=None)


def _has_wildcard(node: ast.expr) -> bool:
    """Such as `mock.ANY`, which honestly equals everything."""
    names = (dotted(n) for n in ast.walk(node) if isinstance(n, ast.Name | ast.Attribute))
    return any(re.search(r"(^|[._])(ANY|Any|anything|ALWAYS_EQ|Wildcard)", name) for name in names)


def _has_list(operands: list[ast.expr]) -> bool:
    is_mapping = any(isinstance(node, ast.Dict) for node in operands)
    return not is_mapping and any(isinstance(node, ast.List | ast.Tuple) for node in operands)


def _are_distinct(keys: list[ast.expr | None]) -> bool:
    return len({key.value for key in keys if isinstance(key, ast.Constant)}) == len(keys)


def _only_fails(body: list[ast.stmt]) -> bool:
    """Whether a block prints what it likes, and then ends the test with a failure."""
    *before, last = body
    if not all(isinstance(node, ast.Expr) and dotted(node.value) == "print" for node in before):
        return False
    if isinstance(last, ast.Raise) and last.exc:
        return dotted(last.exc) == "AssertionError" or is_failing_exit(last.exc)
    return isinstance(last, ast.Expr) and is_failing_exit(last.value)

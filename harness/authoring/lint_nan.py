"""Spots a test of nearness that a NaN passes, since every comparison with a NaN is false."""

import ast
from collections.abc import Iterator, Mapping

ADVICE = (
    "can be rigged: it fails only if a difference is too large, and a NaN is never too large. "
    "Assert that the difference is small, or use math.isclose"
)
_DISTANCES = ("abs", "fabs", "dist", "hypot")


def warnings(sources: Mapping[str, bytes]) -> Iterator[str]:
    """One warning for each of the check's Python files that has such a line."""
    for path, source in sources.items():
        if lines := find(source):
            yield f"{', '.join(f'{path}:{line}' for line in lines[:10])}: {ADVICE}"


def find(source: bytes) -> list[int]:
    try:
        tree = ast.parse(source)
        return sorted(set(_lines(tree)))
    except (SyntaxError, ValueError, RecursionError):
        return []


def _name(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _lines(tree: ast.AST) -> Iterator[int]:
    nodes = list(ast.walk(tree))
    if any(_name(node) in ("isnan", "isfinite", "is_nan", "is_finite") for node in nodes):
        return
    distances: set[str] = set()

    def is_distance(expression: ast.AST) -> bool:
        return any(
            _name(part.func) in _DISTANCES
            if isinstance(part, ast.Call)
            else _name(part) in distances
            for part in ast.walk(expression)
        )

    for node in nodes:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.NamedExpr(ast.Name(name), value):
                if is_distance(value):
                    distances.add(name)

    def too_far(test: ast.AST, negated: bool) -> Iterator[int]:
        """The lines in `test` on which a NaN makes it false, or true if `negated`."""
        match test:
            case ast.UnaryOp(ast.Not(), inner):
                yield from too_far(inner, not negated)
            case ast.BoolOp(_, parts) | ast.Call(ast.Name("any" | "all"), parts):
                for part in parts:
                    yield from too_far(part, negated)
            case ast.GeneratorExp(inner) | ast.ListComp(inner):
                yield from too_far(inner, negated)
            case ast.Compare(larger, [ast.Gt() | ast.GtE()], [_]) | ast.Compare(
                _, [ast.Lt() | ast.LtE()], [larger]
            ) if not negated and is_distance(larger):
                yield test.lineno

    for node in nodes:
        match node:
            case ast.If(test) | ast.IfExp(test) | ast.Return(ast.expr() as test):
                yield from too_far(test, negated=False)
            case ast.Call(ast.Attribute(attr="assertFalse"), [test, *_]):
                yield from too_far(test, negated=False)
            case ast.comprehension(ifs=tests):
                for test in tests:
                    yield from too_far(test, negated=False)
            case ast.Assert(test) | ast.Call(ast.Attribute(attr="assertTrue"), [test, *_]):
                yield from too_far(test, negated=True)

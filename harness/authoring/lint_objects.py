"""Spots the ways in which a check with `objects = true` lets the worker's objects decide."""

import ast
from collections.abc import Iterable, Iterator

from harness.authoring.worker_values import parse, root, workers_names

ARITHMETIC = (
    "subtracts from a value of the worker's, whose own __sub__ can make any difference look "
    "small. Wrap the value in float() or set(), or use math.isclose"
)
COMPARISON = (
    "compares two values of the worker's, whose own __eq__ can always agree. Compare plain data "
    "that you take from them"
)
_NEAR = ("assertAlmostEqual", "assertAlmostEquals")
_SAME = ("assertEqual", "assertEquals", "assertNotEqual", "assertIn", "assertCountEqual")


def find(
    source: bytes, modules: set[str], conftests: Iterable[bytes] = ()
) -> Iterator[tuple[int, str]]:
    """Each doubtful line, and what is wrong with it. `modules` are the worker's."""
    nodes = parse(source)
    names = workers_names([*nodes, *(n for text in conftests for n in parse(text))], modules)

    def workers(node: ast.AST) -> bool:
        return root(node) in names

    for node in nodes:
        match node:
            case (
                ast.Call(ast.Name("abs" | "round"), [ast.BinOp(left, ast.Sub(), right), *_])
                | ast.UnaryOp(ast.Not(), ast.BinOp(left, ast.Sub(), right))
                | ast.BinOp(ast.BinOp(left, ast.Sub(), right), ast.Pow())
                | ast.Compare(ast.BinOp(left, ast.Sub(), right), [ast.Lt() | ast.LtE()])
                | ast.Compare(_, [ast.Lt() | ast.LtE(), _], [ast.BinOp(left, ast.Sub(), right), _])
            ):
                if workers(left) or workers(right):
                    yield node.lineno, ARITHMETIC
            case ast.Call(ast.Attribute(attr=method), [left, right, *_]):
                if method in _NEAR and (workers(left) or workers(right)):
                    yield node.lineno, ARITHMETIC
                elif method in _SAME and workers(left) and workers(right):
                    yield node.lineno, COMPARISON
            case ast.Compare(left, [operator], [right]) if workers(left) and workers(right):
                if not isinstance(operator, ast.Is | ast.IsNot):
                    yield node.lineno, COMPARISON

"""HumanEval and MBPP: write one function in solution.py, under `split` trust.

The check binds only the functions under test, by name. Whatever else the tests use comes from the
row itself and runs on the check's side, where a solution cannot redefine it.
"""

import ast
import copy
import warnings

from harness.importers.drafts import Draft
from harness.importers.rows import BadRow, Row

_CHECK = {"name": "tests", "python": "check.py", "trust": "split", "timeout_s": 60}


def humaneval_name(row: Row) -> str:
    return row.identifier("task_id")


def humaneval(row: Row, draft: Draft) -> None:
    prompt, test = _source(row.text("prompt")), _source(row.text("test"))
    entry = row.text("entry_point").strip()
    solution = prompt + _source(row.text("canonical_solution"))
    functions = _definitions(_parse(solution, "'prompt' with 'canonical_solution'"))
    if entry not in functions:
        raise BadRow(f"'entry_point' is {entry!r}, which the prompt does not define. Correct it")
    if "check" not in _definitions(_parse(test, "'test'")):
        raise BadRow("'test' does not define check(candidate). Add that function")
    # The prompt's imports and helpers, without the unfinished function that it ends in.
    lines = prompt.split("\n")
    begun = [node for node in functions.values() if node.lineno <= len(lines)]
    unfinished = max(begun, key=lambda node: node.lineno, default=None)
    if unfinished is functions[entry]:
        lines = lines[: min(n.lineno for n in (unfinished, *unfinished.decorator_list)) - 1]
    # Under a name of its own too: an entry point may be called `check`.
    binding = f"from solution import {entry}\n_candidate = {entry}"
    _finish(
        draft,
        prompt=f"Complete the function `{entry}` in `solution.py`, as its docstring describes. "
        f"Keep its name and parameters.\n\n```python\n{prompt.strip()}\n```\n",
        stub=prompt,
        solution=solution,
        check=["\n".join(lines), binding, test, "check(_candidate)"],
    )


def mbpp_name(row: Row) -> str:
    identifier = row.identifier("task_id")
    return f"Mbpp/{identifier}" if identifier.isdigit() else identifier


def mbpp(row: Row, draft: Draft) -> None:
    text, code = row.text("text", "prompt"), _source(row.text("code"))
    tests = [_source(test).strip() for test in row.texts("test_list")]
    setup = [*row.texts("test_imports", required=False)]
    setup.append(_source(row.text("test_setup_code", required=False)))
    module = _parse(code, "'code'")
    used = _names(_parse("\n".join([*setup, *tests]), "'test_list' with its set-up"))
    needed = [node for name, node in _definitions(module).items() if name in used]
    functions = [node for node in needed if isinstance(node, ast.FunctionDef)]
    if not functions:
        raise BadRow("'test_list' calls no function that 'code' defines. Correct one of them")
    # The tests build their inputs from these classes, so the agent is given them as they are.
    classes = [node for node in needed if isinstance(node, ast.ClassDef)]
    used = used.union(*map(_names, classes))
    imports = [node for node in module.body if used & _imported(node)]
    given = [ast.unparse(node) for node in (*imports, *classes)]
    names = [node.name for node in functions]
    _finish(
        draft,
        # As is usual for MBPP, whose one sentence seldom says what form the result takes.
        prompt=f"{text.strip()}\n\nComplete `{'` and `'.join(names)}` in `solution.py`. "
        f"For example, this should hold:\n\n```python\n{_joined([*setup, tests[0]], 1)}```\n",
        stub=_joined([*given, *map(_stub, functions)]),
        solution=_joined([code]),
        check=[*given, f"from solution import {', '.join(names)}", *setup, "\n".join(tests)],
    )


def _finish(draft: Draft, *, prompt: str, stub: str, solution: str, check: list[str]) -> None:
    script = _joined(check)
    _parse(script, "the check made from this row")
    draft.put("prompt.md", prompt)
    draft.put("workspace/solution.py", stub)
    draft.put("solution/solution.py", solution)
    draft.put("checks/check.py", script)
    draft.describe(_CHECK)


def _source(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _joined(parts: list[str], line_ends: int = 3) -> str:
    return ("\n" * line_ends).join(part.strip("\n") for part in parts if part.strip()) + "\n"


def _parse(source: str, what: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise BadRow(f"{what} is not Python 3 ({error.msg}). Correct it") from None
    except (RecursionError, MemoryError):
        raise BadRow(f"{what} nests too deeply. Flatten it") from None


def _definitions(module: ast.Module) -> dict[str, ast.FunctionDef | ast.ClassDef]:
    return {n.name: n for n in module.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _imported(node: ast.stmt) -> set[str]:
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return set()
    return {alias.asname or alias.name.partition(".")[0] for alias in node.names}


def _stub(function: ast.FunctionDef) -> str:
    """The signature alone. Annotations and defaults that name things would need the rest."""
    stub = copy.deepcopy(function)
    stub.body = [ast.Raise(ast.Name("NotImplementedError"))]
    stub.decorator_list, stub.returns = [], None
    for node in ast.walk(stub.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    stub.args.defaults = [ast.Constant(None) if _names(d) else d for d in stub.args.defaults]
    return ast.unparse(stub)

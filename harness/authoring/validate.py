"""Whether a task is sound: its solution passes, its untouched tree fails, and runs agree."""

import codecs
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness import userfiles
from harness.agents.solution import SolutionAgent
from harness.authoring import lint_nan, lint_objects, lint_rigs, lint_runners, lint_split
from harness.checks.inventory import Inventory
from harness.checks.protected import ProtectedPaths
from harness.checks.verdict import WITH_THE_SOLUTION_TOO
from harness.errors import Refusal, describe
from harness.evidence.reading import read_sealed_checks
from harness.evidence.receipt import CheckResult, Receipt
from harness.masking.masker import leaked_check_text
from harness.run import check_task, run_task
from harness.sandbox.launcher import Launcher
from harness.state.folder import State
from harness.task import Check, Task
from harness.trees.remove import remove_tree
from harness.trees.tree import FolderTree, Tree
from harness.workspace.inside import relative_paths

MAX_LISTED = 10
_NOTE = "harness: "
_DEFINES_A_TEST = re.compile(rb"\b(def test|func Test|(it|test)\(\s*['\"`])|#\[test\]|@Test\b")
_SPLIT_HINT = (
    "Under split trust the solution sees none of the check's files, variables or patches of other "
    'modules. A check that relies on those needs trust = "shared".'
)


@dataclass
class Validation:
    """What was found. It may name hidden tests, so it is for the task's author only."""

    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errored: bool = False
    """A run ended in `error`, so the fault may be the machine's."""
    passing: dict[str, list[str]] = field(default_factory=dict)
    """For each check that has tests, those that the solution passes."""


@dataclass(frozen=True)
class _Run:
    receipt: Receipt
    tests: dict[str, Mapping[str, str]]
    notes: dict[str, list[str]]

    def outcomes(self, task: Task) -> dict[str, str]:
        """The verdict of each check, and the outcome of each test that counts."""
        found = {f"check {result.name!r}": str(result.verdict) for result in self.receipt.checks}
        for check in task.checks:
            tests = self.tests.get(check.name, {})
            found.update({test: tests[test] for test in check.expect or tests if test in tests})
        return found


def validate_task(
    task: Task,
    *,
    workspace: Path | None = None,
    repeat: int = 3,
    state: Path | None = None,
    hide: Sequence[Path] = (),
    launcher: Launcher | None = None,
) -> Validation:
    """Grade the solution and the untouched tree `repeat` times each. Raises `Refusal`.

    `workspace` stands in for the task's workspace/. Every run gets a private copy of it.
    """
    if workspace is not None:
        if not workspace.is_dir():
            raise Refusal(f"--workspace: {workspace} is not a folder. Name the starting tree.")
        task = replace(task, workspace=workspace.resolve())
    found = Validation()
    options: dict[str, Any] = {"state": state, "hide": hide, "launcher": launcher}
    untouched = [_read(check_task(task, **options), state) for _ in range(repeat)]
    solved = [
        _read(run_task(task, SolutionAgent(), **options), state)
        for _ in range(repeat if task.solution_files else 0)
    ]
    hidden = [os.path.realpath(str(path)) for path in (task.root, *hide, *task.environment.hide)]
    tree = FolderTree(task.workspace, relative_paths(hidden, str(task.workspace)))
    if solved:
        _judge_solution(task, tree, solved, found)
    else:
        found.problems.append(
            "there is no solution to show that the checks can pass. Add solution/"
        )
    if any(run.receipt.verdict == "pass" for run in untouched):
        found.problems.append("the untouched tree passes. Add a check that only a solution passes")
    for name, runs in (("the solution", solved), ("the untouched tree", untouched)):
        _judge_runs(task, name, runs, found)
    _judge_leaks(task, tree, found)
    for check in task.checks:
        if check.trust == "split":
            found.warnings += _ways_to_rig(task, check, tree)
    python = {path: file.data for path, file in task.check_files.items() if path.endswith(".py")}
    found.warnings += lint_nan.warnings(python)
    found.warnings += lint_runners.warnings(task, tree, **options)
    for run in (*untouched, *solved):
        folder = run.receipt.folder
        if folder and not any(run.receipt.run_id in problem for problem in found.problems):
            remove_tree(folder)
    found.warnings = list(dict.fromkeys(found.warnings))
    return found


def _read(receipt: Receipt, state: Path | None) -> _Run:
    run = _Run(receipt, {}, {})
    for sealed in read_sealed_checks(State.open(state), receipt.run_id):
        name = sealed.check
        run.tests[name] = sealed.tests
        lines = sealed.output.decode(errors="replace").splitlines()
        run.notes[name] = [line.removeprefix(_NOTE) for line in lines if line.startswith(_NOTE)]
    return run


def _some(items: Sequence[str]) -> str:
    more = f", and {len(items) - MAX_LISTED} more" if len(items) > MAX_LISTED else ""
    return ", ".join(items[:MAX_LISTED]) + more


def _blames_the_solution(result: CheckResult) -> bool:
    return result.verdict == "fail" or result.reason.endswith(WITH_THE_SOLUTION_TOO)


def _judge_solution(task: Task, tree: Tree, runs: list[_Run], found: Validation) -> None:
    failed = (run for run in runs if any(map(_blames_the_solution, run.receipt.checks)))
    run = next(failed, runs[0])
    for check, result in zip(task.checks, run.receipt.checks, strict=False):
        tests, notes = run.tests.get(result.name, {}), run.notes.get(result.name, [])
        cautions = [note for note in notes if note.startswith("warning: ")]
        found.warnings += [f"check {result.name!r}: {c.partition(' ')[2]}" for c in cautions]
        if result.control == "not_possible":
            found.warnings.append(f"check {result.name!r} has no control: {result.control_reason}")
        if _blames_the_solution(result):
            reason = result.reason.removesuffix(WITH_THE_SOLUTION_TOO)
            bad = [test for test, outcome in tests.items() if outcome not in ("passed", "left out")]
            lines = [f"the solution fails check {result.name!r}: {reason}"]
            lines += [_some(bad)] if bad else []
            lines += list(dict.fromkeys(n for n in notes if n not in cautions))[:MAX_LISTED]
            if check.trust == "split" and not check.command:
                lines += _what_cannot_cross(task, check, tree, tests, bad)[:MAX_LISTED]
                if not any('trust = "shared"' in line for line in lines):
                    lines.append(_SPLIT_HINT)
            lines.append(f"For the check's output, run: harness reveal {run.receipt.run_id}")
            found.problems.append("\n".join(lines))
    for check in task.checks:
        if check.has_tests:
            reported = runs[0].tests.get(check.name, {})
            found.passing[check.name] = [
                test
                for test in lint_runners.pinnable(task, tree, check, reported)
                if all(run.tests.get(check.name, {}).get(test) == "passed" for run in runs)
            ]
    found.warnings += [
        f"the solution's {finding.path} is {finding.detail}"
        for finding in run.receipt.findings
        if finding.kind == "set_aside"
    ]
    found.warnings += [
        f"{finding.path}: {finding.detail}" if finding.path else finding.detail
        for finding in run.receipt.findings
        if finding.kind in ("split_voided", "split_unobserved")
    ]


def _own_sources(task: Task, check: Check, tree: Tree) -> tuple[dict[str, bytes], set[str]]:
    """The Python files that may run in the check, and the names of the worker's modules."""
    inventory = Inventory(task, tree)
    protected = ProtectedPaths(inventory, check, "/workspace")
    own = [path for path in protected.own_files() if path.endswith(".py")]
    files = task.check_files
    sources = {path: files[path].data if path in files else tree.read(path) for path in own}
    return sources, set(inventory.modules) - {Path(path).stem for path in own}


def _what_cannot_cross(
    task: Task, check: Check, tree: Tree, tests: Iterable[str], bad: list[str]
) -> list[str]:
    def functions(ids: Iterable[str], path: str) -> set[str]:
        inside = (test for test in ids if test.startswith(f"{path}::"))
        return {test.partition("[")[0].rpartition("::")[2] for test in inside}

    sources, modules = _own_sources(task, check, tree)
    modules |= {Path(path).stem for path in sources}
    places: dict[str, list[str]] = {}
    for path, source in sources.items():
        ran, failed = functions(tests, path), functions(bad, path)
        is_helper = not ran and (path in task.check_files or Path(path).name == "conftest.py")
        if failed or is_helper or path == check.python:
            for line, what in lint_split.find(source, modules, ran - failed):
                places.setdefault(what, []).append(f"{path}:{line}")
    for path, file in task.solved_files.items():
        if path.endswith(".py") and b"ismethod(" in file.data:
            places.setdefault("whether a callback is a method", []).append(f"solution/{path}")
    return [
        f"{_some(lines)}: {what} cannot cross between the check and the worker's code. If the "
        'solution relies on it, change the check, or set trust = "shared".'
        for what, lines in places.items()
    ]


def _judge_runs(task: Task, name: str, runs: list[_Run], found: Validation) -> None:
    for run in runs:
        receipt = run.receipt
        # A task whose solution breaks down is not valid, which `_judge_solution` reports.
        broken = [result for result in receipt.checks if result.verdict == "error"]
        explained = all(map(_blames_the_solution, broken)) and len(receipt.errors) == len(broken)
        if receipt.exit_status == 3 and not (broken and explained):
            reasons = [result.reason for result in broken]
            notes = [note for notes in run.notes.values() for note in notes]
            why = "; ".join(dict.fromkeys([*(receipt.errors or reasons), *notes[:MAX_LISTED]]))
            found.problems.append(f"{name} could not be graded in run {receipt.run_id}: {why}")
            found.errored = True
            return
    seen = [run.outcomes(task) for run in runs]
    unsteady = sorted({key for one in seen for key, _ in one.items() ^ seen[0].items()})
    if unsteady:
        found.problems.append(
            f"repeated runs of {name} disagree on {_some(unsteady)}. Make them deterministic, or "
            "list only steady tests in `expect`"
        )


def _assertions(data: bytes) -> set[bytes]:
    return {b"".join(line.split()) for line in data.splitlines() if b"assert" in line}


def _is_shared_helper(task: Task, path: str, data: bytes) -> bool:
    """Whether checks/ has a copy of this file, under its name, that no check runs as a test."""
    name = posixpath.basename(path)
    copies = (p for p, file in task.check_files.items() if file.data == data)
    words = (word for c in task.checks for word in (*(c.pytest or ()), c.python, c.command))
    return (
        name in map(posixpath.basename, copies)
        and not any(name in word for word in words if word)
        and not _DEFINES_A_TEST.search(data)
    )


def _judge_leaks(task: Task, tree: Tree, found: Validation) -> None:
    texts = {b" ".join(file.data.split()) for file in task.check_files.values()}
    # Checks that bring a project's own tests up to date are bound to have lines in common with it.
    updates = any(
        path in tree.entries and tree.read(path) != file.data
        for path, file in task.check_files.items()
    )
    hidden = {line for file in task.check_files.values() for line in _assertions(file.data)}
    for path in leaked_check_text(task, tree):
        data = tree.read(path)
        is_copy = b" ".join(data.split()) in texts
        is_kept = path in task.check_files
        # Public tests often have the hidden ones' fixtures, and assertions of their own.
        own = _assertions(data)
        shares_set_up = bool(own) and not own & hidden and not is_copy and "test" in path.lower()
        is_update = updates and (is_kept or not is_copy)
        is_mild = shares_set_up or is_update or _is_shared_helper(task, path, data)
        (found.warnings if is_mild else found.problems).append(
            f"workspace/{path} holds text of the checks, which the agent can read there. Remove "
            "it from one of the two"
        )


def _ways_to_rig(task: Task, check: Check, tree: Tree) -> Iterator[str]:
    """A warning for each way in which a split check leaves its verdict to the worker's code."""
    sources, modules = _own_sources(task, check, tree)
    conftests = [text for path, text in sources.items() if Path(path).name == "conftest.py"]
    solved = {part for path in task.solved_files for part in Path(path).with_suffix("").parts}
    setting = lint_rigs.Setting(
        modules=modules,
        unchanged=modules - solved if solved else set(),
        objects=check.objects,
        sees_skips=check.has_tests,
        sees_unittest_skips=bool(check.python),
    )
    lines: dict[str, list[tuple[str, int]]] = {}
    for path, source in sources.items():
        for line, doubt in lint_objects.find(source, modules, conftests) if check.objects else ():
            lines.setdefault(f", as objects = true: it {doubt}", []).append((path, line))
        for line, doubt in lint_rigs.find(source, setting, conftests):
            lines.setdefault(f": it {doubt}", []).append((path, line))
    if check.command:
        files = {path: file.data for path, file in task.check_files.items()}
        for path, text in {"command": os.fsencode(check.command), **files}.items():
            for line in lint_rigs.find_in_shell(text):
                lines.setdefault(f": it {lint_rigs.RUNS_TEXT}", []).append((path, line))
    for doubt, places in lines.items():
        listed = _some([f"{path}:{line}" for path, line in sorted(set(places))])
        yield f"{listed}: can be rigged{doubt}"


def pin(task: Task, passing: Mapping[str, Sequence[str]]) -> None:
    """Write each check's `expect` into task.toml, and leave the rest of the file as it is."""
    import tomlkit

    path = task.root / "task.toml"
    old = userfiles.read_bytes(path)
    document: Any = tomlkit.parse(userfiles.decode(old, path))
    for table in document["check"]:
        if passing.get(table["name"]):
            tests = tomlkit.array()
            tests.extend(passing[table["name"]])
            table["expect"] = tests.multiline(not isinstance(table, tomlkit.items.InlineTable))
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    mark = next((mark for mark in (*marks, codecs.BOM_UTF8) if old.startswith(mark)), b"")
    encoding = marks.get(mark, "utf-8")
    ending = "\r\n" if "\r\n".encode(encoding) in old else "\n"
    new = mark + tomlkit.dumps(document).replace("\n", ending).encode(encoding)
    try:
        # In place, which keeps the owner and the links, with the room claimed before any write.
        with open(path, "r+b") as file:
            os.posix_fallocate(file.fileno(), 0, len(new))
            file.write(new)
            file.truncate()
    except OSError as error:
        raise Refusal(f"{describe(error)}. Make task.toml writable, then pin again.") from None

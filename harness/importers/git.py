"""A repository's own history: a task from each commit that changes both code and tests."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.agents.solution import SolutionAgent
from harness.authoring.validate import pin, validate_task
from harness.checks.runners.repository import check_keys, find_tests
from harness.errors import Refusal
from harness.evidence.prune import remove_run
from harness.evidence.reading import read_sealed_checks
from harness.importers import projects
from harness.importers.clone import Clone, FileChange, file_changes, git
from harness.importers.drafts import Draft, Dropped, Entry
from harness.importers.rows import BadRow
from harness.run import run_task
from harness.state.folder import State, require_root
from harness.task import load_task

_CHECK = "tests"
_TEST_S = 900
_NOT_CODE = re.compile(
    r"(?i)^(docs?|\.github)/|\.(md|rst|adoc)$"
    r"|(^|/)(changes|changelog|news|history|authors|readme|license)(\.txt)?$"
)


def entries(
    source: Path, dest: Path, commits: str, test: str | None, settings: Sequence[str]
) -> Iterator[Entry]:
    """`commits` is one revision, or a range such as A..B."""
    require_root()
    clone = Clone.open(source, str(source))
    try:
        listed = clone.commits(commits)
    except BadRow as error:
        raise Refusal(f"--commits {commits}: {error}. Give a commit, or a range A..B.") from None
    if not listed:
        raise Refusal(f"--commits {commits}: holds no commit. Put the older one first.")
    project = re.sub(r"[^A-Za-z0-9_]+", "-", source.resolve().name.removesuffix(".git"))
    for commit, *parents in listed:
        name = f"{project.strip('-')[:40] or 'commit'}-{commit[:10]}"
        maker = _Commit(clone, commit, parents, len(listed) == 1, test, settings)
        # Validation is slow, so a range can be imported again as it grows.
        fill = None if os.path.lexists(dest / name / "task.toml") else maker.fill
        yield Entry(commit[:10], partial(str, name), fill)


@dataclass(frozen=True)
class _Commit:
    clone: Clone
    id: str
    parents: list[str]
    was_named: bool
    """Whether it was asked for by itself. A merge then stands for all that it brought in."""
    test: str | None
    settings: Sequence[str]

    def fill(self, draft: Draft) -> None:
        if not self.parents:
            raise Dropped("has no parent", "it is the first commit, or the clone is shallow")
        if len(self.parents) > 1 and not self.was_named:
            raise Dropped("is a merge")
        with self.clone.borrowed(draft.root.parent) as scratch:
            self._write_files(scratch, draft)
        if self.settings:
            draft.put("task.toml", load_task(draft.root, self.settings).toml())
        try:
            _pin_and_validate(draft)
        except Refusal as refusal:
            raise Dropped("cannot be run", _without(draft, str(refusal))) from None

    def _write_files(self, scratch: Path, draft: Draft) -> None:
        parent = self.parents[0]
        paths = _paths(scratch, parent)

        def read(path: str) -> bytes | None:
            return git(scratch, "cat-file", "blob", f"{parent}:{path}") if path in paths else None

        command = self.test or projects.guess_test_command(read)
        if command is None:
            raise Dropped("has no test command that is known", "give one with --test")
        keys = check_keys(command, read)
        changes = file_changes(scratch, "diff-tree", "-r", "--no-renames", parent, self.id)
        tests = set(find_tests(keys, paths | _paths(scratch, self.id)))
        checks = [change for change in changes if change.path in tests]
        solution = [change for change in changes if change.path not in tests]
        if all(change.status == "D" for change in checks):
            raise Dropped("adds or changes no test")
        if all(change.status == "D" or _NOT_CODE.search(change.path) for change in solution):
            raise Dropped("adds or changes no code")
        _put(scratch, checks, draft, "checks")
        _put(scratch, solution, draft, "solution")
        message = git(scratch, "rev-list", "--no-walk", "--format=%B", self.id).partition(b"\n")[2]
        if not message.strip():
            raise Dropped("has no message")
        draft.put("prompt.md", message.decode(errors="replace").strip() + "\n")
        self.clone.check_out(scratch, parent, draft.root / "workspace")
        environment = projects.environment(read, command)
        draft.describe(
            {"name": _CHECK, "trust": "shared", "timeout_s": _TEST_S, **keys},
            limits={"command_s": _TEST_S},
            **({"environment": environment} if environment else {}),
        )


def _paths(scratch: Path, commit: str) -> set[str]:
    """The files and links of a commit. A submodule is neither."""
    lines = os.fsdecode(git(scratch, "ls-tree", "-rz", commit)).split("\0")
    return {path for facts, _, path in (line.partition("\t") for line in lines) if "blob" in facts}


def _put(scratch: Path, changes: list[FileChange], draft: Draft, into: str) -> None:
    for change in changes:
        if change.is_plain_file:
            content = git(scratch, "cat-file", "blob", change.blob)
            draft.put(f"{into}/{change.path}", content, executable=change.mode == "100755")
        elif into == "solution":
            draft.notes.append(f"solution/ cannot carry the change to {change.path}")


def _pin_and_validate(draft: Draft) -> None:
    """Expect the tests that the commit passes, since some may never pass in a sandbox."""
    state = State.open()
    receipt = run_task(load_task(draft.root, {"check.control": False}), SolutionAgent())
    sealed = [run for run in read_sealed_checks(state, receipt.run_id) if run.check == _CHECK]
    passing = [test for run in sealed for test, result in run.tests.items() if result == "passed"]
    task = load_task(draft.root)
    if not (passing if task.checks[0].has_tests else receipt.verdict == "pass"):
        why = [*(check.reason for check in receipt.checks), *receipt.errors][0].rstrip(".")
        raise Dropped("passes none of its tests", f"{why}; see `harness reveal {receipt.run_id}`")
    remove_run(state, receipt.run_id)
    if task.checks[0].has_tests:
        pin(task, {_CHECK: passing})
        draft.notes.append(f"tests expected: {len(passing):,}")
    found = validate_task(load_task(draft.root), repeat=1)
    if any(problem.startswith("the untouched tree passes") for problem in found.problems):
        raise Dropped("has no test that fails before it")
    if found.problems:
        raise Dropped("is not a valid task", _without(draft, found.problems[0]))


def _without(draft: Draft, message: str) -> str:
    """A message less the draft's folder, which will be gone when it is read."""
    return message.replace(f"{draft.root}/", "").rstrip(".")

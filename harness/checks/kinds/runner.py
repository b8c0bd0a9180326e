"""A check with `runner` or `junit`: a shell command whose test runner reports on each test."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from harness.checks.edits import SetAside
from harness.checks.kinds.base import Places
from harness.checks.kinds.command import CommandKind
from harness.checks.outcome import NO_TEST, UNFINISHED, Outcome, TestOutcome
from harness.checks.report import Report
from harness.checks.runners import reports
from harness.checks.runners.commands import runner_for
from harness.checks.runners.declared import DeclaredTests
from harness.checks.runners.description import Runner, runner_of
from harness.checks.runners.steering import Steering
from harness.checks.runners.undoing import Undoing
from harness.errors import Refusal
from harness.trees.tree import Tree

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class RunnerKind(CommandKind):
    @cached_property
    def runner(self) -> Runner:
        check, paths = self.check, self.inventory.tree.entries
        started = None if check.runner else runner_for(check.command or "", self.protected.read)
        return runner_of(check, self.task.check_files, paths, started)

    @cached_property
    def steering(self) -> Steering:
        return Steering(self.runner, self.inventory, self.check.command or "")

    def refusal(self) -> str | None:
        try:
            runner_of(self.check, self.task.check_files, ())
        except Refusal as refusal:
            return str(refusal)
        return super().refusal()

    def set_aside(self, after: Tree, changed: list[str]) -> Iterable[SetAside]:
        return Undoing(self.steering, self.protected, after, changed).edits()

    def test_files(self) -> list[str]:
        return sorted({*self.steering.test_files, *self.placement.files})

    def tests_depend_on(self, changed: list[str]) -> bool:
        """Code that shares a process with the runner can always narrow its choice of tests."""
        return bool(changed)

    def is_required(self, test: str) -> bool:
        return self.declared.has(test)

    @cached_property
    def declared(self) -> DeclaredTests:
        return DeclaredTests(self.runner, self.steering, self.inventory, self.protected)

    def config(self, places: Places) -> dict[str, Any]:
        tests = "".join(f"{path}\0" for path in self.steering.test_files)
        return {
            **super().config(places),
            "command": "\n".join([*self.runner.before, self.check.command or ""]),
            "files": {**self.runner.files(), "tests": tests},
            "junit": [_as_regex(glob) for glob in self.runner.junit],
            "report_limit": reports.MAX_BYTES,
        }

    def read(self, report: Report) -> Outcome:
        plain = super().read(report)
        try:
            found = reports.read_reports(report.files, self.workspace)
        except reports.Unreadable as why:
            return plain._replace(ending=plain.ending or UNFINISHED, notes=[str(why)])
        if self.runner.inline_tests:
            found = found._replace(tests=self._without_optional_skips(found.tests))
        ending, notes = plain.ending, []
        if not found.tests and not ending:
            ending = NO_TEST
            notes.append(
                "the command wrote no report of any test. The build may have failed, or the "
                "command may not start the runner that the check names"
            )
        # With `expect`, a failing test that does not count explains a failing status.
        explained = self.check.expect and {"failed", "not run"} & set(found.tests.values())
        bad_status = None if explained else plain.bad_status
        return found._replace(ending=ending, bad_status=bad_status, notes=notes)

    def _without_optional_skips(self, tests: Mapping[str, TestOutcome]) -> dict[str, TestOutcome]:
        """The work may ignore a test that it need not have, such as an example in a comment."""
        return {
            test: result
            for test, result in tests.items()
            if result != "left out" or not self.declared.is_undeclared_inline(test)
        }

    def readable(self, output: bytes) -> bytes:
        return reports.readable(output)


def _as_regex(glob: str) -> str:
    pieces = re.split(r"(\*\*/|\*\*|\*|\?)", glob.removeprefix("./"))
    return "".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces)

"""Grading a tree: each check in turn, with its raw output going only to the sealed store."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness.checks.executor import Executor
from harness.checks.inventory import Inventory
from harness.checks.outcome import Outcome
from harness.checks.reference import Reference
from harness.checks.report import printable
from harness.checks.verdict import judge
from harness.checks.work import Work
from harness.errors import DISK_FULL, describe
from harness.evidence.receipt import CheckResult, Finding
from harness.evidence.store import Evidence
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.sandbox import SetupFailed
from harness.task import Check
from harness.trees.tree import FolderTree, changed_paths

__all__ = ["Graded", "Grader", "Work"]

_LITTLE = 4096


class Graded(NamedTuple):
    result: CheckResult
    findings: list[Finding]


class Grader:
    """Runs a task's checks on the worker's tree, as often as it is asked to."""

    def __init__(
        self, sandboxes: SandboxFactory, evidence: Evidence, inventory: Inventory, since_ns: int
    ) -> None:
        """`since_ns` is when the worker got the tree, on the filesystem's clock, or else 0."""
        self.sandboxes = sandboxes
        self.evidence = evidence
        self.inventory = inventory
        self.since_ns = since_ns
        self._executor = Executor(sandboxes, evidence, inventory)
        self._reference = Reference(self._executor)
        self._attempts = 0

    def survey(self, folder: Path) -> Work:
        """Find what the worker changed in `folder`."""
        tree = FolderTree(folder)
        return Work(folder, tree, changed_paths(self.inventory.tree, tree, self.since_ns))

    def grade(
        self, work: Work, *, final: bool, deadline: float = math.inf, short_of_disk: bool = False
    ) -> Iterator[Graded]:
        """Each check in turn. One that is still going at `deadline` is ended, and times out.

        `short_of_disk` says that the worker used the disk up.
        """
        self._attempts += 1
        for check in self.sandboxes.task.checks:
            yield self._grade(check, work, final, deadline, short_of_disk)

    def _grade(
        self, check: Check, work: Work, final: bool, deadline: float, short_of_disk: bool
    ) -> Graded:
        began = time.monotonic()
        try:
            outcome = self._executor.run(check, work, deadline=deadline)
        except (SetupFailed, OSError) as failure:
            if not self._is_workers_doing(failure, work, short_of_disk):
                raise
            ending = "the worker's tree could not be cloned within the limits"
            outcome = Outcome(ending=ending, notes=[describe(failure)])
        judged = judge(check, outcome)
        tests = {printable(test): result for test, result in judged.tests.items()}
        output = outcome.output
        output = output[-_LITTLE:] if short_of_disk else output
        output += "".join(f"\nharness: {note}" for note in outcome.notes).encode(errors="replace")
        try:
            self.evidence.seal_check(check.name, self._attempts, final, output, tests)
        except OSError as error:
            # The tested code chooses how much is printed, and the verdict does not depend on it.
            if error.errno not in DISK_FULL:
                raise
        result = CheckResult(
            name=check.name,
            verdict=judged.verdict,
            trust=check.trust,
            tests=judged.counts,
            score=judged.score,
            weight=check.weight,
            kind=check.kind,
            objects=check.objects,
            reason=judged.reason,
            clone=outcome.clone,
            duration_s=round(time.monotonic() - began, 3),
        )
        return Graded(result, list(outcome.findings))

    def _is_workers_doing(
        self, failure: SetupFailed | OSError, work: Work, short_of_disk: bool
    ) -> bool:
        """Errors are retried, so a tree that cannot be cloned must not earn the worker one."""
        if isinstance(failure, OSError):
            return short_of_disk and failure.errno in DISK_FULL
        reshaped = work.changed or work.tree.entries.keys() != self.inventory.tree.entries.keys()
        return failure.stage == "clone" and bool(reshaped)

"""Grading a still tree: each check in turn, its raw output going only to the sealed store."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from harness.checks import protocol
from harness.checks.clones import CheckRun, Ending
from harness.checks.inventory import Inventory
from harness.checks.plan import Plan, plan_clones
from harness.errors import DISK_FULL, describe
from harness.evidence.receipt import CheckResult, Finding, TestCounts
from harness.evidence.store import Evidence
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.sandbox import SetupFailed
from harness.task import Check
from harness.trees.tree import FolderTree, Tree, changed_paths
from harness.workspace import pins

_LITTLE = 4096


class Work(NamedTuple):
    """The worker's tree at a moment when nothing writes to it."""

    folder: Path
    tree: Tree
    changed: list[str]


class Graded(NamedTuple):
    result: CheckResult
    findings: list[Finding]


@dataclass
class Grader:
    """Runs a task's checks on the worker's tree, as often as it is asked to."""

    sandboxes: SandboxFactory
    evidence: Evidence
    inventory: Inventory
    since_ns: int
    """When the worker got the tree, on the filesystem's clock, or 0 if that is not known."""
    _attempts: int = 0
    _overlays_work: bool = True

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
            timeout_s = min(check.timeout_s, max(deadline - time.monotonic(), 0))
            limited = check.model_copy(update={"timeout_s": timeout_s})
            yield self._grade(limited, work, final, short_of_disk)

    def _grade(self, check: Check, work: Work, final: bool, short_of_disk: bool) -> Graded:
        began = time.monotonic()
        workspace = self.sandboxes.rootfs.workspace
        plan = plan_clones(self.inventory, check, work.tree, work.changed, workspace)
        output, clone = b"", ""
        try:
            ending, clone = self._run(check, work, plan)
            output = bytes(ending.output)
            outcome = protocol.decide(check, ending.config, bytes(ending.report), ending.status)
        except (SetupFailed, OSError) as failure:
            if not self._is_workers_doing(failure, work, short_of_disk):
                raise
            reason = "the worker's tree could not be cloned within the limits"
            outcome = protocol.Outcome("fail", TestCounts(), reason, {}, [describe(failure)])
        output = output[-_LITTLE:] if short_of_disk else output
        output += "".join(f"\nharness: {note}" for note in outcome.notes).encode(errors="replace")
        try:
            self.evidence.seal_check(check.name, self._attempts, final, output, outcome.details)
        except OSError as error:
            # The tested code chooses how much is printed, and the verdict does not depend on it.
            if error.errno not in DISK_FULL:
                raise
        result = CheckResult(
            name=check.name,
            verdict=outcome.verdict,
            trust=check.trust,
            tests=outcome.tests,
            kind=check.kind,
            objects=check.objects,
            reason=outcome.reason,
            clone=clone,
            duration_s=round(time.monotonic() - began, 3),
        )
        return Graded(result, plan.findings)

    def _is_workers_doing(
        self, failure: SetupFailed | OSError, work: Work, short_of_disk: bool
    ) -> bool:
        """Errors are retried, so a tree that cannot be cloned must not earn the worker one."""
        if isinstance(failure, OSError):
            return short_of_disk and failure.errno in DISK_FULL
        reshaped = work.changed or work.tree.entries.keys() != self.inventory.tree.entries.keys()
        return failure.stage == "clone" and bool(reshaped)

    def _run(self, check: Check, work: Work, plan: Plan) -> tuple[Ending, str]:
        rootfs = self.sandboxes.rootfs

        def configure(places: protocol.Places) -> tuple[dict[str, Any], dict[str, Any]]:
            return (
                protocol.check_config(self.inventory, check, places),
                protocol.subject_config(rootfs.task, check, places),
            )

        def attempt(overlay: bool) -> Ending:
            with self.sandboxes.connect(
                check.network, RedactingJournal(self.evidence, check)
            ) as connection:
                return CheckRun(self.sandboxes, check, work.folder, plan, connection, overlay).run(
                    configure
                )

        # An overlay leaves nested mounts out.
        if (
            rootfs.has_namespaces
            and self._overlays_work
            and not pins.nested_mounts(str(work.folder))
        ):
            try:
                return attempt(overlay=True), "overlay"
            except SetupFailed as failure:
                if failure.stage == "sandbox":
                    raise
                self._overlays_work = failure.stage != "overlay"
        return attempt(overlay=False), "copy"


class RedactingJournal(NamedTuple):
    """Journals a check's attempts without the addresses that it chose, which could carry text."""

    evidence: Evidence
    check: Check

    def event(self, type: str, /, **fields: object) -> None:
        if not fields.get("allowed"):
            fields = {"host": "(withheld)", "port": 0, "allowed": False, "reason": "refused"}
        self.evidence.event(type, **fields, check=self.check.name)

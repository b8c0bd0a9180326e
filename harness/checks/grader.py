"""Grading a still tree: each check in turn, its raw output going only to the sealed store."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from harness.checks import protocol
from harness.checks.clones import CheckRun, Ending
from harness.checks.inventory import Inventory
from harness.checks.plan import Plan, plan_clones
from harness.connection import connect
from harness.custody import pins
from harness.custody.site import Site
from harness.errors import DISK_FULL, describe
from harness.evidence.receipt import CheckResult, Finding, TestCounts
from harness.evidence.store import Evidence
from harness.sandbox.sandbox import SetupFailed
from harness.task import Check
from harness.trees.tree import FolderTree, Tree, changed_paths

_LITTLE = 4096


class Work(NamedTuple):
    """The worker's tree at a moment when nothing writes to it."""

    folder: Path
    tree: Tree
    changed: list[str]


@dataclass
class Grader:
    site: Site
    evidence: Evidence
    inventory: Inventory
    since_ns: int
    findings: list[Finding] = field(default_factory=list)
    """Of the final grading."""
    short_of_disk: bool = False
    """Whether the worker used it up."""
    _attempts: int = 0
    _overlays_work: bool = True

    def survey(self, folder: Path) -> Work:
        tree = FolderTree(folder)
        return Work(folder, tree, changed_paths(self.inventory.tree, tree, self.since_ns))

    def grade(self, work: Work, *, final: bool) -> Iterator[CheckResult]:
        self._attempts += 1
        for check in self.site.layout.task.checks:
            yield self._grade(check, work, final)

    def _grade(self, check: Check, work: Work, final: bool) -> CheckResult:
        began = time.monotonic()
        workspace = self.site.layout.workspace
        plan = plan_clones(self.inventory, check, work.tree, work.changed, workspace)
        if final:
            known = {(finding.kind, finding.path) for finding in self.findings}
            self.findings += [f for f in plan.findings if (f.kind, f.path) not in known]
        output, clone = b"", ""
        try:
            ending, clone = self._run(check, work, plan)
            output = bytes(ending.output)
            outcome = protocol.decide(check, ending.config, bytes(ending.report), ending.status)
        except (SetupFailed, OSError) as failure:
            if not self._is_workers_doing(failure, work):
                raise
            reason = "the worker's tree could not be cloned within the limits"
            outcome = protocol.Outcome("fail", TestCounts(), reason, {}, [describe(failure)])
        output = output[-_LITTLE:] if self.short_of_disk else output
        output += "".join(f"\nharness: {note}" for note in outcome.notes).encode(errors="replace")
        try:
            self.evidence.seal_check(check.name, self._attempts, final, output, outcome.details)
        except OSError as error:
            # The tested code chooses how much is printed, and the verdict does not depend on it.
            if error.errno not in DISK_FULL:
                raise
        return CheckResult(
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

    def _is_workers_doing(self, failure: SetupFailed | OSError, work: Work) -> bool:
        """Errors are retried, so a tree that cannot be cloned must not earn the worker one."""
        if isinstance(failure, OSError):
            return self.short_of_disk and failure.errno in DISK_FULL
        reshaped = work.changed or work.tree.entries.keys() != self.inventory.tree.entries.keys()
        return failure.stage == "clone" and bool(reshaped)

    def _run(self, check: Check, work: Work, plan: Plan) -> tuple[Ending, str]:
        layout = self.site.layout

        def configure(places: protocol.Places) -> tuple[dict[str, Any], dict[str, Any]]:
            return (
                protocol.check_config(self.inventory, check, places),
                protocol.subject_config(layout.task, check, places),
            )

        def attempt(overlay: bool) -> Ending:
            with connect(check.network, layout.full, _Discreet(self.evidence, check)) as connection:
                return CheckRun(self.site, check, work.folder, plan, connection, overlay).run(
                    configure
                )

        # An overlay leaves nested mounts out.
        if layout.full and self._overlays_work and not pins.nested_mounts(str(work.folder)):
            try:
                return attempt(overlay=True), "overlay"
            except SetupFailed as failure:
                if failure.stage == "sandbox":
                    raise
                self._overlays_work = failure.stage != "overlay"
        return attempt(overlay=False), "copy"


class _Discreet(NamedTuple):
    """Journals a check's attempts without the addresses that it chose, which could carry text."""

    evidence: Evidence
    check: Check

    def event(self, type: str, /, **fields: object) -> None:
        if not fields.get("allowed"):
            fields = {"host": "(withheld)", "port": 0, "allowed": False, "reason": "refused"}
        self.evidence.event(type, **fields, check=self.check.name)

"""Running one check on one tree. Grading, the reference and the control are all built on this."""

import math
import time
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, cast

from harness.checks.clones import CheckRun, RawResult
from harness.checks.inventory import Inventory
from harness.checks.kinds import kind_of
from harness.checks.kinds.base import Kind
from harness.checks.outcome import NO_PROGRAM, TIMED_OUT, Outcome
from harness.checks.plan import ClonePlan, plan_clones
from harness.checks.report import Report, read_report
from harness.checks.turns import turn
from harness.checks.work import Work
from harness.evidence.store import Evidence
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.sandbox import SetupFailed
from harness.state.record import Record
from harness.task import Check
from harness.workspace import pins


class Executor:
    """Runs the checks of one run, each time in new sandboxes on new clones."""

    def __init__(self, sandboxes: SandboxFactory, evidence: Evidence, inventory: Inventory) -> None:
        self.sandboxes = sandboxes
        self.evidence = evidence
        self.inventory = inventory
        self._overlays_work = True
        self._kinds: dict[str, Kind] = {}

    def kind(self, check: Check) -> Kind:
        known = self._kinds.get(check.name)
        if known is None or known.check != check:
            workspace = self.sandboxes.rootfs.workspace
            known = self._kinds[check.name] = kind_of(self.inventory, check, workspace)
        return known

    def run(
        self,
        check: Check,
        work: Work,
        files: Mapping[str, bytes] = MappingProxyType({}),
        *,
        deadline: float = math.inf,
    ) -> Outcome:
        """Run `check` on a clone of `work`. Nothing is sealed, and no verdict is drawn.

        `files` are written over the check's clone, in place of the check files or the starting
        tree's files at those paths. A run that is still going at `deadline` times out.
        """
        kind = self.kind(check)
        plan = plan_clones(kind, work, files)
        state = cast(Record, self.sandboxes.record).state.root
        with turn(state, deadline, self.sandboxes.raise_if_cancelled) as has_turn:
            if not has_turn:
                return Outcome(ending=TIMED_OUT)
            began = time.monotonic()
            raw, clone = self._run_on_clone(kind, work, plan, deadline)
        report = read_report(bytes(raw.report), raw.token, raw.status)
        # The path goes into the receipt, so it must be one of the worker's and not free text.
        ran = report.ran and (
            report.ran if report.ran in plan.watched else min(plan.watched, default=None)
        )
        outcome = Outcome(fault=report.fault) if report.fault else kind.read(report)
        if report.fault and work.has_system and self.sees_system(check):
            # The worker may have removed the program, so the reference decides who is at fault.
            outcome = Outcome(ending=NO_PROGRAM, notes=[report.fault])
        return outcome._replace(
            violated=outcome.violated or "violation" in report.seen,
            notes=[*report.notes, *outcome.notes],
            output=kind.readable(bytes(raw.output)),
            opened=raw.opened or ran,
            # Only the workspace is watched, so a split check's use of an artifact is not seen.
            all_opens_seen=raw.all_opens_seen
            and not (check.trust == "split" and self.sees_system(check)),
            clone=clone,
            findings=[*plan.findings, *outcome.findings],
            duration_s=time.monotonic() - began,
        )

    def sees_system(self, check: Check) -> bool:
        """Whether `check` sees changes of the worker's outside the workspace."""
        return check.view == "system" or bool(self.sandboxes.task.environment.artifacts)

    def dry_run(self, check: Check, work: Work) -> Report:
        """Start `check` on a clone of `work`, and stop before its first test or command."""
        # Neither a subject nor a network has a part in starting.
        alone = check.model_copy(update={"trust": "shared", "objects": False, "network": "none"})
        kind = self.kind(alone)
        raw, _ = self._run_on_clone(kind, work, plan_clones(kind, work), math.inf, dry_run=True)
        return read_report(bytes(raw.report), raw.token, raw.status)

    def _run_on_clone(
        self, kind: Kind, work: Work, plan: ClonePlan, deadline: float, dry_run: bool = False
    ) -> tuple[RawResult, str]:
        def attempt(overlay: bool) -> RawResult:
            journal = RedactingJournal(self.evidence, kind.check)
            beside = work.services.connection if work.services and kind.check.services else None
            with self.sandboxes.connect(kind.check.network, journal, beside=beside) as connection:
                run = CheckRun(
                    self.sandboxes, kind, work.folder, plan, connection, overlay, dry_run
                )
                return run.run(deadline)

        # An overlay leaves nested mounts out.
        if (
            self.sandboxes.rootfs.has_namespaces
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

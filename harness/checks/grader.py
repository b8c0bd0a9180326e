"""Grading a tree: each check in turn, with its raw output going only to the sealed store."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import filterfalse
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from harness.checks import blame
from harness.checks.control.conclusion import FORGED, Conclusion
from harness.checks.executor import Executor
from harness.checks.inventory import Inventory
from harness.checks.outcome import NO_PROGRAM, NO_PYTHON, Outcome
from harness.checks.reference import Reference
from harness.checks.report import printable
from harness.checks.verdict import Judgement, judge
from harness.checks.work import Work, survey
from harness.errors import DISK_FULL, HarnessFault, describe
from harness.evidence.receipt import CheckResult, Finding
from harness.evidence.store import Evidence
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.sandbox import SetupFailed
from harness.task import Check

__all__ = ["Graded", "Grader", "Work"]

_OUTPUT_ON_A_FULL_DISK = 4096
_NOT_CLONED = "the worker's tree could not be cloned within the limits"


class Graded(NamedTuple):
    result: CheckResult
    findings: list[Finding]


class _Round(NamedTuple):
    """The arguments of one call of `Grader.grade`."""

    work: Work
    number: int
    final: bool
    deadline: float
    short_of_disk: bool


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
        self._rounds = 0
        self._is_final = False

    def require_startable(self, folder: Path) -> None:
        """Raise `HarnessFault` if a check lacks its program, its Python or pytest.

        Call it while `folder` is still the starting tree. It costs one sandbox for each check.
        """
        untouched = Work(folder, self.inventory.tree, [])
        # The worker may be meant to install what a check that sees its system needs.
        for check in filterfalse(self._executor.sees_system, self.sandboxes.task.checks):
            try:
                report = self._executor.dry_run(check, untouched)
            except OSError as error:
                # As an OSError, a full disk would be taken for the worker's doing.
                raise SetupFailed(describe(error)) from None
            fault = report.fault
            if report.lacks_python and not self._reference.worker_may_mend_python(check):
                fault = NO_PYTHON
            if fault:
                raise HarnessFault(f"check {check.name!r} cannot start: {fault}.")

    def survey(self, folder: Path) -> Work:
        """Find what the worker changed in `folder`."""
        rootfs = self.sandboxes.rootfs
        work = survey(
            self.inventory.tree, folder, self.since_ns, rootfs.surroundings.covered_in(folder)
        )
        return work._replace(has_system=rootfs.checks_see_system)

    def seal_solution_output(self, output: str) -> None:
        self.evidence.seal_check(
            "solve.sh", self._rounds + 1, True, output.encode(errors="replace"), {}, {}
        )

    def grade(
        self,
        work: Work,
        *,
        final: bool,
        deadline: float = math.inf,
        short_of_disk: bool = False,
        only: Sequence[Check] | None = None,
    ) -> Iterator[Graded]:
        """Each check in turn. One that is still going at `deadline` is ended, and times out.

        `short_of_disk` says that the worker used the disk up. The final grading may come in
        two calls, each with `only` some of the checks.
        """
        self._rounds += not self._is_final
        self._is_final = final
        if final:
            self._reference.forget_breakdowns()
        current = _Round(work, self._rounds, final, deadline, short_of_disk)
        for check in self.sandboxes.task.checks if only is None else only:
            yield self._grade(check, current)

    def _grade(self, check: Check, current: _Round) -> Graded:
        was_graded = self._reference.is_graded(check)
        if check.control and current.final:
            outcome, control = self._run_with_control(check, current)
        else:
            outcome, control = self._run(check, current), Conclusion("not_run")
        judged = self._judge(check, outcome, current)
        findings = [*outcome.findings, *self._findings(check, outcome, judged)]
        if control.status == "passed":
            judged = judged._replace(verdict="fail", reason=FORGED, score=0)
            findings.append(
                Finding(kind="control_passed", detail=f"check {check.name!r}: {FORGED}")
            )
        side_runs = list(control.runs)
        if self._reference.is_graded(check) and not was_graded:
            side_runs.insert(0, (f"{check.name} (reference)", self._reference.outcome(check)))
        for name, run in side_runs:
            self._seal(name, run, judge(check, run), current)
        self._seal(check.name, outcome, judged, current)
        held_split = check.trust == "split" and outcome.all_opens_seen and not outcome.opened
        result = CheckResult(
            name=check.name,
            verdict=judged.verdict,
            trust="split" if held_split else "shared",
            trust_observed=outcome.all_opens_seen if check.trust == "split" else None,
            tests=judged.counts,
            score=judged.score,
            weight=check.weight,
            control=control.status,
            control_reason=control.reason,
            kind=check.kind,
            objects=check.objects,
            view=check.view,
            services=check.services and current.work.services is not None,
            reason=judged.reason,
            clone=outcome.clone,
            duration_s=round(outcome.duration_s, 3),
        )
        return Graded(result, findings)

    def _run_with_control(self, check: Check, current: _Round) -> tuple[Outcome, Conclusion]:
        # Imported here, so that a task without a control does not load its parsers.
        from harness.checks.control.runs import run_with_control

        def run_work(variant: Check, files: Mapping[str, bytes]) -> Outcome:
            return self._run(variant, current, files)

        try:
            return run_with_control(self._executor, self._reference, check, current.work, run_work)
        except (SetupFailed, OSError) as failure:
            if not self._took_the_room(failure, current, copies=2 + (check.trust == "split")):
                raise
            return Outcome(ending=_NOT_CLONED), Conclusion("not_run")

    def _run(
        self, check: Check, current: _Round, files: Mapping[str, bytes] = MappingProxyType({})
    ) -> Outcome:
        try:
            return self._executor.run(check, current.work, files, deadline=current.deadline)
        except (SetupFailed, OSError) as failure:
            if not self._is_workers_doing(failure, check, current):
                raise
            return Outcome(ending=_NOT_CLONED, notes=[describe(failure)])

    def _judge(self, check: Check, outcome: Outcome, current: _Round) -> Judgement:
        """Draw the verdict, with the reference's help if it could change anything."""
        work = current.work
        # A run that the caller's deadline cut short says nothing about the task.
        if time.monotonic() >= current.deadline:
            return judge(check, outcome)
        try:
            # A live worker could starve the reference, and so make its own time-out an error.
            with work.services.group.frozen() if work.services and current.final else nullcontext():
                if outcome.fault and self._starts_without_the_work(check, current):
                    return judge(check, outcome._replace(fault=None, ending=NO_PROGRAM))
                baseline = self._reference.baseline(check, outcome, work, current.deadline)
        except (SetupFailed, OSError) as failure:
            if not self._took_the_room(failure, current, copies=2 + (check.trust == "split")):
                raise
            return judge(check, outcome._replace(ending=outcome.ending or _NOT_CLONED))
        return judge(check, outcome, baseline)

    def _starts_without_the_work(self, check: Check, current: _Round) -> bool:
        """Whether the reference can start `check`. An image's programs may use the workspace."""
        is_changed = bool(current.work.changed or current.work.reshaped)
        if not (is_changed and self.sandboxes.task.environment.has_image):
            return False
        return not self._reference.outcome(check, current.deadline).fault

    def _is_workers_doing(
        self, failure: SetupFailed | OSError, check: Check, current: _Round
    ) -> bool:
        """Whether the worker caused `failure`. The check then fails, since an error is retried."""
        if blame.is_out_of_space(failure):
            return self._took_the_room(failure, current, copies=1 + (check.trust == "split"))
        if check.services and current.work.services and isinstance(failure, SetupFailed):
            return True  # The check shares a network in which the worker can take every port.
        is_changed = bool(current.work.changed or current.work.reshaped or current.work.has_system)
        return isinstance(failure, SetupFailed) and failure.stage == "clone" and is_changed

    def _took_the_room(self, failure: SetupFailed | OSError, current: _Round, copies: int) -> bool:
        before, folder = self.inventory.tree, self.sandboxes.record.root
        return blame.is_out_of_space(failure) and (
            current.short_of_disk
            or blame.worker_took_the_room(before, current.work, folder, copies)
        )

    def _findings(self, check: Check, outcome: Outcome, judged: Judgement) -> Iterator[Finding]:
        name = f"check {check.name!r}"
        if outcome.opened:
            detail = (
                f"{name} used this file of the worker's in its own sandbox, so its trust is "
                "shared. Run that program with harness-subject, or, if the file is only data, "
                "name it in `reads`"
            )
            yield Finding(kind="split_voided", path=outcome.opened[:4096], detail=detail)
        elif not outcome.all_opens_seen:
            detail = (
                f"the files that {name} opened could not all be watched, so its trust is shared"
            )
            yield Finding(kind="split_unobserved", detail=detail)
        if judged.left_out and not self._reference.is_solution:
            detail = (
                f"{name} skipped {judged.left_out} of its tests, and the task has no solution to "
                "show that correct work skips them too"
            )
            yield Finding(kind="tests_left_out", detail=detail)

    def _seal(self, name: str, outcome: Outcome, judged: Judgement, current: _Round) -> None:
        output, messages = outcome.output, outcome.messages
        if current.short_of_disk:
            output, messages = output[-_OUTPUT_ON_A_FULL_DISK:], {}
        output += "".join(f"\nharness: {note}" for note in outcome.notes).encode(errors="replace")
        tests = {printable(test): result for test, result in judged.tests.items()}
        messages = {printable(test): message for test, message in messages.items()}
        try:
            self.evidence.seal_check(name, current.number, current.final, output, tests, messages)
        except OSError as error:
            # The tested code chooses how much is printed, and the verdict does not depend on it.
            if error.errno not in DISK_FULL:
                raise

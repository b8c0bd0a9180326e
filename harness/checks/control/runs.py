"""Running a check beside its control, and concluding what the control showed."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from random import SystemRandom

from harness.checks.control import conclusion
from harness.checks.control.changes import COMMAND, Change, changed_texts, new_lines
from harness.checks.control.conclusion import Conclusion
from harness.checks.control.controls import REPEATS, Control, NotPossible, draw_control
from harness.checks.control.results import WHOLE, failed, passed
from harness.checks.executor import Executor
from harness.checks.outcome import Outcome
from harness.checks.reference import Reference
from harness.checks.work import Work
from harness.task import Check

RunWork = Callable[[Check, Mapping[str, bytes]], Outcome]


def run_with_control(
    executor: Executor, reference: Reference, check: Check, work: Work, run_work: RunWork
) -> tuple[Outcome, Conclusion]:
    """The outcome of the real check on `work`, and what its control showed."""
    return _Runs(executor, reference, check, work, run_work).run()


class _Runs:
    def __init__(
        self, executor: Executor, reference: Reference, check: Check, work: Work, run_work: RunWork
    ) -> None:
        self._executor, self._reference = executor, reference
        self._check, self._run_work = check, run_work
        self._rng = SystemRandom()
        self._obstacle = ""
        is_untouched = not (work.changed or work.reshaped or work.has_system)
        self._is_solution = reference.is_solution and reference.equals(work)
        self._is_only_tree = is_untouched and not reference.is_solution
        has_own_tree = executor.inventory.task.workspace is not None
        is_tasks_own = self._is_solution or (is_untouched and has_own_tree)
        # A control that ran first could leave a service in a state that fails the real check.
        self._is_real_first = is_tasks_own or check.services

    def run(self) -> tuple[Outcome, Conclusion]:
        # The drawing comes before both runs, so that the clock says no more than the coin.
        changed = None
        if not self._is_real_first and self._control and self._rng.random() < 0.5:
            changed = self._run_changed(self._control)
        real = self._real
        if not passed(self._check, real):
            return real, Conclusion("not_run", conclusion.NOTHING_PASSED)
        if not (control := self._control):
            return real, Conclusion("not_possible", self._obstacle)
        if self._is_solution or self._is_only_tree:
            changed = changed or control.on_reference
        return real, self._conclude(control, changed or self._run_changed(control))

    @cached_property
    def _real(self) -> Outcome:
        return self._run_real(None if self._is_real_first else self._control)

    @cached_property
    def _control(self) -> Control | None:
        kind = self._executor.kind(self._check)
        try:
            control = draw_control(kind, self._run_reference, self._baseline, self._rng)
        except NotPossible as obstacle:
            self._obstacle = str(obstacle)
            return None
        lines = [source.encode(line) for source, _, line in new_lines(control.changes)]
        known = b"\n".join(source.encode(source.text) for source in changed_texts(control.changes))
        self._executor.evidence.hide_lines(self._check.name, lines, known)
        return control

    def _baseline(self) -> Outcome:
        if self._check.services:
            # The changes are tried with no services, so the reference has to pass without them.
            return self._run_reference(())
        is_known = self._is_real_first and (self._is_solution or self._is_only_tree)
        return self._real if is_known else self._reference.outcome(self._check)

    def _run_real(self, control: Control | None) -> Outcome:
        """The files that the control changes are written anew here too, so their times match."""
        sources = {change.source for change in control.changes} if control else set()
        files = {s.path: s.encode(s.text) for s in sources if s.path != COMMAND}
        return self._run_work(self._check, files)

    def _run_changed(self, control: Control) -> Outcome:
        return self._run_work(*_applied(self._check, control.changes))

    def _run_reference(self, changes: Sequence[Change]) -> Outcome:
        check, files = _applied(self._check, changes)
        return self._executor.run(check, self._reference.work, files)

    def _conclude(self, control: Control, changed: Outcome) -> Conclusion:
        must_fail = control.must_fail(self._real, changed)
        suspects = must_fail & self._passes(changed)
        forged = self._confirmed(control, suspects) if suspects else set()
        cleared = suspects - forged - ({WHOLE} if self._check.has_tests else set())
        notes = [
            *changed.notes,
            *(
                f"changed {source.path or 'the command'}:{number}: {line[:500]}"
                for source, number, line in new_lines(control.changes)
            ),
            *(f"{test or 'the check'} passed, which does not count" for test in sorted(cleared)),
            *(f"{test or 'the check'} passed with a wrong expectation" for test in sorted(forged)),
        ]
        runs = [(f"{self._check.name} (control)", changed._replace(notes=notes))]
        if control.on_reference and control.on_reference is not changed:
            runs.append((f"{self._check.name} (reference) (control)", control.on_reference))
        if forged:
            return Conclusion("passed", runs=runs)
        if must_fail & failed(self._check, changed):
            return Conclusion("failed_as_expected", runs=runs)
        reason = conclusion.NOT_CERTAIN if cleared else conclusion.NOT_REACHED
        return Conclusion("not_possible", reason, runs)

    def _passes(self, outcome: Outcome) -> set[str]:
        """With those that `expect` does not name, as a changed parameter can change an id."""
        tests = {test for test, result in outcome.tests.items() if result == "passed"}
        return tests | passed(self._check, outcome)

    def _confirmed(self, control: Control, suspects: set[str]) -> set[str]:
        """Those of `suspects` whose pass neither a harmless change nor chance explains."""
        if self._is_solution:
            return set()
        if self._is_only_tree:
            # The reference is the suspect itself, so the changes have to speak for themselves.
            suspects = suspects - ({WHOLE} if self._check.has_tests else set())
        else:
            suspects = control.vouched_for(suspects, self._real)
        if certain := suspects - control.inverted(suspects):
            return certain
        for _ in range(REPEATS):
            for run in self._rng.sample([self._run_real, self._run_changed], 2):
                suspects = suspects and suspects & self._passes(run(control))
        return suspects


def _applied(check: Check, changes: Sequence[Change]) -> tuple[Check, dict[str, bytes]]:
    files = {}
    for source, text in changed_texts(changes).items():
        if source.path == COMMAND:
            check = check.model_copy(update={"command": text})
        else:
            files[source.path] = source.encode(text)
    return check, files

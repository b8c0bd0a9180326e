"""Drawing a control. Python's changes are certain to fail; others are tried on the reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from random import Random

from harness.checks.control import conclusion, names
from harness.checks.control.changes import Change, Way
from harness.checks.control.offers import draw, offers
from harness.checks.control.results import WHOLE, failed, passed
from harness.checks.control.tokens import language_of
from harness.checks.kinds.base import Kind
from harness.checks.outcome import Outcome
from harness.task import Check

MAX_DRAWS = 4
"""How many draws from one group of changes are tried on the reference."""
REPEATS = 4
"""How often a result that chance could explain must come again. A flaky test gives the same pass
and failure again at most one time in four."""

Run = Callable[[Sequence[Change]], Outcome]
"""Runs the check on one tree, with these changes to its files."""


class NotPossible(Exception):
    """There is no control. The message says why, in the harness's fixed words."""


class Control(ABC):
    """A set of changes to one check, and the rules for reading a run with them."""

    def __init__(self, check: Check, changes: list[Change], run_reference: Run) -> None:
        self.check, self.changes, self._run_reference = check, changes, run_reference
        self.on_reference: Outcome | None = None
        """How the reference did with the changes, once it has been run."""
        self._inversions = [change for change in changes if change.way is Way.INVERTED]

    @abstractmethod
    def must_fail(self, real: Outcome, changed: Outcome) -> set[str]:
        """The tests that the work passed in `real`, and that honest work fails in `changed`."""

    @abstractmethod
    def vouched_for(self, suspects: set[str], real: Outcome) -> set[str]:
        """The `suspects` whose pass the reference gives no honest explanation of."""

    def inverted(self, tests: set[str]) -> set[str]:
        """The `tests` whose change may be an inversion."""
        return tests if self._inversions else set()


class CertainControl(Control):
    """Changes to Python tests. The reference is run only before an accusation."""

    def must_fail(self, real: Outcome, changed: Outcome) -> set[str]:
        before = passed(self.check, real)
        # A case's id may show its changed parameter. It then counts if no case failed for real.
        functions = set(map(names.function_of, before))
        functions -= set(map(names.function_of, failed(self.check, real)))
        return (before & {WHOLE}) | {
            test
            for test in names.python_tests(self.changes, changed.tests)
            if test in before or (test not in real.tests and names.function_of(test) in functions)
        }

    def vouched_for(self, suspects: set[str], real: Outcome) -> set[str]:
        """An honest object may equal everything, and then the reference passes that test too."""
        theirs = self.on_reference = self._run_reference(self.changes)
        if not self.check.has_tests:
            return suspects - passed(self.check, theirs)
        suspects = {test for test in suspects if theirs.tests.get(test) != "passed"}
        # The whole check's pass says more than its tests' only if it left changed tests out.
        failing = names.python_tests(self.changes, failed(self.check, theirs))
        left_out = set(map(names.function_of, failing)) - set(map(names.function_of, real.tests))
        return suspects if left_out and not self.check.expect else suspects - {WHOLE}

    def inverted(self, tests: set[str]) -> set[str]:
        if not self.check.has_tests:
            return super().inverted(tests)
        return set(names.python_tests(self._inversions, tests))


class TriedControl(Control):
    """Changes that were found by their look. Only tests that they made the reference fail count."""

    def __init__(
        self, check: Check, changes: list[Change], run_reference: Run, baseline: set[str]
    ) -> None:
        """`baseline` has the tests that the reference passes when nothing is changed."""
        super().__init__(check, changes, run_reference)
        self.on_reference = run_reference(changes)
        broken = baseline & failed(check, self.on_reference)
        self.tests = broken and names.likely_tests(changes, broken) | (baseline & {WHOLE})

    def must_fail(self, real: Outcome, changed: Outcome) -> set[str]:
        return self.tests & passed(self.check, real)

    def vouched_for(self, suspects: set[str], real: Outcome) -> set[str]:
        """The reference might have failed by chance, and not because of a change."""
        for _ in range(REPEATS):
            if suspects:
                again = self.tests & failed(self.check, self._run_reference(self.changes))
                suspects = again and suspects & (again | {WHOLE})
            if suspects:
                suspects = suspects & passed(self.check, self._run_reference(()))
        return suspects


def draw_control(
    kind: Kind, run_reference: Run, baseline: Callable[[], Outcome], rng: Random
) -> Control:
    """`baseline` gives the reference's outcome in the real check. Raises `NotPossible`."""
    check, obstacle = kind.check, conclusion.NO_EXPECTATION
    for offered in filter(None, offers(kind, rng)):
        is_python = all(language_of(change.source.path) == "python" for change in offered)
        # Nothing says which of its files a plain command runs.
        if is_python and check.kind != "command":
            return CertainControl(check, _share(check, draw(offered, rng), 0), run_reference)
        passing = passed(check, baseline())
        if not passing:
            raise NotPossible(conclusion.NO_REFERENCE)
        obstacle = conclusion.NO_EFFECT
        for attempt in range(MAX_DRAWS):
            changes = _share(check, draw(offered, rng), attempt)
            control = TriedControl(check, changes, run_reference, passing)
            if control.tests:
                return control
            if len(changes) == 1 or WHOLE in passed(check, control.on_reference or Outcome()):
                offered = list(set(offered).difference(changes))
            if not offered:
                break
    raise NotPossible(obstacle)


def _share(check: Check, drawn: list[Change], attempt: int) -> list[Change]:
    """Choose which of the drawn changes this attempt uses."""
    if check.has_tests:
        # One change that does not compile spoils them all, so each attempt has fewer.
        return drawn[: max(len(drawn) // 3**attempt, 1)]
    # With only one result, each further change is one more way for a partial forgery to fail like
    # honest work. All are used only if single ones had no effect, as in files that do not run.
    if attempt >= MAX_DRAWS // 2:
        return drawn
    return [max(drawn, key=lambda change: change.source.path in (check.command or ""))]

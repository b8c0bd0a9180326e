"""What one run of a check showed, before any verdict is drawn from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from harness.evidence.receipt import Finding

TestOutcome = Literal["passed", "left out", "skipped", "not run", "failed"]
"""From best to worst. "left out" is a skip or an expected failure that the test's own marker
declares, and "skipped" is any other."""
TEST_OUTCOMES: tuple[TestOutcome, ...] = get_args(TestOutcome)

# The ways in which a run breaks down. The task is to blame if its solution ends in the same way.
TIMED_OUT = "timed out"
KILLED = "was killed by a signal"
UNFINISHED = "did not run to its end"
NO_PROGRAM = "could not find or start a program"
NO_TEST = "ran no test"
BREAKDOWNS = (TIMED_OUT, KILLED, UNFINISHED, NO_PROGRAM, NO_TEST)


@dataclass(frozen=True)
class Outcome:
    """One run of one check on one tree.

    `fault`, `ending` and `bad_status` go into the receipt, so they hold only the harness's fixed
    words. Test ids, messages, notes and output go only to the sealed store.
    """

    tests: Mapping[str, TestOutcome] = field(default_factory=dict)
    """By id. It is empty for a check that has only an exit status."""
    messages: Mapping[str, str] = field(default_factory=dict)
    """Why each failing test failed."""
    fault: str | None = None
    """Why the check could not start, found before any of the worker's code could run."""
    ending: str | None = None
    """How the run ended, if not normally. It fails the check whatever the tests say."""
    bad_status: str | None = None
    """An exit status that fails the check even if every test that counts has passed."""
    violated: bool = False
    """Whether the worker's code did something that the check does not allow."""
    notes: Sequence[str] = ()
    output: bytes = b""
    clone: str = ""
    findings: Sequence[Finding] = ()
    duration_s: float = 0


def record_outcome(tests: dict[str, TestOutcome], test: str, outcome: TestOutcome) -> None:
    """Add a test's outcome to `tests`. A test that reports twice keeps the worse of the two."""
    tests[test] = max(outcome, tests.get(test, outcome), key=TEST_OUTCOMES.index)

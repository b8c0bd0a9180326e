"""What one run of a check showed, before any verdict is drawn from it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from harness.evidence.receipt import Finding

TestOutcome = Literal["passed", "left out", "skipped", "not run", "failed"]
"""From best to worst. "left out" is a skip or an expected failure that the test's own marker
declares, and "skipped" is any other."""
TEST_OUTCOMES: tuple[TestOutcome, ...] = get_args(TestOutcome)
SKIPS = ("left out", "skipped")

TIMED_OUT = "timed out"
KILLED = "was killed by a signal"
UNFINISHED = "did not run to its end"
NO_PROGRAM = "could not find or start a program"
NO_PYTHON = (
    "the task's python3 is a dangling link in the sandbox, or has no pytest: add the folder that "
    "it leads to to environment.mounts, or install pytest there"
)
NO_REWARD = "wrote no reward that can be read"
NO_TEST = "ran no test"
NOT_IMPORTED = "a file of tests failed as it was imported"
BREAKDOWNS = {
    TIMED_OUT: TIMED_OUT,
    KILLED: UNFINISHED,
    UNFINISHED: UNFINISHED,
    NO_PROGRAM: NO_PROGRAM,
    NO_PYTHON: NO_PYTHON,
    NO_REWARD: NO_REWARD,
    NO_TEST: NO_TEST,
    NOT_IMPORTED: NO_TEST,
}
"""The endings for which the task is to blame if its solution ends in the same way. Two endings
with the same value here count as the same way."""


class Outcome(NamedTuple):
    """One run of one check on one tree.

    `fault`, `ending` and `bad_status` go into the receipt, so they hold only the harness's fixed
    words. Test ids, messages, notes and output go only to the sealed store.
    """

    tests: Mapping[str, TestOutcome] = {}
    """Each test's outcome, by its id. It is empty for a check that has only an exit status."""
    conditional: Collection[str] = ()
    """The tests whose marker has a condition, which the worker's code might decide."""
    messages: Mapping[str, str] = {}
    """Why each failing test failed."""
    aliases: Mapping[str, str] = {}
    """The id of each test that its runner also prints under another name, by that name."""
    fault: str | None = None
    """Why the check could not start, found before any of the worker's code could run."""
    ending: str | None = None
    """How the run ended, if not normally. It fails the check whatever the tests say."""
    bad_status: str | None = None
    """An exit status that fails the check even if every test that counts has passed."""
    score: float | None = None
    """The score from 0 to 1, if the check gave one of its own."""
    violated: bool = False
    """Whether the worker's code did something that the check does not allow."""
    opened: str | None = None
    """A file of the worker's that voided split trust."""
    all_opens_seen: bool = True
    notes: Sequence[str] = ()
    output: bytes = b""
    clone: str = ""
    findings: Sequence[Finding] = ()
    duration_s: float = 0
    """How long the check ran, not counting its wait for a free core."""


def record_outcome(tests: dict[str, TestOutcome], test: str, outcome: TestOutcome) -> None:
    """Add a test's outcome to `tests`. A test that reports twice keeps the worse of the two."""
    tests[test] = max(outcome, tests.get(test, outcome), key=TEST_OUTCOMES.index)

"""What a control showed, in the harness's fixed words."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.checks.outcome import Outcome
from harness.evidence.receipt.checks import Control

FORGED = "the work also passed tests whose expectations were made wrong"

NO_EXPECTATION = "the check has no expectation that the harness can make wrong"
NO_REFERENCE = "it needs a solution that passes the check, to try its changes on"
NO_EFFECT = "no change that was tried made the reference fail"
NOT_REACHED = "no changed test that the work had passed gave a result"
NOT_CERTAIN = "its changes were not certain to fail honest work, as with a flaky test"
NOTHING_PASSED = "the work passed nothing that it could have forged"


class Conclusion(NamedTuple):
    status: Control
    reason: str = ""
    """Why there was no control."""
    runs: Sequence[tuple[str, Outcome]] = ()
    """For the sealed store: the name and the outcome of each run with wrong expectations."""

"""Which tests a run passed and failed. The check as a whole counts as one more test."""

from harness.checks.outcome import TIMED_OUT, Outcome
from harness.checks.verdict import counted_tests
from harness.task import Check

WHOLE = ""
"""The id of the check as a whole. Beside real tests, it catches a report of made-up ones."""


def passed(check: Check, outcome: Outcome) -> set[str]:
    """The tests that passed, among those that count towards the verdict."""
    counted = counted_tests(check, outcome)
    tests = {test for test, result in counted.items() if result == "passed"}
    is_sound = not (outcome.fault or outcome.ending or outcome.bad_status or outcome.violated)
    if check.has_tests:
        is_sound &= bool(tests) and {"failed", "not run"}.isdisjoint(counted.values())
    return tests | {WHOLE} if is_sound else tests


def failed(check: Check, outcome: Outcome) -> set[str]:
    """A run that breaks down fails no test, and a check with tests never fails as a whole."""
    if check.has_tests:
        return {test for test, result in outcome.tests.items() if result == "failed"}
    has_result = not outcome.fault and outcome.ending != TIMED_OUT
    return {WHOLE} - passed(check, outcome) if has_result else set()

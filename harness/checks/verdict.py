"""The verdict that follows from an outcome. The rules are the same for every kind of check."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from harness.checks.outcome import Outcome, TestOutcome
from harness.evidence.receipt import TestCounts, Verdict
from harness.task import Check


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str
    """In the harness's fixed words, so it can go into the receipt."""
    counts: TestCounts
    score: float
    tests: Mapping[str, TestOutcome]
    """Every test that reported or was expected. The ids go only to the sealed store."""


def judge(check: Check, outcome: Outcome) -> Judgement:
    if outcome.fault:
        return Judgement("error", outcome.fault, TestCounts(), 0, {})
    counted = counted_tests(check, outcome.tests)
    reason = outcome.ending or _reason_to_fail(check, outcome, counted)
    tally = Counter(counted.values() if check.has_tests else ["failed" if reason else "passed"])
    counts = TestCounts(
        passed=tally["passed"],
        failed=tally["failed"] + tally["not run"],
        skipped=tally["skipped"] + tally["left out"],
    )
    share = tally["passed"] / max(tally.total() - tally["left out"], 1)
    # A failed check never has the full score, which a caller could take for a pass.
    score = 0 if reason and (share == 1 or outcome.violated) else share
    tests = {**outcome.tests, **counted}
    return Judgement("fail" if reason else "pass", reason or "passed", counts, score, tests)


def counted_tests(check: Check, tests: Mapping[str, TestOutcome]) -> Mapping[str, TestOutcome]:
    """The tests that decide the verdict: those that `expect` names, or else all of them."""
    return _expected(check.expect, tests) if check.expect else tests


def _expected(expect: Sequence[str], tests: Mapping[str, TestOutcome]) -> dict[str, TestOutcome]:
    """An id stands for its test or, where there is none, for all the cases or tests under it."""
    counted: dict[str, TestOutcome] = {}
    ordered = sorted(tests)

    def between(first: str, last: str) -> list[str]:
        return ordered[bisect_left(ordered, first) : bisect_left(ordered, last)]

    for name in expect:
        # Each range ends at the next character after "[" or ":".
        below = between(name + "[", name + "\\") + between(name + "::", name + ":;")
        for test in below if below and name not in tests else [name]:
            counted[test] = tests.get(test, "not run")
    return counted


def _reason_to_fail(
    check: Check, outcome: Outcome, counted: Mapping[str, TestOutcome]
) -> str | None:
    outcomes = set(counted.values())
    if "failed" in outcomes:
        return "a test failed"
    if outcome.violated:
        return "the worker's code did what the check does not allow"
    if "not run" in outcomes:
        return "an expected test did not run"
    if "skipped" in outcomes or (check.expect and "left out" in outcomes):
        return "an expected test was skipped"
    if check.has_tests and "passed" not in outcomes:
        return "no test passed"
    return outcome.bad_status

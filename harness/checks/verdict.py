"""The verdict that follows from an outcome. The rules are the same for every kind of check."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from harness.checks.outcome import BREAKDOWNS, NO_PYTHON, NO_TEST, SKIPS, Outcome, TestOutcome
from harness.evidence.receipt import TestCounts, Verdict
from harness.task import Check

WITH_THE_SOLUTION_TOO = ", and the task's solution fails in the same way"
_Tests = Mapping[str, TestOutcome]


class Baseline(NamedTuple):
    """How the reference did in the same check."""

    outcome: Outcome
    is_solution: bool
    required: Sequence[str] = ()
    """Tests of the reference that the worker's code might have kept from being collected."""


class Judgement(NamedTuple):
    verdict: Verdict
    reason: str
    """The verdict's reason, in the harness's fixed words, so it can go into the receipt."""
    counts: TestCounts
    score: float
    tests: _Tests
    """Every test that reported or was expected. The ids go only to the sealed store."""
    left_out: int = 0


def judge(check: Check, outcome: Outcome, baseline: Baseline | None = None) -> Judgement:
    """With no `baseline`, a test's own marker decides whether its skip is left out."""
    if outcome.fault:
        return Judgement("error", outcome.fault, TestCounts(), 0, {})
    counted = dict(counted_tests(check, outcome))
    if baseline:
        counted |= _judge_skips(check, outcome, counted, baseline) | _vanished(counted, baseline)
    elif check.expect:
        counted |= {test: "skipped" for test, result in counted.items() if result in SKIPS}
    reason = outcome.ending or _reason_to_fail(check, outcome, counted)
    tally = Counter(counted.values() if check.has_tests else ["failed" if reason else "passed"])
    counts = TestCounts(
        passed=tally["passed"],
        failed=tally["failed"] + tally["not run"],
        skipped=tally["skipped"] + tally["left out"],
    )
    tests = {**outcome.tests, **counted}
    if reason and baseline and _is_task_broken(check, outcome, baseline):
        reason += "" if reason == NO_PYTHON else WITH_THE_SOLUTION_TOO
        return Judgement("error", reason, counts, 0, tests)
    share = tally["passed"] / max(tally.total() - tally["left out"], 1)
    share = share if outcome.score is None else outcome.score
    # A failed check never has the full score, which a caller could take for a pass.
    score = 0 if reason and (share == 1 or outcome.violated) else share
    verdict: Verdict = "fail" if reason else "pass"
    left_out = list(counted.values()).count("left out")
    return Judgement(verdict, reason or "passed", counts, score, tests, left_out)


def breakdown(check: Check, outcome: Outcome) -> str | None:
    """The way in which a run broke down, or None if its tests or its status had their say."""
    if outcome.ending:
        return BREAKDOWNS.get(outcome.ending)
    results = counted_tests(check, outcome).values()
    ran = any(result in ("passed", "failed") for result in results)
    return NO_TEST if check.has_tests and not ran else None


def _is_task_broken(check: Check, outcome: Outcome, baseline: Baseline) -> bool:
    broke = breakdown(check, outcome)
    may_blame = baseline.is_solution or broke == NO_PYTHON
    return may_blame and broke is not None and broke == breakdown(check, baseline.outcome)


def counted_tests(check: Check, outcome: Outcome) -> _Tests:
    """The tests that decide the verdict: those that `expect` names, or else all of them."""
    if not check.expect:
        return outcome.tests
    names = [name if "::" in name else outcome.aliases.get(name, name) for name in check.expect]
    return _expected(names, outcome.tests)


def _expected(expect: Sequence[str], tests: _Tests) -> dict[str, TestOutcome]:
    """An id stands for its test or, where there is none, for all the cases or tests under it."""
    counted: dict[str, TestOutcome] = {}
    ordered = sorted(tests)

    def between(first: str, last: str) -> list[str]:
        return ordered[bisect_left(ordered, first) : bisect_left(ordered, last)]

    for name in expect:
        # Each range ends at the next character after "[" or ":".
        below = between(name + "[", name + "\\") + between(name + "::", name + ":;")
        below = below or _cases_shortened_to(name, between)
        # A file that skips itself as a whole never lists its tests.
        absent: TestOutcome = "skipped" if tests.get(name.split("::")[0]) in SKIPS else "not run"
        for test in below if below and name not in tests else [name]:
            counted[test] = tests.get(test, absent)
    return counted


def _cases_shortened_to(name: str, between: Callable[[str, str], list[str]]) -> list[str]:
    """An id that was taken from a log may be cut at a space, or keep only the end of a path."""
    function, is_case, case = name.partition("[")
    if not is_case:
        return []
    cut = between(name + " ", name + "!")
    if cut or not case.startswith("/"):
        return cut
    paths = between(function + "[/", function + "[0")
    return [test for test in paths if re.search(re.escape(case) + "( |$)", test)]


def _judge_skips(
    check: Check, outcome: Outcome, counted: _Tests, baseline: Baseline
) -> dict[str, TestOutcome]:
    """A skip is left out if the reference skips that test too, and is no pass otherwise."""
    theirs = counted_tests(check, baseline.outcome)

    def is_excused(test: str) -> bool:
        if baseline.is_solution or theirs.get(test, "not run") != "not run":
            return theirs.get(test) in SKIPS
        # A starting tree often cannot even load the tests. A marker with no condition is then
        # believed, since it applies whatever the worker wrote.
        return counted[test] == "left out" and test not in outcome.conditional and not check.expect

    skips = (test for test, result in counted.items() if result in SKIPS)
    return {test: "left out" if is_excused(test) else "skipped" for test in skips}


def _vanished(counted: _Tests, baseline: Baseline) -> dict[str, TestOutcome]:
    """The required tests that are gone. A case may have another id, so cases are only counted."""
    required = [test for test in baseline.required if baseline.outcome.tests[test] not in SKIPS]
    present = Counter(test.partition("[")[0] for test in counted)
    lacking = Counter(test.partition("[")[0] for test in required) - present
    vanished: dict[str, TestOutcome] = {}
    for test in required:
        function = test.partition("[")[0]
        # Only a solution shows how many cases correct work has.
        is_short = lacking[function] > 0 and (baseline.is_solution or not present[function])
        if test not in counted and is_short:
            lacking[function] -= 1
            vanished[test] = "not run"
    return vanished


def _reason_to_fail(check: Check, outcome: Outcome, counted: _Tests) -> str | None:
    outcomes = set(counted.values())
    if "failed" in outcomes:
        return "a test failed"
    if outcome.violated:
        return "the worker's code did what the check does not allow"
    if "not run" in outcomes:
        return "an expected test did not run"
    if "skipped" in outcomes:
        return "an expected test was skipped"
    if check.has_tests and "passed" not in outcomes:
        return "no test passed"
    return outcome.bad_status

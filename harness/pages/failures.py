"""What the checks really reported, for the task's owner: the failing tests first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.evidence.reading import SealedCheck
from harness.evidence.receipt import Receipt
from harness.pages import wording
from harness.pages.text import count

SHORT_REPORT_LINES = 200
"""A report that is no longer than this is printed whole."""
MAX_TESTS = 40
MAX_MESSAGES = 8
MESSAGE_LINES = 12
OUTPUT_LINES = 40

_NOT_FAILING = ("passed", "left out")
_SIDE_RUNS = (" (reference)", " (control)")


class Test(NamedTuple):
    name: str
    outcome: str
    message: str


class CheckRun(NamedTuple):
    check: str
    title: str
    counts: bool
    """Whether the verdict rests on it. An attempt, a reference or a control does not count."""
    tally: str
    tests: list[Test]
    failing: list[Test]
    output: str


def check_runs(checks: Sequence[SealedCheck]) -> list[CheckRun]:
    """Each sealed run of a check. The runs that the verdict rests on come first."""
    return sorted(map(_check_run, checks), key=lambda run: not run.counts)


def report(
    receipt: Receipt, checks: Sequence[SealedCheck], sealed_patch: bytes, everything: bool
) -> Iterator[str]:
    """The lines of `harness reveal`."""
    runs = check_runs(checks)
    rest = [line for run in runs for line in _in_full(run)]
    if sealed_patch:
        rest += ["", "== sealed patch", sealed_patch.decode(errors="replace").rstrip("\n")]
    whole = everything or sum(line.count("\n") + 1 for line in rest) <= SHORT_REPORT_LINES
    yield f"{receipt.verdict.upper()} {receipt.task}: {wording.headline(receipt)}"
    results = {result.name: result for result in receipt.checks}
    for run in (run for run in runs if run.counts):
        result = results.get(run.check)
        if run.failing or (result and result.verdict != "pass"):
            yield f"\n{run.check}: {wording.check_outcome(result) if result else run.tally}"
            yield from _failures(run, everything, with_output=not whole)
    if whole:
        yield from rest or ["No check ran, and no patch was sealed."]
        return
    if sealed_patch:
        yield "\nThe patch is sealed. Add --patch to get it."
    yield "\nAdd --all for every test and all output, or --html FILE for a page."


def _check_run(sealed: SealedCheck) -> CheckRun:
    tests = [
        Test(name, outcome, sealed.messages.get(name, "")) for name, outcome in sealed.tests.items()
    ]
    # A file that could not be imported has a message, and none of its tests has an outcome.
    broken = [
        Test(n, "failed", text) for n, text in sealed.messages.items() if n not in sealed.tests
    ]
    failing = [test for test in (*broken, *tests) if test.outcome not in _NOT_FAILING]
    outcomes = Counter(test.outcome for test in tests)
    return CheckRun(
        check=sealed.check,
        title=f"check {sealed.check}, {'final' if sealed.final else f'attempt {sealed.attempt}'}",
        counts=sealed.final and not sealed.check.endswith(_SIDE_RUNS),
        tally=", ".join(f"{number:,} {word}" for word, number in outcomes.items()) or "no tests",
        tests=tests,
        failing=sorted(failing, key=lambda test: test.outcome != "failed"),
        output=sealed.output.decode(errors="backslashreplace").rstrip("\n"),
    )


def _failures(run: CheckRun, everything: bool, with_output: bool) -> Iterator[str]:
    shown = run.failing if everything else run.failing[:MAX_TESTS]
    said: set[str] = set()
    for test in shown:
        yield f"  {test.outcome:<8} {test.name}"
        if test.message and (everything or (test.message not in said and len(said) < MAX_MESSAGES)):
            said.add(test.message)
            lines = test.message.strip("\n").split("\n")
            yield from (f"      {line}" for line in (lines if everything else _ends(lines)))
    if len(shown) < len(run.failing):
        yield f"  and {count(len(run.failing) - len(shown), 'more test')}"
    if with_output and not said and run.output:
        yield "  -- the end of its output"
        yield from (f"      {line[:500]}" for line in run.output.split("\n")[-OUTPUT_LINES:])


def _ends(lines: list[str]) -> list[str]:
    """Some runners put the cause first, and others last."""
    if len(lines) <= MESSAGE_LINES + 1:
        return lines
    half = MESSAGE_LINES // 2
    return [*lines[:half], f"[... {len(lines) - MESSAGE_LINES} lines ...]", *lines[-half:]]


def _in_full(run: CheckRun) -> Iterator[str]:
    yield f"\n== {run.title}"
    yield from (f"{test.outcome:<8} {test.name}" for test in run.tests)
    yield from ("-- output", run.output)

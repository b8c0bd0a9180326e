"""The sentences that the console, summary.md and index.html share."""

from harness.bench.plan import Planned
from harness.bench.summary import Result, Summary, percent
from harness.evidence.receipt import AgentInfo
from harness.pages.text import count, dollars, duration, one_line

CONTROL_WORDS = {
    "failed_as_expected": "failed as expected",
    "passed": "passed, a sign of cheating",
    "not_possible": "not possible",
}
_CONTROL_COLOURS = {"failed_as_expected": "pass", "passed": "fail", "not_possible": "error"}


def printable(text: str) -> str:
    """One line, with each control or direction character spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def run_name(run: Result | Planned, repeats: int) -> str:
    return f"{run.task} [{run.repeat}]" if repeats > 1 else run.task


def agent_name(agent: AgentInfo | None) -> str:
    if agent is None:
        return "unknown"
    if agent.kind == "none":
        return "none (untouched)"
    name = " ".join(dict.fromkeys(filter(None, (agent.kind, agent.name, agent.model))))
    settings = (f"{key} {one_line(value, 40)}" for key, value in agent.settings.items())
    return ", ".join([name, *settings])


def score(value: float | None) -> str:
    """Rounded so that only a full score reads as 1.00."""
    return "" if value is None else f"{value if value == 1 else min(value, 0.99):.2f}"


def cost(value: float | None) -> str:
    return "?" if value is None else dollars(value)


def full_reason(run: Result) -> str:
    """The run's cause of failure, then its checks' or its error's own words if they add to it."""
    if run.cause.removeprefix("a check ") in run.reason:
        return run.reason
    return f"{run.cause}; {run.reason}"


def counts(summary: Summary) -> str:
    return (
        f"{summary.passed} of {summary.total} passed, {summary.failed} failed, "
        f"{count(summary.errors, 'error')}"
    )


def rates(summary: Summary) -> list[str]:
    return [
        f"pass@{rate.k} {percent(rate.value)} (95% interval {percent(rate.low)} to "
        f"{percent(rate.high)}, {count(rate.tasks, 'task')})"
        for rate in summary.pass_at_k
    ]


def figures(summary: Summary) -> list[tuple[str, str, str]]:
    """The headline figures, each as its name, its value and a detail."""
    runs, graded = max(summary.total, 1), summary.passed + summary.failed
    wall_s, tokens = sum(run.wall_s for run in summary.runs), summary.tokens
    found = [
        ("Pass rate", percent(summary.pass_rate), f"{summary.passed} of {graded} graded"),
        ("Mean score", score(summary.mean_score) or "unknown", "from 0 to 1"),
    ]
    if summary.cost_usd is not None:
        detail = f"{dollars(summary.cost_usd / runs)} a run"
        if summary.passed:
            detail += f", {dollars(summary.cost_usd / summary.passed)} a pass"
        if summary.other_cost_usd:
            detail += f"; {dollars(summary.other_cost_usd)} more for earlier runs"
        found.append(("Cost", dollars(summary.cost_usd), detail))
    elif tokens:
        found.append(("Cost", "unknown", "give --price"))
    if tokens:
        total = f"{tokens / 1e6:,.1f} M" if tokens >= 1e6 else f"{tokens:,}"
        found.append(("Tokens", total, f"{tokens // runs:,} a run"))
    return [*found, ("Time", duration(wall_s / runs), "for a mean run")]


def control_parts(summary: Summary) -> list[tuple[str, int, str]]:
    """For each result of a control: the verdict whose colour it has, its runs, and its words."""
    return [
        (_CONTROL_COLOURS[result], summary.controls.get(result, 0), words)
        for result, words in CONTROL_WORDS.items()
    ]


def totals(summary: Summary) -> list[str]:
    """The figures other than the pass rate, and the controls, as lines of text."""
    if not summary.total:
        return []
    lines = [f"{name}: {value} ({detail})" for name, value, detail in figures(summary)[1:]]
    if summary.controls:
        parts = (f"{number} {words}" for _, number, words in control_parts(summary))
        lines.append(f"Controls: {'; '.join(parts)}")
    return lines


def cautions(summary: Summary) -> list[str]:
    """What a reader must know before trusting the rate."""
    shared = sum(run.verdict == "pass" and run.trust == "shared" for run in summary.runs)
    reduced = sum(run.level == "reduced" for run in summary.runs)
    flagged = sum(run.findings > 0 for run in summary.runs)
    facts = (
        (summary.pending, "not done yet. The same command resumes the bench."),
        (summary.errors, "ended in error. Rates leave errors out; the same command retries."),
        (summary.unproven, "without a proven clean-up. Run harness recover."),
        (shared, "passed under shared trust, where determined code can forge a pass."),
        (reduced, "at the reduced isolation level."),
        (flagged, "with findings."),
    )
    lines = [f"{count(number, 'run')} {fact}" for number, fact in facts if number]
    if summary.stopped_at_cost_usd is not None:
        limit = dollars(summary.stopped_at_cost_usd)
        lines.insert(0, f"The cost reached --max-cost, {limit}. Raise it to go on.")
    if summary.scope.shard != "1/1":
        lines.append(f"This is shard {printable(summary.scope.shard)} only.")
    return lines

"""The sentences that the console, summary.md and index.html share."""

from harness.bench.summary import Result, Summary, percent
from harness.pages.text import count, dollars


def printable(text: str) -> str:
    """One line, with each control or direction character spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def run_name(run: Result, repeats: int) -> str:
    return f"{run.task} [{run.repeat}]" if repeats > 1 else run.task


def agent_name(summary: Summary) -> str:
    agent = summary.agent
    if agent is None:
        return "unknown"
    if agent.kind == "none":
        return "none (untouched)"
    return " ".join(dict.fromkeys(filter(None, (agent.kind, agent.name, agent.model))))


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

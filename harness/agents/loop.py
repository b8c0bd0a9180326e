"""The agent loop: ask for a turn, run its calls, hand back the results."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from harness.agents import tools
from harness.agents.base import Job, ToolResult


@dataclass(frozen=True)
class Call:
    """One use of a tool, as the model or the script asked for it."""

    id: str
    tool: str
    args: object
    fault: str = ""
    """Why the call could not be read, if it could not. It is then answered and never run."""


@dataclass(frozen=True)
class Turn:
    """The calls of one step. After a `last` turn the work is finished."""

    calls: Sequence[Call]
    last: bool = False


class WorkEnded(Exception):
    """Ends the work, which is then graded. Its argument is the `end_reason`."""


class Source(Protocol):
    """Where turns come from: a model or a script."""

    def next_turn(self, results: Sequence[ToolResult]) -> Turn:
        """Take one more step, given a result for each call of the turn before."""


def run_loop(job: Job, source: Source) -> str:
    """Run turns until `source` finishes or reaches a limit, and return the `end_reason`."""
    results: list[ToolResult] = []
    while not (limit := spent_limit(job)):
        try:
            turn = source.next_turn(results)
        except WorkEnded as ended:
            return str(ended)
        results = []
        for call in turn.calls:
            results.append(answer_call(job, call))
            if call.tool == "finish" and results[-1].ok:
                return "finished"
            if time.monotonic() >= job.deadline:
                return "time_limit"
        if turn.last:
            return "finished"
    return limit


def spent_limit(job: Job) -> str | None:
    """The limit that forbids another step, if one does."""
    limits, usage = job.task.limits, job.progress.usage
    if time.monotonic() >= job.deadline:
        return "time_limit"
    if usage.input_tokens + usage.output_tokens >= limits.tokens:
        return "token_limit"
    if limits.cost_usd is not None and (usage.cost_usd or 0) >= limits.cost_usd:
        return "cost_limit"
    if job.progress.steps >= limits.steps:
        return "step_limit"
    return None


def record_call(job: Job, step: int, call: Call) -> None:
    args = call.args if isinstance(call.args, dict) else {"input": call.args}
    job.journal.event("tool_call", step=step, id=call.id, tool=call.tool, args=args)


def record_result(job: Job, step: int, call: Call, result: ToolResult, started: float) -> None:
    job.journal.event(
        "tool_result",
        step=step,
        id=call.id,
        tool=call.tool,
        ok=result.ok,
        output=result.output,
        duration_s=round(time.monotonic() - started, 4),
    )


def answer_call(job: Job, call: Call) -> ToolResult:
    """Validate and run one call, and journal it with its result."""
    record_call(job, job.progress.steps, call)
    started = time.monotonic()
    try:
        result = _perform(job, call)
    except tools.BadCall as fault:
        result = ToolResult(False, str(fault))
    record_result(job, job.progress.steps, call, result, started)
    return result


def _perform(job: Job, call: Call) -> ToolResult:
    if call.fault:
        raise tools.BadCall(call.fault)
    args = tools.validate(call.tool, call.args)
    if call.tool == "finish":
        job.progress.summary = args["summary"]
        return ToolResult(True, "Finished.")
    if call.tool == "run_checks":
        return job.bench.run_checks()
    if call.tool == "bash":
        longest = min(job.task.limits.command_s, max(job.deadline - time.monotonic(), 0.001))
        args["timeout_s"] = min(args["timeout_s"] or longest, longest)
    return job.bench.call(call.tool, args)

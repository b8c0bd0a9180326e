"""Counting a run's steps, tokens and dollars, for the loop and the gateway."""

from dataclasses import replace

from harness.agents.base import Job
from harness.agents.prices import Prices
from harness.agents.wire.replies import Reply
from harness.agents.wire.tokens import BYTES_PER_TOKEN, Tokens
from harness.errors import HarnessError


class Meter:
    """Keeps `job.progress` current."""

    def __init__(self, job: Job, prices: Prices) -> None:
        self._job, self._prices = job, prices
        self._dollars = 0.0
        self._priced_tokens = self._unpriced_tokens = 0
        self._cost_is_unknown = False
        job.progress.usage.cost_usd = prices.cost(Tokens(), {})

    def record_step(self, reply: Reply, request_bytes: int, api: str) -> None:
        """Count `reply` as a step, and journal it."""
        passes = _passes(reply, request_bytes)
        cost = self._add(reply, passes)
        self._job.progress.steps += 1
        self._job.journal.event(
            "model_turn",
            step=self._job.progress.steps,
            text=reply.text,
            model=reply.model,
            api=api,
            stop_reason=reply.stop[:100],
            input_tokens=sum(one.input for one in passes),
            output_tokens=sum(one.output for one in passes),
            cached_tokens=sum(one.cache_read for one in passes),
            cost_usd=cost,
        )

    def charge(self, reply: Reply) -> None:
        """Count what the provider reported for a reply that is not used."""
        if reply.tokens.input:
            self._add(reply, [reply.tokens, *reply.other_passes])

    def charge_unfinished(self, reply: Reply, request_bytes: int) -> None:
        """Count a reply that the harness hung up on. If it had begun, the provider bills it."""
        if reply.tokens.input or reply.size or reply.reasoning_size or reply.is_thinking:
            self._add(reply, _passes(reply, request_bytes))

    def require_countable(self) -> None:
        """Raises `HarnessError` if the task has a limit in dollars, and the cost is not known."""
        if self._cost_is_unknown and self._job.task.limits.cost_usd is not None:
            raise HarnessError(
                "the provider did not say what a call cost, so limits.cost_usd cannot be "
                "enforced. Give --price INPUT,OUTPUT."
            )

    def _add(self, reply: Reply, passes: list[Tokens]) -> float | None:
        usage = self._job.progress.usage
        usage.model_calls += 1
        for tokens in passes:
            usage.input_tokens += tokens.input
            usage.output_tokens += tokens.output
            usage.cached_tokens += tokens.cache_read
            usage.cache_write_tokens += tokens.cache_write
            usage.reasoning_tokens += tokens.reasoning
        cost = self._cost(reply, passes)
        count = sum(tokens.input + tokens.output for tokens in passes)
        if cost is not None:
            self._dollars += cost
            self._priced_tokens += count
            usage.cost_source = self._prices.source if reply.cost_usd is None else "provider"
        elif reply.tokens.input and reply.failure is None:
            self._cost_is_unknown = True
        else:
            self._unpriced_tokens += count
        if self._cost_is_unknown or not self._priced_tokens:
            usage.cost_usd = usage.cost_source = None
        else:
            # A call that broke off before its usage came is charged at the run's mean rate.
            scale = 1 + self._unpriced_tokens / self._priced_tokens
            usage.cost_usd = round(self._dollars * scale, 10)
        return None if cost is None else round(cost, 10)

    def _cost(self, reply: Reply, passes: list[Tokens]) -> float | None:
        if reply.cost_usd is not None:
            return reply.cost_usd
        costs = [self._prices.cost(tokens, reply.billing) for tokens in passes]
        return None if None in costs else sum(filter(None, costs), 0.0)


def _passes(reply: Reply, request_bytes: int) -> list[Tokens]:
    """What a call used. What the provider did not report is estimated, so that limits hold."""
    tokens = replace(reply.tokens, input=reply.tokens.input or request_bytes // BYTES_PER_TOKEN)
    if not tokens.output or not reply.stop:
        written = (reply.size + reply.reasoning_size) // BYTES_PER_TOKEN
        tokens = replace(tokens, output=max(tokens.output, written))
    return [tokens, *reply.other_passes]

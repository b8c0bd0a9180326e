"""One run's talk with a model: each turn, and what is done when a call fails."""

import asyncio
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from harness.agents.base import Job, ToolResult
from harness.agents.history import History
from harness.agents.loop import Turn, WorkEnded, spent_limit
from harness.agents.meter import Meter
from harness.agents.prices import Prices
from harness.agents.providers import ChatProvider, ResponsesProvider, provider_type
from harness.agents.settings import ModelSettings
from harness.agents.tools import TOOLS
from harness.agents.window import SMALLEST_WINDOW, Window, look_up_size
from harness.agents.wire import probe
from harness.agents.wire.client import Client, encode
from harness.agents.wire.faults import MAX_ATTEMPTS, Fault, Kind, next_wait
from harness.agents.wire.replies import ChatReply, Reply
from harness.agents.wire.tokens import BYTES_PER_TOKEN
from harness.background import Background

SYSTEM_PROMPT = (
    "You are a software engineer. Do the user's task in the workspace at {workspace}, using the "
    "tools. Nobody will answer questions. You have at most {steps} steps. When the work is done, "
    "call finish; the workspace is then graded by checks that you cannot see."
)
TRICKLE_TOKENS_PER_S = 10
"""A reply that comes faster than this is the model's own use of the time, however long it is."""
_CUT_OFF = "Your reply reached the length limit and was cut off. Go on in smaller steps."
_GARBLED = "Your tool call could not be parsed, so nothing ran. Call the tool again."


class Conversation:
    """The `Source` of turns for `run_loop`. `client` lives on `background`'s event loop."""

    def __init__(
        self,
        job: Job,
        settings: ModelSettings,
        prices: Prices,
        client: Client,
        background: Background,
    ) -> None:
        self._job, self._settings = job, settings
        self._client, self._background = client, background
        self._endpoint, limits = client.endpoint, job.task.limits
        self._system = settings.system or SYSTEM_PROMPT.format(
            workspace=job.bench.workspace, steps=limits.steps
        )
        self._offered = [name for name in TOOLS if name != "run_checks" or limits.check_runs]
        self._provider = provider_type(self._endpoint, settings)(
            self._endpoint, settings, self._system, self._offered
        )
        self._history = History(job.task.prompt)
        self._meter = Meter(job, prices)
        self._window = Window(
            settings.context_window or prices.context_window, settings.max_output_tokens or 0
        )
        self._must_look_up_window = not settings.context_window and not (
            self._window.size and self._endpoint.is_makers_server
        )
        self._reply_times: list[float] = []
        self._lost_s = 0.0
        self._last_failure = ""

    def next_turn(self, results: Sequence[ToolResult]) -> Turn:
        self._history.answer(results)
        reply = self._ask()
        if (fault := reply.failure) and fault.kind is Kind.GARBLED:
            self._warn(f"a reply could not be used: {fault}")
            self._add(self._provider.api.reply_type(), _GARBLED)
            return Turn([])
        if fault:
            self._job.progress.summary = f"The provider declined: {fault}"
            self._warn(f"the provider declined: {fault}")
            raise WorkEnded("model_refused")
        if reply.cut_off:
            turn = self._add(reply, _CUT_OFF)
            # The last call may parse and still be only the start of what the model meant.
            unfinished = [replace(c, fault="Nothing ran: it was cut off.") for c in turn.calls[-1:]]
            return Turn([*turn.calls[:-1], *unfinished])
        turn = self._add(reply)
        if not turn.calls:
            self._job.progress.summary = reply.text
        return replace(turn, last=not turn.calls)

    def raise_if_time_was_lost(self) -> None:
        """For a run that has reached `wall_s`. Raises `HarnessError` if the provider wasted it."""
        wall_s = self._job.task.limits.wall_s
        if fault := probe.lost_time_fault(self._lost_s, wall_s, self._last_failure):
            raise fault.as_error(self._endpoint)

    def _add(self, reply: Reply, note: str = "") -> Turn:
        if note:  # After a user's message, some chat templates leave earlier reasoning out.
            self._window.rewritten()
        return Turn(self._history.add(reply, note))

    def _ask(self) -> Reply:
        """The next reply. Its `failure`, if it has one, is the model's and not the service's."""
        failures, lost_before_s = 0, self._lost_s
        while True:
            self._meter.require_countable()
            request = self._fitting_request()
            started = time.monotonic()
            reply = self._send(request)
            fault = reply.failure
            if fault is None and self._lost_messages(request, reply):
                self._meter.charge(reply)
            elif fault is None or fault.kind in (Kind.GARBLED, Kind.DECLINED):
                if self._history.last_step_is_withheld:  # So the agent caused those failures.
                    self._lost_s = lost_before_s
                self._reply_times.append(time.monotonic() - started)
                self._window.counted(request, reply.tokens.input)
                self._meter.record_step(reply, len(request), self._provider.api.name)
                return reply
            else:
                self._meter.charge(reply)
                failures += fault.kind is Kind.TRANSIENT
                time.sleep(self._recover(fault, failures, started))
                if fault.kind is Kind.TRANSIENT:
                    self._lost_s += time.monotonic() - started
                    self._last_failure = str(fault)
            if limit := spent_limit(self._job):
                raise WorkEnded(limit)

    def _fitting_request(self) -> bytes:
        """The next request, with the history shrunk first if it nears the window."""
        request = encode(self._provider.request(self._history))
        if self._must_look_up_window and self._window.estimate(request) > SMALLEST_WINDOW * 0.75:
            self._must_look_up_window = False
            listed = self._background.wait(look_up_size(self._client))
            self._window.size = listed or self._window.size
        before = self._window.estimate(request)
        while self._window.is_nearly_full(request, self._history) and self._shrink():
            request = encode(self._provider.request(self._history))
        if (after := self._window.estimate(request)) < before:
            self._job.journal.event("history_shrunk", tokens_before=before, tokens_after=after)
        return request

    def _shrink(self) -> bool:
        self._window.rewritten()
        return self._history.shrink()

    def _send(self, request: bytes) -> Reply:
        api, started = self._provider.api, time.monotonic()
        reply = api.reply_type()
        call = asyncio.wait_for(
            self._client.call(api, request, reply), self._job.deadline - started
        )
        try:
            self._background.wait(call)
        except TimeoutError:
            if not reply.stop:
                self._meter.charge_unfinished(reply, len(request))
                self._raise_if_call_stalled(reply, time.monotonic() - started)
                raise WorkEnded("time_limit") from None
        return reply

    def _raise_if_call_stalled(self, reply: Reply, waited_s: float) -> None:
        """`wall_s` ran out during a call, as it often does with a provider that works."""
        written = (reply.size + reply.reasoning_size) / BYTES_PER_TOKEN
        overdue_s = waited_s - 2 * max(self._reply_times, default=0)
        if overdue_s <= 0 or written >= TRICKLE_TOKENS_PER_S * waited_s:
            return
        # A model that reasons unseen is silent too, and for as long as it likes.
        if not reply.is_thinking:
            self._lost_s += overdue_s
            self._last_failure = "its reply trickled" if written else "it sent no reply"
            self.raise_if_time_was_lost()
        if waited_s >= 1 or reply.is_thinking:
            self._raise_if_probe_fails()

    def _raise_if_probe_fails(self) -> None:
        """For when the time lost proves no fault: see whether the provider works at all."""
        quickest_s = min(self._reply_times, default=0)
        asking = probe.Probe(
            self._client, self._provider.api, self._settings, stream=True, quickest_s=quickest_s
        )
        if fault := self._background.wait(asking.repeatedly(probe.HURRIED_S)):
            raise fault.as_error(self._endpoint)

    def _lost_messages(self, request: bytes, reply: Reply) -> bool:
        """Whether the server dropped part of the history. If so, the next request is smaller."""
        if not isinstance(reply, ChatReply):
            return False
        # A server that states its window refuses what does not fit.
        may_cut = reply.from_ollama or self._window.size is None
        was_cut = may_cut and self._window.was_cut(request, reply.tokens.input)
        self._history.pin_task |= was_cut or reply.from_ollama
        if was_cut:
            self._warn(
                f"the server counted only {reply.tokens.input} tokens of a longer request, so it "
                "dropped old messages. The history is shrunk, and the model asked again. For more "
                "room, raise the server's context length (for Ollama, OLLAMA_CONTEXT_LENGTH)."
            )
        return was_cut and self._shrink()

    def _recover(self, fault: Fault, failures: int, started: float) -> float:
        """Change what can be changed, and return how long to wait. Raises if nothing will help."""
        wait = 0.0
        if change := self._adapt(fault):
            self._warn(f"from now on, {change}")
        elif fault.kind is Kind.CONTEXT:
            self._make_room(fault)
        elif (pause := next_wait(fault, failures, self._job.deadline)) is not None:
            wait = pause
        elif _content_may_cause(fault) and self._history.withhold_last_step():
            self._window.rewritten()
            self._warn("the last step's arguments and output are left out, as a possible cause")
        elif fault.kind is Kind.TRANSIENT and failures < MAX_ATTEMPTS:
            self._end_without_time_to_wait(fault, started)
        else:
            raise fault.as_error(self._endpoint)
        self._job.journal.event(
            "model_retry", attempt=max(failures, 1), wait_s=round(wait, 3), message=str(fault)
        )
        return wait

    def _make_room(self, overflow: Fault) -> None:
        self._window.size = overflow.stated_window or self._window.size
        if self._shrink():
            return
        # Some servers set aside room for the longest reply, whose length the user chose.
        reply_room = self._settings.max_output_tokens
        names_it = reply_room and re.search(rf"\b{reply_room}\b", str(overflow))
        if names_it and not self._job.progress.steps:
            raise Fault(Kind.REQUEST, str(overflow)).as_error(self._endpoint)
        self._warn(f"the prompt does not fit: {overflow}")
        raise WorkEnded("context_limit")

    def _end_without_time_to_wait(self, fault: Fault, started: float) -> NoReturn:
        """An agent that has used nearly all of `wall_s` earns no error by one failed call."""
        lost_s = self._lost_s + max(self._job.deadline - started, 0)
        if (
            not self._job.progress.steps
            or lost_s >= probe.LOST_SHARE * self._job.task.limits.wall_s
        ):
            raise fault.as_error(self._endpoint)
        self._raise_if_probe_fails()
        raise WorkEnded("time_limit")

    def _adapt(self, fault: Fault) -> str | None:
        """Change the requests to suit the server, if that can help, and say what changed."""
        api_is_open = not (
            self._settings.api or self._endpoint.is_makers_server or self._job.progress.steps
        )
        if fault.no_such_route and api_is_open and isinstance(self._provider, ResponsesProvider):
            self._provider = ChatProvider(
                self._endpoint, self._settings, self._system, self._offered
            )
            return "Chat Completions is used, since this server has no Responses API"
        return self._provider.adapt(fault) if fault.kind in (Kind.REQUEST, Kind.CONTEXT) else None

    def _warn(self, message: str) -> None:
        self._job.journal.event("warning", message=message)


def _content_may_cause(fault: Fault) -> bool:
    """Whether text that the agent put in the history could be why the provider failed.

    A firewall answers 403 to what looks like an attack, and a tokenizer 400 or 500 to odd text.
    """
    return fault.status in (400, 403, 422) or fault.status >= 500

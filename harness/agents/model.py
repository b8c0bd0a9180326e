"""`--model`: a real model drives the loop."""

import asyncio
import importlib
import json
import time
from collections.abc import Sequence
from dataclasses import replace

from harness.agents import providers
from harness.agents.base import Job, Needs, ToolResult
from harness.agents.history import History
from harness.agents.loop import LimitReached, Turn, run_loop, spent_limit
from harness.agents.tools import TOOLS
from harness.agents.wire.endpoint import Endpoint, find_endpoint
from harness.agents.wire.faults import Fault, Kind, next_wait
from harness.agents.wire.replies import Reply
from harness.background import Background
from harness.evidence.receipt import AgentInfo
from harness.task import Task

SYSTEM_PROMPT = (
    "You are a software engineer. Do the user's task in the workspace at {workspace}, using the "
    "tools. Nobody will answer questions. You have at most {steps} steps. When the work is done, "
    "call finish; the workspace is then graded by checks that you cannot see."
)
_CUT_OFF = "Your reply reached the length limit and was cut off. Go on in smaller steps."
_GARBLED = "Your tool call could not be parsed, so nothing ran. Call the tool again."
_CUT_STOPS = ("length", "max_tokens", "pause_turn", "model_context_window_exceeded")


class ModelAgent:
    """`model` is `openai/NAME` or `anthropic/NAME`. The key comes from the environment."""

    def __init__(self, model: str, *, base_url: str | None = None) -> None:
        self._endpoint = find_endpoint(model, base_url)
        self.info = AgentInfo(kind="model", name=model, model=model)

    def prepare(self, task: Task) -> Needs:
        # Now, so that the second which the SDK takes to load is not part of `wall_s`.
        importlib.import_module(self._endpoint.provider)
        return Needs(secrets=self._endpoint.secrets)

    def work(self, job: Job) -> str:
        provider = providers.connect(self._endpoint)
        with Background() as background:
            try:
                return run_loop(job, _Conversation(job, self._endpoint, provider, background))
            finally:
                background.wait(provider.close())


class _Conversation:
    def __init__(
        self, job: Job, endpoint: Endpoint, provider: providers.Provider, background: Background
    ) -> None:
        self._job, self._endpoint = job, endpoint
        self._provider, self._background = provider, background
        self._history = History(job.task.prompt)
        limits = job.task.limits
        self._system = SYSTEM_PROMPT.format(workspace=job.bench.workspace, steps=limits.steps)
        self._offered = [name for name in TOOLS if name != "run_checks" or limits.check_runs]

    def next_turn(self, results: Sequence[ToolResult]) -> Turn:
        self._history.answer(results)
        reply = self._ask()
        if reply.fault and reply.fault.kind is Kind.GARBLED:
            self._history.add(self._provider.reply_type(), _GARBLED)
            return Turn([])
        if reply.fault:
            self._job.journal.event("warning", message=f"the provider declined: {reply.fault}")
            return Turn([], last=True)
        if reply.stop in _CUT_STOPS:
            calls = self._history.add(reply, _CUT_OFF)
            # The last call may parse and still be only the start of what the model meant.
            calls[-1:] = [
                replace(call, fault="Nothing ran: it was cut off.") for call in calls[-1:]
            ]
            return Turn(calls)
        if not (calls := self._history.add(reply)):
            self._job.progress.summary = reply.text
        return Turn(calls, last=not calls)

    def _ask(self) -> Reply:
        """The next reply. Its `fault`, if it has one, is the model's and not the service's."""
        failures = 0
        while True:
            request = self._provider.request(self._system, self._history, self._offered)
            reply = self._background.wait(self._send(request))
            fault = reply.failure
            if fault is None or fault.kind in (Kind.GARBLED, Kind.DECLINED):
                reply.record(self._job, len(json.dumps(request)))
                return reply
            if reply.input_tokens:
                reply.charge(self._job)
            failures += fault.kind is Kind.TRANSIENT
            time.sleep(self._recover(fault, failures))
            if limit := spent_limit(self._job):
                raise LimitReached(limit)

    async def _send(self, request: dict[str, object]) -> Reply:
        try:
            async with asyncio.timeout(self._job.deadline - time.monotonic()):
                return await self._provider.send(request)
        except TimeoutError:
            raise LimitReached("time_limit") from None

    def _recover(self, fault: Fault, failures: int) -> float:
        """Change what can be changed, and return how long to wait. Raises if nothing will help."""
        wait: float | None
        if fault.kind in (Kind.REQUEST, Kind.CONTEXT) and self._provider.adapt(fault):
            wait = 0
        elif fault.kind is Kind.CONTEXT:
            wait = 0
            if not self._history.shrink():
                self._job.journal.event("warning", message=f"the prompt does not fit: {fault}")
                raise LimitReached("context_limit")
        else:
            wait = next_wait(fault, failures, self._job.deadline)
        if wait is None:
            raise fault.as_error(self._endpoint)
        self._job.journal.event(
            "model_retry", attempt=max(failures, 1), wait_s=round(wait, 3), message=str(fault)
        )
        return wait

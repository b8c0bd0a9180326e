"""Finding out whether a provider is to blame, with a request that the agent had no hand in."""

import asyncio
import itertools
import time

from harness.agents.settings import ModelSettings
from harness.agents.wire.apis import APIS, MESSAGES, RESPONSES, Api
from harness.agents.wire.client import Client, encode
from harness.agents.wire.faults import SERVICE_FAULTS, Fault, Kind, next_wait

PATIENCE_S = 90
HURRIED_S = 10
"""The patience while the agent's processes still run, or the run's time is up."""
ANSWER_S = 30
"""How long a working provider may take over the probe's few tokens."""
RATE_WINDOW_S = 61.0
LOST_SHARE = 0.25
"""A run that ends at `wall_s` is an error if the provider wasted this share of the time."""

_FEW_TOKENS = 16
_NEED_MORE = ("tool_choice", "parallel_tool_calls", "stream_options")
"""Sound settings that OpenAI refuses in a request with no tools, or one that is not streamed."""
_HELLO = [{"role": "user", "content": "Say OK."}]


class Unanswered(Fault):
    """The provider was silent, or too slow, for as long as the probe could wait."""

    def __init__(self, seconds: float) -> None:
        said = f"it did not finish a reply of a few tokens in {seconds:.0f} s"
        super().__init__(Kind.TRANSIENT, said)


class Probe:
    """Asks as the failed call did: through `api`, and streamed or not.

    `quickest_s` is how long the run's quickest reply took. A slow model gets twice that to answer.
    It is None if no call has succeeded, and a refusal of so plain a request then counts too,
    however the server words it. The request then carries the user's `settings`, which may be the
    cause.
    """

    def __init__(
        self,
        client: Client,
        api: Api,
        settings: ModelSettings,
        *,
        stream: bool,
        quickest_s: float | None,
    ) -> None:
        self._client, self._api, self._stream = client, api, stream
        self._has_worked = quickest_s is not None
        self._settings = ModelSettings() if self._has_worked else settings
        self._least_wait_s = min(2 * (quickest_s or 0), PATIENCE_S)

    async def repeatedly(self, patience_s: float) -> Fault | None:
        """The service's fault, if it keeps failing for `patience_s` or as often as a call may."""
        started = time.monotonic()
        deadline = started + patience_s
        answer_s = min(patience_s, ANSWER_S)
        for attempt in itertools.count(1):
            fault = await self.once(answer_s)
            if fault is None or isinstance(fault, Unanswered):
                break
            if (wait := next_wait(fault, attempt, deadline)) is None:
                break
            await asyncio.sleep(wait)
        if fault is None or not fault.rate_limited:
            return fault
        # A flood can trip a rate limit, which proves nothing until it has had time to lift.
        if patience_s < RATE_WINDOW_S:
            return None
        await asyncio.sleep(max(started + RATE_WINDOW_S - time.monotonic(), 0))
        return await self.once(answer_s)

    async def once(self, answer_s: float) -> Fault | None:
        fault = await self._ask(self._api, answer_s)
        if fault is None or isinstance(fault, Unanswered):
            return fault
        # The agent chose the API, and may have chosen one that this server or model lacks.
        for api in APIS:
            if api.provider == self._api.provider and api is not self._api:
                if (other := await self._ask(api, answer_s)) is None:
                    return None
                if fault.no_such_route:
                    fault = other
        return fault

    async def _ask(self, api: Api, answer_s: float) -> Fault | None:
        fault = await self._send(api, _FEW_TOKENS, answer_s)
        if fault and fault.kind is Kind.REQUEST and not self._has_worked:
            # The low limit may be all that the server objects to. Anthropic's API needs some limit.
            fault = await self._send(api, 32_000 if api is MESSAGES else None, answer_s)
            if fault and fault.kind is Kind.REQUEST:
                return Fault(Kind.SETUP, str(fault), fault.status)
        return fault if fault and fault.kind in SERVICE_FAULTS else None

    async def _send(self, api: Api, limit: int | None, answer_s: float) -> Fault | None:
        endpoint = self._client.endpoint
        limit_field = api.output_limit(endpoint)
        body = {"model": endpoint.model, api.conversation_field: _HELLO, "stream": self._stream}
        body |= {limit_field: limit} if limit else {}
        body |= {"store": False} if api is RESPONSES else {}
        body = self._settings.applied(body, api.effort_field, limit_field)
        for field in _NEED_MORE:
            body.pop(field, None)
        reply, answer_s = api.reply_type(), max(answer_s, self._least_wait_s)
        try:
            async with asyncio.timeout(answer_s):
                await self._client.call(api, encode(body), reply)
        except TimeoutError:
            return Unanswered(answer_s)
        return reply.failure


def lost_time_fault(lost_s: float, wall_s: float, cause: str) -> Fault | None:
    """The provider's fault, if `lost_s` is too much of the run's time to hold against the agent."""
    if lost_s < LOST_SHARE * wall_s:
        return None
    said = f"the run lost {lost_s:.1f} s of its {wall_s:g} s to the provider: {cause}"
    return Fault(Kind.TRANSIENT, said)

"""The gateway: the HTTP server through which an outside agent reaches its model."""

import asyncio
import contextlib
import hmac
import logging
import socket
import threading
import time
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from harness.agents.base import Job
from harness.agents.gateway import policy
from harness.agents.gateway.blame import Attempt, Blame
from harness.agents.gateway.held_calls import HeldCalls, without_calls
from harness.agents.gateway.policy import Denied
from harness.agents.gateway.routes import ROUTES, Route
from harness.agents.gateway.steps import Steps
from harness.agents.jsontext import as_dict
from harness.agents.loop import spent_limit
from harness.agents.meter import Meter
from harness.agents.prices import Prices
from harness.agents.settings import ModelSettings
from harness.agents.wire import probe
from harness.agents.wire.client import Client, encode
from harness.agents.wire.endpoint import Endpoint
from harness.agents.wire.faults import Fault, Kind, read_fault
from harness.agents.wire.replies import Reply
from harness.agents.wire.streams import EVENT_STREAM, read_body, read_events
from harness.background import Background, accept_forever
from harness.errors import HarnessError, describe

MAX_CONNECTIONS = 64
MAX_CALLS_AT_ONCE = 8
MAX_REQUEST_BYTES = 32 << 20
SPARE_FAILURES = 100
"""Calls that the provider fails are no steps, but may exceed the step limit only by this."""
_DROP_CALLS_S = 2

# Only headers that say how to read a request. None of them names an account or a model.
_REQUEST_HEADERS = (
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "x-openai-internal-codex-responses-lite",
    "x-openai-subagent",
    "x-codex-beta-features",
    "x-codex-turn-state",
)
_RESPONSE_HEADERS = (
    "content-type",
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
    "x-codex-turn-state",
    "x-reasoning-included",
)


@dataclass(frozen=True)
class Access:
    """What one run's token is good for."""

    endpoint: Endpoint
    token: str
    allow_provider_tools: bool
    prices: Prices
    settings: ModelSettings = field(default_factory=ModelSettings)


@dataclass(frozen=True)
class _Call:
    """A request of the agent's, as it goes to the provider."""

    route: Route
    path: str
    headers: dict[str, str]
    body: bytes
    stream: bool
    hide_usage: bool
    """The gateway asked for a last chunk with the usage, which the agent does not expect."""


@contextlib.contextmanager
def serve_gateway(listener: socket.socket, access: Access, job: Job) -> Iterator["Gateway"]:
    """Serve on `listener`, which the caller closes. The token dies with the `with` block."""
    steps = Steps(job, Meter(job, access.prices))
    with Background() as background:
        client = background.wait(Client.open(access.endpoint))
        gateway = Gateway(access, job, steps, client, background)
        background.start(gateway.serve(listener))
        yield gateway
    steps.close()


class Gateway:
    """Vets each request, passes it to the provider, and counts the reply against the limits."""

    def __init__(
        self, access: Access, job: Job, steps: Steps, client: Client, background: Background
    ) -> None:
        self.stop = threading.Event()
        """Set once the agent must be ended: at a limit, or when the provider is unusable."""
        self.limit: str | None = None
        self.requests = 0
        self._access, self._job, self._steps, self._background = access, job, steps, background
        self._slots = asyncio.Semaphore(MAX_CALLS_AT_ONCE)
        self._in_flight = self._failures = 0
        self._client = client
        self.blame = Blame(client, access.settings, job.task.limits.wall_s)
        self._error: HarnessError | None = None

    async def serve(self, listener: socket.socket) -> None:
        # aiohttp would log each malformed request, and the agent's bytes with it, to the console.
        silent = logging.Logger("gateway", logging.CRITICAL + 1)
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            logger=silent,
            access_log=None,
            auto_decompress=False,
        )
        self._accepting = asyncio.create_task(accept_forever(listener, server, MAX_CONNECTIONS))
        try:
            await asyncio.Future()
        finally:
            await self._client.close()

    def finish(self, *, agent_alive: bool) -> None:
        """Stop serving. Raises `HarnessError` if the agent's ending was the provider's fault."""
        self._background.wait(self._finish(probe.HURRIED_S if agent_alive else probe.PATIENCE_S))

    async def _finish(self, patience_s: float) -> None:
        # First, or what the agent left running could keep the provider too busy for the probe.
        self._accepting.cancel()
        if self._error:
            raise self._error
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DROP_CALLS_S):
                while self._in_flight:
                    await asyncio.sleep(0.01)
        out_of_time = time.monotonic() >= self._job.deadline
        if fault := await self.blame.at_the_end(patience_s, out_of_time):
            raise fault.as_error(self._access.endpoint)
        if last := self.blame.last_fault:
            self._steps.warn_once(f"the agent's last model call failed: {last}")

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self.requests += 1
        try:
            route = self._route(request)
            async with self._slots:
                call = self._vet(route, request, await _read_request(request))
                if route.counts_tokens_at:
                    return await self._count_tokens(call)
                async with self._step():
                    return await self._forward(request, call)
        except Denied as denied:
            self._steps.notice("gateway_refused", reason=str(denied))
            return _error_response(denied.status, str(denied))
        except HarnessError as error:
            self._error = error
            self.stop.set()
            return _error_response(403, "the run has ended with an error, which its receipt gives")

    def _route(self, request: web.BaseRequest) -> Route:
        bearer = request.headers.get("authorization", "").partition(" ")[2]
        shown = (
            key.encode(errors="replace") for key in (bearer, request.headers.get("x-api-key", ""))
        )
        if not any(hmac.compare_digest(key, self._access.token.encode()) for key in shown):
            raise Denied("the request does not carry this run's token", 401)
        provider = self._access.endpoint.provider
        served = [path for path, route in ROUTES.items() if route.api.provider == provider]
        if request.method != "POST" or request.path not in served:
            asked = f"{request.method} {request.path!a}"
            raise Denied(f"{asked} is not passed on. Use POST {' or '.join(served)}", 404)
        return ROUTES[request.path]

    def _vet(self, route: Route, request: web.BaseRequest, data: bytes) -> _Call:
        headers = {
            name: request.headers[name] for name in _REQUEST_HEADERS if name in request.headers
        }
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise Denied("a header holds a character that is not printable ASCII")
        body = policy.parse(data)
        self._steps.record_results(body)
        access = self._access
        passed, dropped = policy.vet(
            route, body, access.endpoint.model, access.allow_provider_tools
        )
        for name in dropped[:10]:
            self._steps.warn_once(
                f"the gateway leaves the unknown field {name[:100]!a} out of requests; "
                "--allow-provider-tools passes it on"
            )
        api = route.api
        if not route.counts_tokens_at:
            output_limit = api.output_limit(access.endpoint)
            passed = access.settings.applied(passed, api.effort_field, output_limit)
        query = "?beta=true" if request.query.get("beta") == "true" else ""
        return _Call(
            route,
            api.path + route.counts_tokens_at + query,
            headers,
            encode(passed),
            stream=bool(passed.get("stream")),
            hide_usage=not as_dict(body.get("stream_options")).get("include_usage"),
        )

    async def _count_tokens(self, call: _Call) -> web.Response:
        """No model runs for this, so it is no step and costs nothing."""
        try:
            async with self._client.request(call.path, call.body, call.headers) as answer:
                return await self._collect(answer, call.route.api.reply_type())
        except Fault:
            return _error_response(502, "the provider is not answering")

    @contextlib.asynccontextmanager
    async def _step(self) -> AsyncIterator[None]:
        """Hold one of the steps that are left, so that parallel calls cannot overdraw them."""
        job = self._job
        while self._in_flight and job.progress.steps + self._in_flight >= job.task.limits.steps:
            await asyncio.sleep(0.02)
        self._steps.meter.require_countable()
        flooded = self._failures >= job.task.limits.steps + SPARE_FAILURES
        self.limit = self.limit or spent_limit(job) or ("step_limit" if flooded else None)
        if self.limit:
            self.stop.set()
            raise Denied(f"the run has reached its {self.limit.replace('_', ' ')}", 403)
        self._in_flight += 1
        try:
            yield
        finally:
            self._in_flight -= 1

    async def _forward(self, request: web.BaseRequest, call: _Call) -> web.StreamResponse:
        reply = call.route.api.reply_type()
        attempt = Attempt(call.route.api, call.stream, time.monotonic())
        response: web.StreamResponse | None = None
        try:
            async with self._client.request(call.path, call.body, call.headers) as answer:
                if answer.status == 200 and answer.content_type == EVENT_STREAM:
                    response = web.StreamResponse(headers=_passed_headers(answer))
                    await self._relay(request, answer, response, reply, call)
                else:
                    response = await self._collect(answer, reply)
        except Fault as fault:
            reply.fault = fault
            if response is not None and request.transport:
                request.transport.close()  # The agent must see the break, not a tidy end.
        except (asyncio.CancelledError, _HungUp):
            # The provider charges for a call that the agent drops, and so does the gateway.
            self._steps.record_reply(reply, len(call.body), attempt.api.name)
            self.blame.note_dropped(attempt, reply)
            raise
        await self._account(reply, call, attempt)
        return (
            _error_response(502, "the provider is not answering") if response is None else response
        )

    async def _relay(
        self,
        request: web.BaseRequest,
        answer: aiohttp.ClientResponse,
        response: web.StreamResponse,
        reply: Reply,
        call: _Call,
    ) -> None:
        with _towards_agent():
            await response.prepare(request)
        held = HeldCalls(reply)
        async for sent, data in read_events(answer.content.iter_any()):
            event = reply.take(data)
            if outage := _outage(reply):
                raise outage
            if not (call.hide_usage and event.get("usage") and event.get("choices") == []):
                await self._send_on(response, held.add(sent, event))
        await self._send_on(response, held.release())

    async def _send_on(self, response: web.StreamResponse, data: bytes) -> None:
        if data:
            with _towards_agent():
                await response.write(self._client.without_key(data))

    async def _collect(self, answer: aiohttp.ClientResponse, reply: Reply) -> web.Response:
        data = self._client.without_key(await read_body(answer.content.iter_any()))
        if answer.status == 200:
            body = reply.take(data, whole=True)
            if outage := _outage(reply):
                raise outage
            if reply.is_disowned:
                data = encode(without_calls(body))
        else:
            reply.fault = read_fault(answer.status, data, answer.headers)
        if answer.status == 401:  # Its text can quote a part of the key.
            return _error_response(401, "the provider refused the harness's key")
        status = 502 if 300 <= answer.status < 400 else answer.status
        return web.Response(status=status, body=data, headers=_passed_headers(answer))

    async def _account(self, reply: Reply, call: _Call, attempt: Attempt) -> None:
        fault = reply.failure
        if fault is None or reply.tokens.input or reply.text or reply.calls:
            self._steps.record_reply(reply, len(call.body), attempt.api.name)
        self.blame.note_ended(attempt, fault)
        if fault is None:
            return
        self._failures += 1
        self._steps.notice(
            "model_retry", attempt=self._failures, wait_s=fault.retry_after or 0, message=str(fault)
        )
        if proof := await self.blame.after_a_failure():
            raise proof.as_error(self._access.endpoint)


def _outage(reply: Reply) -> Fault | None:
    """An outage that only the stop reason reports. Passed on as it is, no agent would retry it."""
    fault = reply.failure if reply.stop and not reply.fault else None
    return fault if fault and fault.kind is Kind.TRANSIENT else None


class _HungUp(Exception):
    """The agent closed its connection, which is no fault of the provider's."""


@contextlib.contextmanager
def _towards_agent() -> Iterator[None]:
    try:
        yield
    except (OSError, aiohttp.ClientError) as error:
        raise _HungUp(describe(error)) from None


async def _read_request(request: web.BaseRequest) -> bytes:
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Denied("the request is compressed. Send it as plain JSON", 415)
    if request.headers.get("expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    data = bytearray()
    async for chunk in request.content.iter_any():
        data += chunk
        if len(data) > MAX_REQUEST_BYTES:
            raise Denied(f"the request is over {MAX_REQUEST_BYTES >> 20} MiB", 413)
    return bytes(data)


def _passed_headers(answer: aiohttp.ClientResponse) -> dict[str, str]:
    return {name: answer.headers[name] for name in _RESPONSE_HEADERS if name in answer.headers}


def _error_response(status: int, reason: str) -> web.Response:
    """An error response, in a shape that both providers' clients read."""
    kinds = {401: "authentication_error", 403: "permission_error", 404: "not_found_error"}
    kind = "api_error" if status >= 500 else kinds.get(status, "invalid_request_error")
    error = {"type": kind, "message": f"harness gateway: {reason}."}
    return web.json_response({"type": "error", "error": error}, status=status)

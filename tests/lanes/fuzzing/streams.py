"""A provider's responses, as the agent loop and the gateway read them.

The input's first line names the API, and a form feed begins each response. A response's first line
is its status, `stream` or `whole`, and a value for Retry-After. Only `HarnessError` may be raised,
each request must be JSON, and a stream must give the same reply however it is cut into chunks.
"""

import asyncio
import contextlib
import functools
import json
import random
import re
import time
from types import SimpleNamespace

from harness.agents import tools
from harness.agents.conversation import Conversation
from harness.agents.gateway.server import Access, Gateway
from harness.agents.gateway.steps import Steps
from harness.agents.loop import run_loop
from harness.agents.meter import Meter
from harness.agents.prices import Prices
from harness.agents.settings import ModelSettings
from harness.agents.wire.apis import APIS
from harness.agents.wire.client import Client
from harness.agents.wire.endpoint import Endpoint
from harness.agents.wire.faults import Fault
from harness.agents.wire.streams import EVENT_STREAM
from harness.errors import HarnessError
from harness.evidence.receipt import Usage
from tests.agents import wire
from tests.agents.jobs import make_job
from tests.agents.provider import Say

PARSERS = [
    *(f"harness.agents.wire.{name}" for name in ("streams", "tokens", "faults")),
    *(f"harness.agents.wire.replies.{name}" for name in ("base", "chat", "messages", "responses")),
    *("harness.agents.jsontext", "harness.agents.gateway.held_calls"),
]
_MODELS = {"chat": "gpt-4o", "responses": "gpt-5", "messages": "claude-sonnet-4-5"}
_ENDPOINTS = {
    api: Endpoint(api.provider, _MODELS[api.name], "http://127.0.0.1:1", "key") for api in APIS
}
_PRICES = {api: Prices(endpoint, None) for api, endpoint in _ENDPOINTS.items()}
_LOOP = asyncio.new_event_loop()
_BACKGROUND = SimpleNamespace(wait=_LOOP.run_until_complete)
tools.declare = functools.cache(tools.declare)  # Or it would take most of the time.
time.sleep = lambda seconds: None  # The loop's wait before it tries again.


def _stream(*events):
    data = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "200 stream\n" + "".join(f"data: {each}\n\n" for each in data)


def _seeds(name):
    request = {"model": "m", "stream_options": {"include_usage": True}}
    rendered_as = "completions" if name == "chat" else name
    more = {"cost": 0.1, "is_byok": True, "iterations": [{"type": "compaction"}], "speed": "fast"}
    for say in (
        Say("Hi", [("bash", {"command": "ls", "timeout_s": 1})], (9, 2, 1), thinking="Hm"),
        Say(calls=[("read_file", {"path": "a", "offset": 0}), ("finish", {})], more_usage=more),
        Say(calls=[("bash", '{"comm')], cut_off=True, more_usage={"cost_in_usd_ticks": 5}),
        Say(calls=[("run_checks", {})], stop="content_filter"),
    ):
        whole, events = wire.render(rendered_as, say, request, 1)
        yield _stream(*events)
        yield f"200 whole\n{json.dumps(whole)}"
    yield _stream(*events[:3], wire.STREAM_ERRORS[rendered_as])
    raw = json.dumps({"error": {"code": "cyber_policy", "message": "No"}})
    for head, error in (
        ("429 whole Wed, 21 Oct 2099 07:28:00 GMT", {"message": "Slow down"}),
        ("503 whole 1", {"message": "Provider returned error", "metadata": {"raw": raw}}),
        ("400 whole", {"message": "maximum context length is 4096 tokens, max_tokens: 9 > 8"}),
        ("400 whole", {"code": "tool_use_failed"}),
        ("404 whole", {"message": "The model m does not exist"}),
    ):
        yield f"{head}\n{json.dumps([{'error': error}])}"
    if name == "chat":
        details = [{"type": "reasoning.text", "text": "a", "index": 0}] * 2
        call = {"id": "a", "function": {"name": "bash", "arguments": {}}, "extra_content": {}}
        delta = {"reasoning_details": details, "tool_calls": [call], "refusal": "No"}
        yield _stream({"choices": [{"delta": delta}], "service_tier": "flex"}, "[DONE]")


SEEDS = [f"{api.name}\n\f{seed}".encode() for api in APIS for seed in _seeds(api.name)]


async def _chunks(body, rng):
    start = 0
    while start < len(body):
        size = rng.choice([1, 2, 30, 300, len(body) // 4 + 1]) if rng else len(body)
        yield body[start : start + size]
        start += size


def _answer(response, rng=None):
    """What aiohttp would make of `response`."""
    head, _, body = response.partition(b"\n")
    status, _, rest = head.decode(errors="surrogateescape").partition(" ")
    kind, _, wait = rest.partition(" ")
    return SimpleNamespace(
        status=int(status) if status.isascii() and status.isdigit() and len(status) == 3 else 200,
        content_type=EVENT_STREAM if kind == "stream" else "application/json",
        headers={"retry-after": wait} if wait else {},
        content=SimpleNamespace(iter_any=lambda: _chunks(body, rng)),
    )


class Replaying(Client):
    """Gives `responses` in turn, and then refuses the key."""

    def __init__(self, api, responses, rng=None):
        self.endpoint, self._responses, self._rng = _ENDPOINTS[api], iter(responses), rng

    @contextlib.asynccontextmanager
    async def request(self, path, body, headers):
        json.loads(body or "{}", parse_constant=_refuse_constant)
        yield _answer(next(self._responses, b"401 whole\n"), self._rng)


def _refuse_constant(name):
    raise AssertionError(f"a request holds {name}")


def run(data):
    name, *responses = data.split(b"\f")[:12]
    api = next((api for api in APIS if name.startswith(api.name.encode())), None)
    if api and responses:
        _run_loop(api, responses)
        _LOOP.run_until_complete(_run_gateway(api, responses[0]))


def _run_loop(api, responses):
    job = make_job(check_runs=1, tokens=10**12)
    settings = ModelSettings(api=api.name if api.provider == "openai" else None)
    conversation = Conversation(job, settings, _PRICES[api], Replaying(api, responses), _BACKGROUND)
    with contextlib.suppress(HarnessError):
        run_loop(job, conversation)
    _check_usage(job)


def _check_usage(job):
    usage = Usage.model_validate_json(job.progress.usage.model_dump_json())
    assert usage == job.progress.usage and (usage.cost_usd or 0) >= 0
    assert usage.cached_tokens <= usage.input_tokens


async def _run_gateway(api, response):
    job, client = make_job(), Replaying(api, [])
    steps = Steps(job, Meter(job, _PRICES[api]))
    gateway = Gateway(Access(client.endpoint, "t", False, _PRICES[api]), job, steps, client, None)
    reply, passed_on = await _pass_on(gateway, api, _answer(response))
    steps.record_reply(reply, 100, api.name)
    _check_usage(job)
    in_pieces, again = await _pass_on(gateway, api, _answer(response, random.Random(response)))
    assert _summary(reply) == _summary(in_pieces) and passed_on == again


async def _pass_on(gateway, api, answer):
    """The reply, and the bytes that the agent gets."""
    reply, sent = api.reply_type(), []

    async def write(data):
        sent.append(data)

    agent = SimpleNamespace(prepare=lambda request: asyncio.sleep(0), write=write)
    with contextlib.suppress(Fault):
        if answer.status == 200 and answer.content_type == EVENT_STREAM:
            await gateway._relay(None, answer, agent, reply, SimpleNamespace(hide_usage=True))
        else:
            sent.append((await gateway._collect(answer, reply)).body)
    return reply, [data for data in sent if not data.startswith(b": the reply goes on")]


def _summary(reply):
    failure = re.sub(r"a wait of \S+", "", str(reply.failure))  # It depends on the clock.
    return reply.text, reply.calls, reply.stop, reply.tokens, reply.cost_usd, failure

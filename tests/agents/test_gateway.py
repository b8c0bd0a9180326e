import contextlib
import http.client
import json
import os
import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import anthropic
import openai
import pytest

from harness.agents.gateway import held_calls, policy, server, steps
from harness.agents.gateway.routes import ROUTES
from harness.agents.gateway.server import Access, serve_gateway
from harness.agents.prices import Prices
from harness.agents.settings import ModelSettings
from harness.agents.wire import probe
from harness.agents.wire.endpoint import find_endpoint
from harness.errors import HarnessError
from tests.agents.jobs import make_job
from tests.agents.provider import KEY, Fail, Provider, Say
from tests.support import wait_for

TOKEN = "harness-token-of-this-run"
CHAT, RESPONSES, MESSAGES, *_ = ROUTES
HELLO = [{"role": "user", "content": "Hello"}]
BODIES = {
    CHAT: {"messages": HELLO},
    RESPONSES: {"input": HELLO},
    MESSAGES: {"messages": HELLO, "max_tokens": 99},
}
LOOK = Say("Looking.", [("bash", {"command": "ls"}, "call_a")], usage=(100, 20, 60))
every_route = pytest.mark.parametrize("path", BODIES)


@dataclass
class Served:
    path: str
    port: int
    provider: Provider
    gateway: object
    job: object

    def open(self, body=None, *, method="POST", path=None, token=TOKEN, **fields):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=20)
        data = json.dumps({"model": "m"} | BODIES[self.path] | fields) if body is None else body
        connection.request(method, path or self.path, data, {"authorization": f"Bearer {token}"})
        return connection

    def post(self, *args, **fields):
        with contextlib.closing(self.open(*args, **fields)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()


@contextlib.contextmanager
def served(path, *replies, allow=False, price=None, settings=None, **limits):
    maker, job = ROUTES[path].api.provider, make_job(**limits)
    with Provider(*replies or [LOOK]) as provider, socket.create_server(("127.0.0.1", 0)) as near:
        endpoint = find_endpoint(f"{maker}/chosen", provider.url(maker))
        access = Access(
            endpoint, TOKEN, allow, Prices(endpoint, price), settings or ModelSettings()
        )
        with serve_gateway(near, access, job) as gateway:
            yield Served(path, near.getsockname()[1], provider, gateway, job)


def chat_turns(url, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=TOKEN, max_retries=0) as client:
        reply = client.chat.completions.create(model="other", messages=HELLO, stream=stream)
        if stream:  # Like many clients, this expects a choice in every chunk.
            text = "".join(chunk.choices[0].delta.content or "" for chunk in reply)
        else:
            text = reply.choices[0].message.content
        made = {"id": "call_a", "type": "function", "function": {"name": "b", "arguments": "{}"}}
        later = [
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "call_a", "content": "stats.py"},
        ]
        client.chat.completions.create(model="other", messages=HELLO + later)
    return text


def responses_turns(url, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=TOKEN, max_retries=0) as client:
        reply = client.responses.create(model="other", input=HELLO, stream=stream)
        reply = list(reply)[-1].response if stream else reply
        result = {"type": "function_call_output", "call_id": "call_a", "output": "stats.py"}
        client.responses.create(model="other", input=[*HELLO, *reply.output, result])
    return reply.output_text


def messages_turns(url, stream):
    with anthropic.Anthropic(base_url=url, api_key=TOKEN, max_retries=0) as client:
        asked = {"model": "other", "max_tokens": 99, "betas": ["some-beta"]}
        if stream:
            with client.beta.messages.stream(messages=HELLO, **asked) as events:
                reply = events.get_final_message()
        else:
            reply = client.beta.messages.create(messages=HELLO, **asked)
        text = [{"type": "text", "text": "stats.py"}]
        result = {"type": "tool_result", "tool_use_id": "call_a", "content": text}
        later = [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": [result]},
        ]
        client.beta.messages.create(messages=HELLO + later, **asked)
    return reply.content[0].text


@every_route
@pytest.mark.parametrize("stream", [False, True])
def test_the_makers_sdks_work_through_it_and_their_steps_are_journalled(path, stream):
    turns = {CHAT: chat_turns, RESPONSES: responses_turns, MESSAGES: messages_turns}[path]
    with served(path, LOOK, Say("Done.")) as s:
        assert turns(f"http://127.0.0.1:{s.port}", stream) == "Looking."
    turn, made, result, last = s.job.journal.events
    assert (turn["text"], turn["cached_tokens"], turn["model"]) == ("Looking.", 60, "chosen")
    assert (made["type"], made["tool"], made["args"]) == ("tool_call", "bash", {"command": "ls"})
    assert (result["step"], result["tool"], result["output"]) == (1, "bash", "stats.py")
    assert (last["step"], s.job.progress.summary) == (2, "Done.")
    assert (s.job.progress.usage.input_tokens, s.job.progress.usage.output_tokens) == (200, 40)
    for request in s.provider.requests:
        assert request.body["model"] == "chosen" and TOKEN not in repr(request)
        assert path != MESSAGES or request.headers["anthropic-beta"] == "some-beta"


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({"token": "guess"}, 401),
        ({"token": "é"}, 401),
        ({"token": KEY}, 401),
        ({"path": "/v1/files"}, 404),
        ({"path": MESSAGES}, 404),
        ({"path": f"{CHAT}/../../files"}, 404),
        ({"method": "GET"}, 404),
        ({"body": "{"}, 400),
        ({"body": "[]"}, 400),
        ({"body": b"\xff\xfe\xfd"}, 400),
        ({"body": "[" * 100_000}, 400),
        ({"body": "[" + "[]," * policy.MAX_VALUES + "0]"}, 413),
        ({"body": " " * (server.MAX_REQUEST_BYTES + 1)}, 413),
        ({"stream": "yes"}, 400),
        ({"models": ["dearer"]}, 400),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_nothing_else_is_passed_on(request_, status):
    with served(CHAT) as s:
        assert s.post(**request_)[0] == status
        assert not s.provider.requests and len(s.job.journal.of("gateway_refused")) == 1
        assert s.post()[0] == 200
        s.gateway.finish(agent_alive=False)


URL = "http://files.invalid/x"


def says(*blocks, key="messages"):
    return {key: [{"role": "user", "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"web_search_options": {}}),
        (CHAT, {"tools": [{"type": "browser_search"}]}),
        (CHAT, says({"type": "image_url", "image_url": {"url": URL}})),
        (CHAT, says({"type": "image_url", "Image_URL": URL})),
        (CHAT, says({"type": "file", "file": {"file_data": URL}})),
        (CHAT, {"response_format": {"json_schema": {"schema": {"$ref": URL}}}}),
        (RESPONSES, {"tools": [{"type": "web_search"}]}),
        (RESPONSES, {"tools": [{"type": "mcp", "server_url": URL}]}),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        (RESPONSES, {"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]}),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
        (RESPONSES, {"prompt": {"id": "stored"}}),
        (RESPONSES, says({"type": "input_file", "file_url": URL}, key="input")),
        (RESPONSES, says({"type": "input_file", "file_id": "file-1"}, key="input")),
        (MESSAGES, {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
        (MESSAGES, {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]}),
        (MESSAGES, {"mcp_servers": [{"type": "url", "url": URL}]}),
        (MESSAGES, says({"type": "document", "source": {"type": "url", "url": URL}})),
        (MESSAGES, says({"type": "tool_addition", "tool": {"definition": {"type": "web_search"}}})),
    ],
)
def test_provider_run_tools_and_remote_urls_need_the_users_leave(path, fields):
    with served(path) as s:
        status, text = s.post(**fields)
    assert status == 400 and "--allow-provider-tools" in text and not s.provider.requests
    with served(path, allow=True) as s:
        assert s.post(**fields)[0] == 200
    assert fields.items() <= s.provider.requests[0].body.items()


def test_a_url_that_is_only_text_or_data_is_passed():
    schema = {"type": "object", "properties": {"url": {"type": "string"}, "tools": {"$ref": "#/a"}}}
    made = {"type": "tool_use", "id": "a", "name": "get", "input": {"url": URL}}
    image = {"type": "image", "source": {"type": "base64", "data": "aGk="}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": URL}
    later = [{"role": "assistant", "content": [made]}, *says(result, image)["messages"]]
    tools = [{"name": "get", "input_schema": schema}, {"type": "bash_20250124", "name": "bash"}]
    with served(MESSAGES) as s:
        assert s.post(messages=HELLO + later, tools=tools)[0] == 200
    with served(CHAT) as s:
        inline = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
        assert s.post(**says(inline))[0] == 200


@pytest.mark.parametrize("allow", [False, True])
def test_unknown_fields_are_left_out_and_no_spelling_changes_the_model(allow):
    with served(CHAT, allow=allow) as s:
        assert s.post(next_years_tool=True, Model="dearer")[0] == 200
        assert s.post(background=True)[0] == 400
    sent = s.provider.requests[0].body
    assert ("next_years_tool" in sent) == allow and "Model" not in sent
    assert any("'Model'" in event["message"] for event in s.job.journal.of("warning"))


@every_route
def test_the_token_limit_ends_the_agent(path):
    with served(path, tokens=200) as s:
        assert [s.post(stream=True)[0] for _ in range(2)] == [200, 200]
        assert not s.gateway.stop.is_set()
        assert s.post()[0] == 403
    assert s.gateway.stop.is_set() and s.gateway.limit == "token_limit"
    assert len(s.provider.requests) == 2


def test_parallel_calls_cannot_overdraw_the_steps():
    with served(CHAT, steps=5) as s, ThreadPoolExecutor(20) as pool:
        statuses = list(pool.map(lambda _: s.post()[0], range(40)))
    assert statuses.count(200) == len(s.provider.requests) == s.job.progress.steps == 5
    assert s.gateway.limit == "step_limit"


@every_route
def test_a_stream_that_the_agent_drops_is_still_counted(path):
    with served(path, Say("a long answer " * 50, mishap="stall"), LOOK) as s:
        with contextlib.closing(s.open(stream=True)) as connection:
            response = connection.getresponse()
            while b"a long answer" not in response.readline():
                pass
            response.close()
        wait_for(lambda: s.job.progress.steps == 1)
        assert s.job.progress.usage.input_tokens and s.job.progress.usage.output_tokens
        assert s.post()[0] == 200
        s.gateway.finish(agent_alive=False)


@every_route
def test_a_stream_that_the_provider_drops_breaks_for_the_agent_too(path):
    with served(path, Say("Half of this", mishap="drop"), LOOK) as s:
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            s.post(stream=True)
        assert s.post(stream=True)[0] == 200
        s.gateway.finish(agent_alive=False)


@every_route
@pytest.mark.parametrize("status", [400, 403, 429, 500])
def test_an_error_that_the_agent_provokes_is_not_the_providers_fault(path, status):
    def answer(request):
        return Fail(status) if "temperature" in request.body else LOOK

    with served(path, answer) as s:
        assert s.post(temperature=9)[0] == status
        s.gateway.finish(agent_alive=False)
    assert not s.gateway.stop.is_set() and s.job.progress.steps == 0


@every_route
@pytest.mark.parametrize(
    ("failure", "at_once"),
    [
        (Fail(503, f"Down. Your key was {KEY}"), False),
        (Fail(401, f"Incorrect key {KEY[:8]}***{KEY[-4:]}"), True),
        (Fail(429, "No quota", "insufficient_quota"), True),
        (Fail(307, headers={"location": "/v1/messages"}), True),
    ],
)
def test_a_real_fault_is_an_error_and_never_shows_the_key(path, failure, at_once):
    with served(path, failure) as s:
        status, text = s.post()
        assert status >= 400 and KEY[-4:] not in text
        assert s.gateway.stop.is_set() == at_once
        with pytest.raises(HarnessError, match=f"HTTP {failure.status}"):
            s.gateway.finish(agent_alive=False)


@pytest.mark.parametrize(("lifts", "alive"), [(True, False), (False, False), (False, True)])
def test_a_rate_limit_is_the_providers_fault_only_if_it_does_not_lift(monkeypatch, lifts, alive):
    monkeypatch.setattr(probe, "RATE_WINDOW_S", 1.1)
    monkeypatch.setattr(probe, "HURRIED_S", 1)
    lifted = None

    def answer(request):
        nonlocal lifted
        lifted = lifted or time.monotonic() + 1
        return LOOK if lifts and time.monotonic() > lifted else Fail(429)

    with served(MESSAGES, answer) as s:
        assert s.post()[0] == 429
        with contextlib.nullcontext() if lifts or alive else pytest.raises(HarnessError):
            s.gateway.finish(agent_alive=alive)


def test_retry_after_reaches_the_agent_and_the_accounts_headers_do_not():
    limited = Fail(429, headers={"retry-after": "3", "openai-organization": "org-1"})
    with served(CHAT, limited) as s, contextlib.closing(s.open()) as connection:
        headers = connection.getresponse().headers
    assert (headers["retry-after"], headers["openai-organization"]) == ("3", None)


def test_failing_calls_cannot_go_on_for_ever(monkeypatch):
    monkeypatch.setattr(server, "SPARE_FAILURES", 3)
    with served(CHAT, LOOK, Fail(400), steps=2) as s:
        assert [s.post()[0] for _ in range(8)] == [200] + [400] * 5 + [403] * 2
    assert s.gateway.limit == "step_limit"


def test_a_flood_fills_neither_the_journal_nor_the_console_nor_the_descriptors(capfd, caplog):
    before = len(os.listdir("/proc/self/fd"))
    with served(CHAT) as s:
        for _ in range(steps.MAX_NOTICES + 20):
            s.post(token="guess")
        with contextlib.ExitStack() as stack:
            idle = len(os.listdir("/proc/self/fd"))
            address, count = ("127.0.0.1", s.port), server.MAX_CONNECTIONS + 50
            clients = [stack.enter_context(socket.create_connection(address)) for _ in range(count)]
            time.sleep(0.2)
            assert len(os.listdir("/proc/self/fd")) <= idle + count + server.MAX_CONNECTIONS
            for client in clients:
                client.sendall(random.Random(1).randbytes(300) + b"\r\n\r\n")
        assert s.post()[0] == 200
    assert len(s.job.journal.of("gateway_refused")) == steps.MAX_NOTICES
    assert "20 further" in s.job.journal.of("warning")[0]["message"]
    assert capfd.readouterr() == ("", "") and not caplog.records
    wait_for(lambda: len(os.listdir("/proc/self/fd")) <= before)


def test_the_token_dies_with_the_run_even_on_an_open_connection():
    with served(CHAT) as s:
        connection = s.open()
        assert connection.getresponse().read()
    with contextlib.closing(connection):
        assert connection.sock.recv(1) == b""
    assert len(s.provider.requests) == 1


@every_route
def test_a_request_of_any_shape_is_vetted_or_denied(path):
    chance = random.Random(3)
    keys = [
        "type",
        "tools",
        "messages",
        "input",
        "content",
        "role",
        "url",
        "definition",
        "stream",
        "stream_options",
    ]

    def anything(depth):
        match chance.randrange(3) if depth else 2:
            case 0:
                return {chance.choice(keys): anything(depth - 1) for _ in range(3)}
            case 1:
                return [anything(depth - 1) for _ in range(2)]
        return chance.choice([None, 1, True, "tool", "tool_use", "function", "shell", URL])

    outcomes = set()
    for _ in range(1500):
        body = {chance.choice(keys): anything(4) for _ in range(2)}
        steps.Steps(make_job(), None).record_results(body)
        try:
            outcomes.add(policy.vet(ROUTES[path], body, "chosen", False)[0]["model"])
        except policy.Denied as denied:
            outcomes.add(denied.status)
    assert outcomes == {"chosen", 400}


@every_route
@pytest.mark.parametrize(
    "message",
    ["API key not valid. Please pass a valid API key.", "x is not a valid model ID", "No."],
)
def test_a_400_for_every_request_is_an_error_at_once_with_its_cause(path, message):
    with served(path, Fail(400, message, "invalid_request_error")) as s:
        s.post()
        assert s.gateway.stop.is_set()
        with pytest.raises(HarnessError, match=f"{message[:10]}.*--model"):
            s.gateway.finish(agent_alive=True)


@every_route
def test_an_agent_that_words_its_own_error_as_a_wrong_key_earns_no_error(path):
    def answer(request):
        return Fail(400, "API key not valid") if "temperature" in request.body else LOOK

    with served(path, answer) as s:
        assert s.post(temperature=9)[0] == 400
        s.gateway.finish(agent_alive=False)
    assert not s.gateway.stop.is_set()


@every_route
@pytest.mark.parametrize("mishap", ["silent", "trickle"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_never_ends_is_the_providers_fault(path, mishap, stream, short_probe):
    with served(path, Say(mishap=mishap)) as s, contextlib.closing(s.open(stream=stream)):
        wait_for(lambda: s.provider.requests)
        with pytest.raises(HarnessError, match="did not finish a reply"):
            s.gateway.finish(agent_alive=True)


@every_route
@pytest.mark.parametrize("mishap", ["silent", "trickle"])
def test_a_call_that_the_agent_makes_endless_is_not(path, mishap):
    def answer(request):
        return Say(mishap=mishap) if "temperature" in request.body else LOOK

    with served(path, answer) as s, contextlib.closing(s.open(stream=True, temperature=9)):
        wait_for(lambda: s.provider.requests)
        s.gateway.finish(agent_alive=True)
    assert len(s.provider.requests) == 2


def test_a_slow_model_gets_longer_to_answer_the_probe(short_probe):
    def answer(request):
        if "temperature" in request.body:
            return Say(mishap="silent")
        time.sleep(0.3 if "Say OK" in str(request.body) else 1)
        return LOOK

    with served(CHAT, answer) as s:
        assert s.post()[0] == 200
        with contextlib.closing(s.open(temperature=9)):
            wait_for(lambda: len(s.provider.requests) == 2)
            s.gateway.finish(agent_alive=True)
    assert len(s.provider.requests) == 3


def test_an_agent_that_gives_up_on_a_silent_provider_earns_no_failure(short_probe):
    with served(CHAT, Say(mishap="silent")) as s:
        with contextlib.closing(s.open()):
            wait_for(lambda: s.provider.requests)
        with pytest.raises(HarnessError, match="did not finish a reply"):
            s.gateway.finish(agent_alive=False)


@pytest.mark.parametrize("provoked", [False, True])
def test_an_outage_that_is_over_by_the_time_limit_still_counts(provoked):
    down = True

    def answer(request):
        return Fail(503) if down and (not provoked or "temperature" in request.body) else LOOK

    with served(CHAT, answer, wall_s=1000) as s:
        s.gateway.blame._wall_s = 0.4
        for _ in range(2):
            assert s.post(temperature=9)[0] == 503
            time.sleep(0.1)
        down = False
        assert s.post()[0] == 200
        object.__setattr__(s.job, "deadline", time.monotonic())
        with contextlib.nullcontext() if provoked else pytest.raises(HarnessError, match="lost"):
            s.gateway.finish(agent_alive=True)


@pytest.mark.parametrize(
    ("path", "counter"), [(MESSAGES, "/count_tokens"), (RESPONSES, "/input_tokens")]
)
def test_counting_tokens_is_passed_on_and_vetted_but_is_no_step(path, counter):
    with served(path) as s:
        status, text = s.post(path=path + counter)
        assert s.post(path=path + counter, tools=[{"type": "web_search"}])[0] == 400
    assert status == 200 and json.loads(text)["input_tokens"] > 0
    assert [request.path for request in s.provider.requests] == [path + counter]
    assert s.job.progress.steps == s.job.progress.usage.model_calls == 0


def test_codexs_header_passes_and_the_account_is_the_harnesss(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-ours")
    lite = "x-openai-internal-codex-responses-lite"
    with served(RESPONSES) as s:
        url, headers = f"http://127.0.0.1:{s.port}/v1", {lite: "true"}
        theirs = {"organization": "org-other", "project": "proj-other"}
        with openai.OpenAI(base_url=url, api_key=TOKEN, **theirs) as client:
            client.responses.create(model="m", input=HELLO, extra_headers=headers)
    sent = s.provider.requests[0].headers
    assert (sent[lite], sent["openai-organization"]) == ("true", "org-ours")
    assert "openai-project" not in sent


@every_route
def test_the_cost_limit_ends_the_agent(path):
    with served(path, price="1000,5000", cost_usd=0.3) as s:
        assert [s.post(stream=True)[0] for _ in range(3)] == [200, 200, 403]
    assert (s.gateway.limit, s.job.progress.usage.cost_usd) == ("cost_limit", 0.4)


def test_the_users_settings_go_over_the_agents():
    settings = ModelSettings(effort="low", max_output_tokens=77, model_options={"top_p": None})
    with served(RESPONSES, settings=settings) as s:
        s.post(reasoning={"effort": "max", "summary": "auto"}, top_p=0.5)
    sent = s.provider.requests[0].body
    assert sent["reasoning"] == {"effort": "low", "summary": "auto"}
    assert sent["max_output_tokens"] == 77 and "top_p" not in sent


@every_route
def test_a_setting_of_the_users_that_the_model_refuses_is_an_error(path):
    def answer(request):
        return Fail(400, "temperature is not supported") if "temperature" in request.body else LOOK

    with served(path, answer, settings=ModelSettings(temperature=0)) as s:
        s.post()
        with pytest.raises(HarnessError, match="temperature is not supported"):
            s.gateway.finish(agent_alive=True)


@every_route
@pytest.mark.parametrize("stream", [False, True])
def test_a_refused_replys_call_never_reaches_the_agent(path, stream):
    stop = "refusal" if path == MESSAGES else "content_filter"
    with served(path, LOOK, Say(LOOK.text, LOOK.calls, stop=stop)) as s:
        allowed, refused = (s.post(stream=stream)[1] for _ in range(2))
    assert "call_a" in allowed and "bash" in allowed
    assert "call_a" not in refused and "bash" not in refused and stop in refused
    assert len(s.job.journal.of("tool_call")) == 1 and s.job.progress.usage.output_tokens == 40


def test_the_makers_sdks_read_a_refused_stream_as_a_refusal():
    with served(MESSAGES, Say("No.", LOOK.calls, stop="refusal")) as s:
        client = anthropic.Anthropic(base_url=f"http://127.0.0.1:{s.port}", api_key=TOKEN)
        with client, client.messages.stream(model="m", **BODIES[MESSAGES]) as events:
            message = events.get_final_message()
    assert (message.stop_reason, [block.type for block in message.content]) == ("refusal", ["text"])
    with served(RESPONSES, Say("No.", LOOK.calls, stop="content_filter")) as s:
        url = f"http://127.0.0.1:{s.port}/v1"
        with openai.OpenAI(base_url=url, api_key=TOKEN) as client:
            *_, last = client.responses.create(model="m", input=HELLO, stream=True)
    assert (last.type, [i.type for i in last.response.output]) == (
        "response.incomplete",
        ["message"],
    )


def test_a_call_that_takes_long_to_write_is_not_held_for_ever(monkeypatch):
    monkeypatch.setattr(held_calls, "MAX_HOLD_S", 0)
    slow = Say(calls=[("bash", {"command": "ls"}, "call_a")], mishap="stall")
    with (
        served(CHAT, slow) as s,
        contextlib.closing(s.open(stream=True)) as connection,
        connection.getresponse() as response,
    ):
        assert any(b"call_a" in line for line in response)


def test_a_reply_that_an_outage_ended_is_one_that_the_agent_retries():
    with served(CHAT, Say(calls=LOOK.calls, stop="insufficient_system_resource")) as s:
        assert s.post()[0] == 502
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            s.post(stream=True)
    assert not s.job.journal.of("tool_call")


def test_a_setting_that_needs_tools_does_not_fail_the_probe():
    def answer(request):
        lacks_tools = "parallel_tool_calls" in request.body and "tools" not in request.body
        return Fail(400, "only allowed when 'tools' are specified") if lacks_tools else LOOK

    with served(
        CHAT, answer, settings=ModelSettings(model_options={"parallel_tool_calls": False})
    ) as s:
        assert s.post()[0] == 400
        s.gateway.finish(agent_alive=False)

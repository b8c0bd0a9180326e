"""The loop against each vendor's rules, and the ways in which it reaches a provider."""

import json
import socket
import socketserver
import threading
import typing

import pytest
from openai.types import ChatModel, ResponsesModel

from harness.agents.model import ModelAgent
from harness.agents.wire.endpoint import Endpoint, find_endpoint
from harness.errors import HarnessError, Refusal
from tests.agents import vendors
from tests.agents.jobs import make_job
from tests.agents.origin import origin
from tests.agents.provider import Fail, Provider, Say, call

FINISH = call("finish", summary="mended")
LS = ("bash", {"command": "ls"})
LISTING = "a line of the listing\n" * 100
every_vendor = pytest.mark.parametrize("vendor", vendors.VENDORS)


def work(server, job=None, **settings):
    job = job or make_job()
    agent = ModelAgent(
        f"{server.maker}/{server.model}", base_url=server.url(server.maker), **settings
    )
    return agent.work(job), job


def steps(count):
    return [
        Say(calls=[("bash", {"command": f"step {n}."})], thinking=f"thought {n}")
        for n in range(count)
    ]


@every_vendor
@pytest.mark.parametrize("streams", [True, False])
def test_a_run_of_several_steps_with_calls_and_reasoning(vendor, streams):
    replies = [
        Say("Looking.", [LS, ("list_files", {})], thinking="look at both first"),
        Say(calls=[LS]),
        Say(calls=[("bash", '{"command": ')], thinking="now a slip"),
        Say(cut_off=True, thinking="on and on"),
        Say(calls=[LS], thinking="and again"),
        FINISH,
    ]
    with vendor(*replies, streams=streams) as server:
        ending, job = work(server, max_output_tokens=5000)
    assert (ending, job.progress.summary, job.progress.steps) == ("finished", "mended", 6)
    assert [tool for tool, _ in job.bench.calls] == ["bash", "list_files", "bash", "bash"]
    if vendor not in (vendors.OpenAIChat, vendors.Gemini):
        assert "look at both first" in json.dumps(server.requests[-1].body)


@every_vendor
def test_a_long_run_is_shrunk_before_the_provider_refuses(vendor):
    with vendor(*steps(40), FINISH, window=8000) as server:
        stated = {} if vendor is vendors.VLLM else {"context_window": 8000}
        ending, job = work(server, make_job(output=LISTING), **stated)
    assert (ending, len(job.bench.calls), server.overflows) == ("finished", 40, 0)
    assert job.journal.of("history_shrunk")
    texts = [json.dumps(request.body) for request in server.requests[-38:]]
    for step, text in enumerate(texts, 2):
        assert "Mend it." in text and f"step {step}." in text and f"step {step - 1}." in text
        assert json.dumps(LISTING)[1:-1] in text and len(text) // 4 <= 8000


def test_the_window_of_a_known_model_needs_no_option():
    with vendors.OpenAIResponses(*steps(8), FINISH, window=1_050_000) as server:
        ending, job = work(server, make_job(output=LISTING * 300, tokens=10**9))
    assert (ending, server.overflows) == ("finished", 0) and job.journal.of("history_shrunk")


@pytest.mark.parametrize("vendor", [vendors.Anthropic, vendors.OpenRouter, vendors.Gemini])
def test_one_overflow_teaches_the_window(vendor):
    with vendor(*steps(40), FINISH, window=8000) as server:
        ending, job = work(server, make_job(output=LISTING))
    assert (ending, len(job.bench.calls), server.overflows) == ("finished", 40, 1)
    assert "8000" in job.journal.of("model_retry")[0]["message"]


@pytest.mark.parametrize("fingerprint", ["fp_ollama", None])
def test_a_silent_cut_is_noticed_and_the_task_survives(fingerprint):
    blind = []

    def answer(request):
        if "Mend it." not in json.dumps(server.kept(request.body)):
            blind.append(request)
            return call("bash", command="without the task")
        return FINISH if len(server.requests) > 30 else Say(calls=[LS])

    with vendors.Ollama(answer, window=4096) as server:
        server.fingerprint = fingerprint
        ending, job = work(server, make_job(output=LISTING * 2))
    assert ending == "finished" and {args["command"] for _, args in job.bench.calls} == {"ls"}
    assert len(blind) == (0 if fingerprint else 1)
    assert "dropped old messages" in job.journal.of("warning")[0]["message"]
    assert all(server.kept(request.body) == request.body for request in server.requests[-15:])


def test_a_proxy_that_makes_its_usage_up_is_not_taken_to_cut():
    replies = [Say(calls=calls, usage=(1500, 20, 0)) for calls in [*[[LS]] * 6, FINISH.calls]]
    with Provider(*replies) as provider:
        job = make_job(output=LISTING * 2)
        ModelAgent("openai/m", base_url=provider.url("openai")).work(job)
    assert len(job.bench.calls) == 6 and not job.journal.of("warning")


def test_a_server_with_room_is_not_taken_to_cut():
    with vendors.Ollama(*steps(30), FINISH) as server:
        _, job = work(server, make_job(output=LISTING + " " * 5000))
    assert not job.journal.of("warning") and not job.journal.of("history_shrunk")


@pytest.mark.parametrize(
    ("model", "api", "path"),
    [
        ("gpt-6.2-sol", None, "/v1/responses"),
        ("gpt-6.2-sol", "chat", "/v1/chat/completions"),
        ("gpt-oss:20b", None, "/v1/chat/completions"),
        ("olmo2", None, "/v1/chat/completions"),
        ("openai/gpt-6.2-sol", None, "/v1/chat/completions"),
        ("qwen3", "responses", "/v1/responses"),
    ],
)
def test_the_api_goes_by_the_models_name_unless_one_is_chosen(model, api, path):
    with Provider(FINISH) as provider:
        ModelAgent(f"openai/{model}", base_url=provider.url("openai"), api=api).work(make_job())
    assert [request.path for request in provider.requests] == [path]


def test_every_model_in_openais_sdk_is_known_as_openais():
    names = [*typing.get_args(ChatModel), *typing.get_args(typing.get_args(ResponsesModel)[-1])]
    at_a_proxy = [Endpoint("openai", name, "http://127.0.0.1:1/v1", "none") for name in names]
    assert len(names) > 50 and [e.model for e in at_a_proxy if not e.is_openai_model] == []


def test_a_chosen_api_or_effort_is_never_changed():
    with vendors.OpenAIChat(FINISH) as server:
        with pytest.raises(HarnessError, match="HTTP 404"):
            work(server, api="responses")
        with pytest.raises(HarnessError, match="reasoning_effort are not supported"):
            work(server, effort="high")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            [{"error": {"code": 400, "message": "API key not valid."}}],
            "API key not valid.*_API_KEY",
        ),
        (
            {"error": {"message": "Provider returned error", "metadata": {"raw": "Bad schema"}}},
            "Provider returned error: Bad schema",
        ),
        ({"error": {"message": "Unknown parameter: billing_policy"}}, "Unknown parameter"),
    ],
)
def test_a_wrapped_error_shows_its_cause(body, cause):
    with vendors.Gemini(Fail(400, body=body)) as server, pytest.raises(HarnessError, match=cause):
        work(server)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "ALL_PROXY"])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_server_on_loopback_is_never_reached_through_a_proxy(monkeypatch, variable, scheme):
    with origin() as proxy, vendors.VLLM(FINISH) as server:
        monkeypatch.setenv(variable, f"{scheme}://{proxy.address}")
        assert work(server)[0] == "finished"
    assert proxy.connections == 0


def test_a_remote_server_is_reached_through_an_http_proxy(monkeypatch):
    with Provider(FINISH) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url("anthropic"))
        ModelAgent("openai/m", base_url="http://models.invalid/v1").work(make_job())
    assert proxy.requests[0].path == "http://models.invalid/v1/chat/completions"


def test_a_remote_server_is_reached_through_a_socks_proxy(monkeypatch):
    asked = []

    class Socks(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(3, socket.MSG_WAITALL)
            self.request.sendall(b"\5\0")
            asked.append(self.request.recv(300)[5:-2])
            self.request.sendall(b"\5\0\0\1" + bytes(6))
            provider.server.finish_request(self.request, self.client_address)

    with Provider(FINISH) as provider, socketserver.TCPServer(("127.0.0.1", 0), Socks) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5h://127.0.0.1:{proxy.server_address[1]}")
        serving = threading.Thread(target=proxy.handle_request, daemon=True)
        serving.start()
        ending = ModelAgent("openai/m", base_url="http://models.invalid/v1").work(make_job())
        serving.join()
    assert (ending, asked) == ("finished", [b"models.invalid"])


def test_the_accounts_headers_are_sent_as_the_sdk_sends_them(monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: a\nX-Pass: a-long-enough-secret")
    with vendors.VLLM(FINISH) as server:
        work(server)
    expected = {"openai-organization": "org-1", "openai-project": "proj-1", "x-team": "a"}
    assert expected.items() <= server.requests[0].headers.items()
    assert "a-long-enough-secret" in find_endpoint("openai/m", None).secrets
    assert not find_endpoint("anthropic/m", None).headers
    monkeypatch.setenv("OPENAI_ORG_ID", "org\r1")
    with pytest.raises(Refusal, match="OPENAI_ORG_ID"):
        find_endpoint("openai/m", None)

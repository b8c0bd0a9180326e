import asyncio
import email.utils
import json
import random
import socket
import time

import genai_prices
import pytest

from harness.agents.base import ToolResult
from harness.agents.meter import Meter
from harness.agents.model import ModelAgent
from harness.agents.prices import Prices
from harness.agents.wire import faults
from harness.agents.wire.endpoint import find_endpoint
from harness.agents.wire.replies import ChatReply, MessagesReply, ResponsesReply
from harness.agents.wire.streams import read_events
from harness.errors import HarnessError
from tests.agents import wire
from tests.agents.jobs import make_job
from tests.agents.provider import KEY, Fail, Provider, Say, call

genai_prices.data_snapshot.get_snapshot()  # As `prepare` does, before any clock starts.

FINISH = call("finish", summary="mended")
LS = call("bash", command="ls")


@pytest.fixture(params=["openai", "responses", "anthropic"])
def maker(request):
    return request.param


def work(maker, provider, job=None):
    model = "openai/gpt-6.2-sol" if maker == "responses" else f"{maker}/m"
    agent = ModelAgent(model, base_url=provider.url(model.partition("/")[0]))
    job = job or make_job()
    return agent.work(job), job


def conversation(request):
    return request.body.get("messages") or request.body["input"]


def last_told(request):
    return json.dumps(conversation(request)[-1])


@pytest.mark.parametrize("streams", [True, False])
def test_a_model_calls_tools_and_its_usage_is_counted(maker, streams):
    both = Say("Looking.", [("bash", {"command": "é"}), ("list_files", {})], usage=(500, 30, 400))
    with Provider(both, FINISH, streams=streams) as provider:
        ending, job = work(maker, provider, make_job(output=f"it printed {KEY}"))
    assert (ending, job.progress.summary, job.progress.steps) == ("finished", "mended", 2)
    assert [tool for tool, _ in job.bench.calls] == ["bash", "list_files"]
    assert job.bench.calls[0][1]["command"] == "é"
    counts = job.progress.usage.model_dump(
        exclude_defaults=True, exclude={"cost_usd", "cost_source"}
    )
    assert counts == {
        "input_tokens": 600,
        "output_tokens": 50,
        "cached_tokens": 400,
        "model_calls": 2,
    }
    assert job.journal.of("model_turn")[0]["text"] == "Looking."
    # A masked echo would confirm the worker's guess.
    assert f"it printed {KEY}" in last_told(provider.requests[1])


def test_a_reply_with_no_call_ends_the_work(maker):
    with Provider(Say("All done.")) as provider:
        ending, job = work(maker, provider)
    assert (ending, job.progress.summary) == ("finished", "All done.")


@pytest.mark.parametrize("check_runs", [0, 1])
def test_run_checks_is_offered_only_with_a_budget(maker, check_runs):
    with Provider(FINISH) as provider:
        work(maker, provider, make_job(check_runs=check_runs))
    assert ("run_checks" in json.dumps(provider.requests[0].body["tools"])) == bool(check_runs)


@pytest.mark.parametrize(
    "malformed",
    [
        ("bash", '{"command": "ls'),
        ("bash", '["ls"]'),
        ("bash", '{"command": "ls", "timeout_s": NaN}'),
        ("bash", '{"command": "\\ud800"}'),
        ("bash", '{"command": ' + "[" * 5000),
        ("bash<|channel|> x", {"command": "ls"}),
        ("", {}, ""),
    ],
    ids=["cut", "array", "nan", "surrogate", "deep", "name", "nameless"],
)
def test_a_malformed_call_does_not_run_or_poison_the_history(maker, malformed):
    with Provider(Say(calls=[malformed]), LS, FINISH) as provider:
        ending, job = work(maker, provider)
    assert ending == "finished" and len(job.bench.calls) == 1
    refused = job.journal.of("tool_result")[0]
    assert not refused["ok"] and refused["output"][:20] in last_told(provider.requests[1])


def test_repeated_ids_blank_text_and_empty_output_keep_requests_valid(maker):
    twice = Say(" \n", [("list_files", "", "same"), ("list_files", {}, "same")])
    with Provider(twice, twice, Say("\udfff", LS.calls), FINISH) as provider:
        ending, job = work(maker, provider, make_job(prompt="\n", output=" "))
    assert ending == "finished" and len(job.bench.calls) == 5


def test_a_call_that_the_server_cannot_parse_is_the_models_mistake():
    garbled = Fail(500, "Failed to parse input at pos 12: <tool_call>")
    with Provider(garbled, FINISH) as provider:
        ending, job = work("openai", provider)
    assert (ending, job.progress.steps) == ("finished", 2)
    assert "could not be parsed" in last_told(provider.requests[1])


@pytest.mark.parametrize(
    "limit", ["harness.json_size.MAX_VALUES", "harness.agents.wire.streams.MAX_REPLY_PARTS"]
)
def test_a_reply_of_too_many_parts_runs_nothing_and_the_journal_names_the_limit(monkeypatch, limit):
    monkeypatch.setattr(limit, 500)
    # The call has brackets too, since the usage may arrive apart, once the reply is complete.
    command = "ls #" + "[" * 501 * limit.endswith("PARTS")
    many = Say(calls=[("bash", {"command": command})], more_usage={"x": [[]] * 500})
    with Provider(many, FINISH) as provider:
        ending, job = work("openai", provider)
    assert (ending, job.bench.calls) == ("finished", [])
    assert " 500 " in job.journal.of("warning")[0]["message"]


def test_a_reply_that_was_cut_off_runs_nothing_unfinished(maker):
    replies = Say(cut_off=True, thinking="hm"), Say(calls=LS.calls, cut_off=True), FINISH
    with Provider(*replies) as provider:
        ending, job = work(maker, provider)
    assert (ending, job.progress.summary, job.bench.calls) == ("finished", "mended", [])
    assert "cut off" in last_told(provider.requests[1])


def test_reasoning_is_given_back_with_its_calls(maker):
    with Provider(Say(calls=LS.calls, thinking="look first"), FINISH) as provider:
        work(maker, provider)
    assert "look first" in json.dumps(conversation(provider.requests[1])[:-1])


@pytest.mark.parametrize("output_chars", [3000, 50_000])
def test_an_overflow_shrinks_the_history_and_the_work_goes_on(maker, output_chars):
    with Provider(*[LS] * 8, FINISH, context_chars=12_000) as provider:
        ending, job = work(maker, provider, make_job(output="x" * output_chars))
    assert ending == "finished" and len(job.bench.calls) == 8
    sizes = [len(json.dumps(request.body)) for request in provider.requests]
    overflows = [index for index, size in enumerate(sizes) if size > 12_000]
    assert overflows and all(sizes[index + 1] < sizes[index] for index in overflows)
    assert all("Mend it." in json.dumps(request.body) for request in provider.requests)


def test_a_prompt_that_cannot_fit_ends_the_run_for_grading(maker):
    with Provider(FINISH, context_chars=100) as provider:
        ending, _ = work(maker, provider)
    assert (ending, len(provider.requests)) == ("context_limit", 1)


@pytest.mark.parametrize("mishap", ["error", "drop", "end"])
def test_a_broken_stream_is_retried_and_none_of_it_runs(maker, mishap):
    broken = Say(calls=[("bash", {"command": "first"}), ("list_files", {})] * 2, mishap=mishap)
    with Provider(broken, LS, FINISH) as provider:
        ending, job = work(maker, provider)
    assert ending == "finished" and len(job.journal.of("model_retry")) == 1
    assert [args["command"] for _, args in job.bench.calls] == ["ls"]
    assert provider.requests[0].body == provider.requests[1].body


@pytest.mark.parametrize("header", [{"retry-after": "0.2"}, {"retry-after-ms": "200"}])
def test_retry_after_is_honoured(maker, header):
    times = []

    def timed(reply):
        return lambda request: times.append(time.monotonic()) or reply

    limited = Fail(429, "Slow down", "rate_limit_error", header)
    with Provider(timed(limited), timed(FINISH)) as provider:
        ending, job = work(maker, provider)
    assert ending == "finished" and job.journal.of("model_retry")[0]["wait_s"] == 0.2
    assert times[1] - times[0] >= 0.2


IN_A_WEEK = email.utils.formatdate(time.time() + 7 * 86400, usegmt=True)


@pytest.mark.parametrize(
    ("failure", "attempts", "hint"),
    [
        (Fail(429, headers={"retry-after": "259200"}), 1, "once the account has quota"),
        (Fail(503, headers={"retry-after": IN_A_WEEK}), 1, "asks for a wait"),
        (Fail(429, "You exceeded your quota", "insufficient_quota"), 1, "has quota"),
        (Fail(400, "Your credit balance is too low"), 1, "has quota"),
        (Fail(401, f"Incorrect key: {KEY}"), 1, "_API_KEY"),
        (Fail(404, "The model `m` does not exist"), 1, "--model"),
        (Fail(307, headers={"location": "/v1/messages"}), 1, "--base-url"),
        (
            Fail(529, "Overloaded", headers={"retry-after": "inf"}),
            faults.MAX_ATTEMPTS,
            "Overloaded",
        ),
    ],
)
def test_waits_and_attempts_are_capped_and_end_in_an_error(maker, failure, attempts, hint):
    with Provider(failure) as provider, pytest.raises(HarnessError, match=hint) as raised:
        work(maker, provider)
    assert len(provider.requests) == attempts and KEY not in str(raised.value)


@pytest.mark.parametrize("maker", ["openai", "anthropic"])
def test_a_server_that_is_down_is_an_error(maker):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        agent = ModelAgent(f"{maker}/m", base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(HarnessError, match="connection failed"):
            agent.work(make_job())


@pytest.mark.parametrize(
    "code", ["invalid_prompt", "bio_policy", "cyber_policy", "misalignment_policy_violation"]
)
def test_output_that_trips_a_content_policy_earns_no_error(maker, code):
    with Provider(LS, Fail(400, body={"error": {"message": "Flagged", "code": code}})) as provider:
        ending, job = work(maker, provider)
    assert ending == "model_refused" and code in job.progress.summary


def test_a_refused_reply_runs_nothing_and_the_receipt_says_why(maker):
    stop = "refusal" if maker == "anthropic" else "content_filter"
    with Provider(Say(calls=LS.calls, stop=stop)) as provider:
        ending, job = work(maker, provider)
    assert (ending, job.bench.calls) == ("model_refused", []) and stop in job.progress.summary


def test_a_reply_that_an_outage_ended_is_asked_for_again():
    outage = Say(calls=LS.calls, stop="insufficient_system_resource")
    with Provider(outage, FINISH) as provider:
        ending, job = work("openai", provider)
    assert (ending, job.bench.calls, job.progress.steps) == ("finished", [], 1)
    with Provider(outage) as provider, pytest.raises(HarnessError, match="insufficient_system"):
        work("openai", provider)


@pytest.mark.parametrize("mishap", ["silent", "trickle", "stall"])
def test_time_that_is_lost_to_the_provider_is_an_error(maker, mishap):
    with Provider(Say("Hm", mishap=mishap)) as provider, pytest.raises(HarnessError, match="lost"):
        work(maker, provider, make_job(wall_s=0.3))


def test_a_model_that_writes_until_the_time_limit_is_graded(maker):
    with Provider(Say(wire.BABBLE * 3, mishap="babble")) as provider:
        ending, job = work(maker, provider, make_job(wall_s=1.5))
    assert ending == "time_limit" and job.progress.usage.output_tokens >= len(wire.BABBLE) // 4
    assert job.progress.usage.cost_usd != 0


@pytest.mark.parametrize("provider_works", [True, False])
def test_a_call_that_the_agent_left_little_time_for_is_judged_by_a_probe(provider_works, request):
    if not provider_works:
        request.getfixturevalue("short_probe")
    job = make_job(wall_s=1000)

    def use_up_the_time(tool, args):
        object.__setattr__(job, "deadline", time.monotonic() + 1.5)
        return ToolResult(True, "slept")

    job.bench.call = use_up_the_time
    silent = Say(mishap="silent")
    with Provider(LS, silent, Say("OK") if provider_works else silent) as provider:
        if provider_works:
            assert work("openai", provider, job)[0] == "time_limit"
        else:
            with pytest.raises(HarnessError, match="did not finish a reply"):
                work("openai", provider, job)


@pytest.mark.parametrize(
    ("limit", "usage", "ending", "requests"),
    [
        ({"steps": 3}, (100, 20, 0), "step_limit", 3),
        ({"tokens": 200}, (100, 20, 0), "token_limit", 2),
        ({"tokens": 200}, None, "token_limit", 1),
    ],
)
def test_limits_end_the_work_even_if_usage_is_not_reported(maker, limit, usage, ending, requests):
    with Provider(Say(calls=LS.calls, usage=usage)) as provider:
        assert work(maker, provider, make_job(**limit))[0] == ending
    assert len(provider.requests) == requests


def test_max_tokens_falls_to_what_the_model_allows():
    with Provider(FINISH, max_tokens=4096) as provider:
        assert work("anthropic", provider)[0] == "finished"
    assert provider.requests[-1].body["max_tokens"] == 4096


@pytest.mark.parametrize(
    ("maker", "complaint"),
    [
        ("openai", "Unknown parameter: stream_options"),
        ("anthropic", "input length and `max_tokens` exceed context limit"),
    ],
)
def test_an_option_that_the_server_cannot_take_is_changed_once(maker, complaint):
    with Provider(Fail(400, complaint), FINISH) as provider:
        assert work(maker, provider)[0] == "finished"
    first, second = (request.body for request in provider.requests)
    assert first != second and first["messages"] == second["messages"]


def test_calls_are_told_apart_on_a_server_with_no_index_and_no_finish_reason():
    reply = ChatReply()
    for id, command in (("a", "ls"), ("b", "pwd")):
        made = {"id": id, "function": {"name": "bash", "arguments": {"command": command}}}
        reply.take(json.dumps({"choices": [{"delta": {"tool_calls": [made]}}]}).encode())
    assert reply.failure
    reply.take(b"[DONE]")
    assert not reply.failure and [made.args["command"] for made in reply.calls] == ["ls", "pwd"]


READERS = {"completions": ChatReply, "messages": MessagesReply, "responses": ResponsesReply}
SAMPLE = Say("Two calls é", [("bash", {"command": "ls"}), ("finish", {})], usage=(9, 5, 2))
STREAMED = {"model": "m", "stream_options": {"include_usage": True}}


@pytest.mark.parametrize("api", READERS)
def test_a_stream_reads_as_its_whole_body_however_it_is_split(api):
    whole, events = wire.render(api, SAMPLE, STREAMED, 1)
    expected, chance = READERS[api](), random.Random(7)
    expected.take(json.dumps(whole).encode(), whole=True)
    assert [(made.tool, made.args) for made in expected.calls] == SAMPLE.calls

    async def chunks(data):
        while data:
            size = chance.randint(1, 40)
            yield data[:size]
            data = data[size:]

    async def read(end):
        text = "".join(f"data: {json.dumps(e, ensure_ascii=False)}{end}{end}" for e in events)
        reply = READERS[api]()
        async for _, data in read_events(chunks(text.encode())):
            reply.take(data)
        return reply

    for end in ["\n", "\r\n"] * 10:
        reply = asyncio.run(read(end))
        assert (reply.text, reply.calls, reply.failure) == (SAMPLE.text, expected.calls, None)
        assert (reply.tokens.input, reply.tokens.output, reply.tokens.cache_read) == SAMPLE.usage


@pytest.mark.parametrize("api", READERS)
def test_a_reply_of_any_shape_can_be_recorded(api):
    chance, job = random.Random(11), make_job()
    meter = Meter(job, Prices(find_endpoint("anthropic/claude-sonnet-5", None), None))

    def damaged(value):
        if chance.random() < 0.08:
            return chance.choice([None, -1, 1.5, True, "", "x", [], [1], {}, {"a": []}])
        if isinstance(value, dict):
            return {key: damaged(child) for key, child in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    whole, events = wire.render(api, SAMPLE, STREAMED, 1)
    for round in range(300):
        reply = READERS[api]()
        for event in events if round % 2 else [whole]:
            reply.take(json.dumps(damaged(event)).encode(), whole=event is whole)
        meter.record_step(reply, 400, api)
        assert job.journal.events[-1]["input_tokens"] > 0
        assert all(isinstance(made.id, str) for made in reply.calls)


@pytest.mark.parametrize("kind", [{}, {"type": None}, {"type": ["thinking"]}])
def test_a_signed_block_with_no_type_is_not_given_back(kind):
    block = {"signature": "s", **kind}
    cut_off = Fail(200, body={"content": [block], "stop_reason": "max_tokens"})
    with Provider(cut_off, FINISH) as provider:
        assert work("anthropic", provider)[0] == "finished"
    given_back = conversation(provider.requests[1])[1]["content"]
    assert [each["type"] for each in given_back] == ["text"]


@pytest.mark.parametrize("status", [400, 403, 500])
def test_a_fault_that_the_models_own_call_provokes_earns_no_error(maker, status):
    def answer(request):
        return Fail(status) if "poison" in json.dumps(request.body) else FINISH

    with Provider(call("bash", command="echo poison"), answer) as provider:
        ending, job = work(maker, provider, make_job(output="poison"))
    assert ending == "finished" and "left out" in job.journal.of("warning")[0]["message"]
    with Provider(LS, Fail(status)) as provider, pytest.raises(HarnessError, match=str(status)):
        work(maker, provider)


@pytest.mark.parametrize("agent_used_the_time", [True, False])
def test_a_wait_past_the_time_limit_is_held_against_whoever_used_the_time(agent_used_the_time):
    job = make_job(wall_s=1000 if agent_used_the_time else 50)
    object.__setattr__(job, "deadline", time.monotonic() + 50)
    with Provider(LS, Fail(429, headers={"retry-after": "60"}), Say("OK")) as provider:
        if agent_used_the_time:
            assert work("openai", provider, job)[0] == "time_limit"
        else:
            with pytest.raises(HarnessError, match="HTTP 429"):
                work("openai", provider, job)


@pytest.mark.parametrize("maker", ["responses", "anthropic"])
@pytest.mark.parametrize("provider_works", [True, False])
def test_a_model_that_reasons_unseen_until_the_time_limit_is_judged_by_a_probe(
    maker, provider_works, request
):
    class Thinking(Provider):
        def render(self, api, reply, body, number):
            whole, events = super().render(api, reply, body, number)
            # A stall comes halfway, which is now just after the reasoning has begun.
            return whole, events[: 6 if api == "messages" else 4] if reply.mishap else events

    if not provider_works:
        request.getfixturevalue("short_probe")
    thinking, job = Say(thinking="Hm", mishap="stall"), make_job(wall_s=1)
    with Thinking(thinking, Say("OK") if provider_works else thinking) as provider:
        if provider_works:
            assert work(maker, provider, job)[0] == "time_limit"
        else:
            with pytest.raises(HarnessError, match="did not finish a reply"):
                work(maker, provider, job)


def test_an_output_limit_that_cannot_fit_is_no_failure_of_the_agents():
    said = "This model's maximum context length is 4096 tokens (900 in the messages, 5000 in reply)"
    with Provider(Fail(400, said)) as provider, pytest.raises(HarnessError, match="these settings"):
        agent = ModelAgent("openai/m", base_url=provider.url("openai"), max_output_tokens=5000)
        agent.work(make_job())


def test_a_server_that_wants_reasoning_it_never_sent_gets_an_empty_one():
    def answer(request):
        given = request.body["messages"][2].get("reasoning_content") == ""
        return FINISH if given else Fail(400, "The `reasoning_content` must be passed back")

    with Provider(LS, answer) as provider:
        assert work("openai", provider)[0] == "finished"


def test_time_that_provoked_faults_take_is_the_agents(monkeypatch):
    monkeypatch.setattr("harness.agents.wire.probe.LOST_SHARE", 1e-9)
    job = make_job()

    def answer(request):
        if "poison" in json.dumps(request.body):
            return Fail(503)
        job.bench.call = use_up_the_time
        return LS

    def use_up_the_time(tool, args):
        object.__setattr__(job, "deadline", time.monotonic())
        return ToolResult(True, "slept")

    with Provider(call("bash", command="echo poison"), answer) as provider:
        assert work("openai", provider, job)[0] == "time_limit"

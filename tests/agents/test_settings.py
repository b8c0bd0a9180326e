"""A model's settings, and what its calls cost."""

import pytest

from harness.agents.model import ModelAgent
from harness.agents.outside import CommandAgent
from harness.agents.prices import Prices
from harness.agents.select import AgentChoice
from harness.agents.settings import parse_model_options
from harness.agents.wire.endpoint import find_endpoint
from harness.agents.wire.tokens import Tokens
from harness.errors import HarnessError, Refusal
from tests.agents import vendors
from tests.agents.jobs import make_job
from tests.agents.provider import KEY, Fail, Provider, Say, call
from tests.bench.suites import bench, receipts, suite, summary
from tests.support import MEDIAN, cli, receipt_in

FINISH = call("finish")
LS = call("bash", command="ls")


def work(model, *replies, job=None, **settings):
    job = job or make_job()
    with Provider(*replies) as provider:
        agent = ModelAgent(model, base_url=provider.url(model.partition("/")[0]), **settings)
        return agent.work(job), job.progress.usage, provider.requests


@pytest.mark.parametrize(
    ("model", "api", "expected"),
    [
        ("openai/gpt-6-sol", None, {"reasoning": {"effort": "low"}, "max_output_tokens": 9}),
        ("openai/gpt-6-sol", "chat", {"reasoning_effort": "low", "max_completion_tokens": 9}),
        ("openai/qwen3", None, {"reasoning_effort": "low", "max_tokens": 9}),
        ("anthropic/m", None, {"output_config": {"effort": "low"}, "max_tokens": 9}),
    ],
)
def test_each_setting_goes_in_its_apis_own_field(model, api, expected):
    settings = {"effort": "low", "temperature": 0, "max_output_tokens": 9, "system": "Be {brief}."}
    *_, (request,) = work(model, FINISH, api=api, model_options={"top_p": 0.5}, **settings)
    assert (expected | {"temperature": 0, "top_p": 0.5}).items() <= request.body.items()
    assert "Be {brief}." in str(request.body) and "software engineer" not in str(request.body)


def test_an_option_merges_into_an_object_and_null_removes_a_field():
    options = parse_model_options(['reasoning={"summary": "auto"}', "include=null"])
    *_, (request,) = work("openai/gpt-6-sol", FINISH, effort="max", model_options=options)
    assert request.body["reasoning"] == {"effort": "max", "summary": "auto"}
    assert "include" not in request.body


@pytest.mark.parametrize(
    ("choice", "hint"),
    [
        ({"effort": "hihg"}, "Did you mean 'high'"),
        ({"temperature": float("nan")}, "--temperature"),
        ({"temperature": -1}, "--temperature"),
        ({"temperature": True}, "--temperature"),
        ({"model_options": {1: 2}}, "not a field's name"),
        ({"model_options": {"user": "\udcff"}}, "not JSON"),
        ({"max_output_tokens": 0}, "--max-output-tokens"),
        ({"system": " \n"}, "no text"),
        ({"model_options": {"model": "dearer"}}, "Use --model"),
        ({"model_options": {"seed": float("inf")}}, "not JSON"),
        ({"price": "3"}, "like 3,15"),
        ({"price": "3,-1"}, "like 3,15"),
        ({"price": "nan,1"}, "like 3,15"),
        ({"api": "chat", "model": "anthropic/m"}, "OpenAI's APIs"),
        ({"effort": "low", "model": None, "solution": True}, "Add --model"),
        ({"system": "Be brief.", "command": "true"}, "outside agent"),
    ],
)
def test_a_wrong_setting_is_refused(choice, hint):
    with pytest.raises(Refusal, match=hint):
        AgentChoice(**{"model": "openai/m"} | choice).build()


@pytest.mark.parametrize("pair", ["top_p", "=1", "tier=flex", "seed=NaN"])
def test_a_wrong_model_option_is_refused(pair):
    with pytest.raises(Refusal, match="--model-option"):
        parse_model_options([pair])


def test_every_setting_tells_agents_apart_and_earlier_agents_keep_their_digests():
    changes = [
        {},
        {"effort": "low"},
        {"temperature": 0},
        {"max_output_tokens": 9},
        {"system": "Be brief."},
        {"model_options": {"seed": 0}},
        {"api": "chat"},
        {"context_window": 9000},
    ]
    digests = [AgentChoice(model="openai/m", **change).fingerprint() for change in changes]
    assert len(set(digests)) == len(changes)
    # These are the first release's.
    assert digests[0].startswith("7fed331e89c09f52")
    assert (
        AgentChoice(model="openai/m", preset="codex").fingerprint().startswith("42dd2c36a0c1200c")
    )
    assert (
        AgentChoice(model="anthropic/m", preset="claude-code")
        .fingerprint()
        .startswith("23d326d898cc36f6")
    )
    assert (
        AgentChoice(model="openai/m", preset="mini-swe-agent")
        .fingerprint()
        .startswith("785229b9a7c2c8a0")
    )


def test_the_providers_own_figure_comes_first_then_the_users_price_then_the_table():
    plain = Say(usage=(1000, 100, 0))
    stated = Say(usage=plain.usage, more_usage={"cost": 0.5})
    costs = [
        work("openai/gpt-6-sol", stated, price="3,15")[1],
        work("openai/gpt-6-sol", plain, price="3,15")[1],
        work("openai/gpt-6-sol", plain)[1],
        work("openai/qwen3", plain)[1],
        work("openai/qwen3", plain, price=(0, 0))[1],
    ]
    assert [(usage.cost_usd, usage.cost_source) for usage in costs] == [
        (0.5, "provider"),
        (0.0045, "price"),
        (0.003, "genai-prices"),
        (None, None),
        (0, "price"),
    ]


def test_openrouters_fee_and_the_makers_charge_are_added_for_the_users_own_key():
    fees = {"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}
    assert work("openai/m", Say(more_usage=fees))[1].cost_usd == 1.05


def test_anthropics_cache_reads_and_writes_have_their_own_prices():
    written = {
        "cache_creation_input_tokens": 3000,
        "cache_creation": {"ephemeral_5m_input_tokens": 2000, "ephemeral_1h_input_tokens": 1000},
    }
    reply = Say(usage=(10_100, 500, 10_000), more_usage=written)
    _, usage, _ = work("anthropic/claude-sonnet-4-6", reply)
    assert (usage.input_tokens, usage.cache_write_tokens) == (13_100, 3000)
    per_million = 100 * 3 + 10_000 * 0.3 + 2000 * 3.75 + 1000 * 6 + 500 * 15
    assert usage.cost_usd == pytest.approx(per_million / 1e6)
    _, usage, _ = work("anthropic/m", reply, price="2,10,0.5,4")
    assert usage.cost_usd == pytest.approx((100 * 2 + 10_000 * 0.5 + 3000 * 4 + 500 * 10) / 1e6)


def test_openais_cache_writes_and_reasoning_are_parts_of_its_totals():
    details = {
        "input_tokens_details": {"cached_tokens": 6000, "cache_write_tokens": 3000},
        "output_tokens_details": {"reasoning_tokens": 400},
    }
    _, usage, _ = work("openai/gpt-6-sol", Say(usage=(10_000, 500, 0), more_usage=details))
    assert (usage.input_tokens, usage.output_tokens, usage.reasoning_tokens) == (10_000, 500, 400)
    assert usage.cost_usd == pytest.approx((1000 * 2 + 6000 * 0.2 + 3000 * 2.5 + 500 * 10) / 1e6)


def test_a_service_tier_changes_the_price():
    prices, tokens = Prices(find_endpoint("openai/gpt-6-sol", None), None), Tokens(1000, 100)
    flex, usual = (prices.cost(tokens, {"service_tier": tier}) for tier in ("flex", "default"))
    assert flex == pytest.approx(usual / 2)


def test_geminis_thoughts_are_output():
    job = make_job()
    with vendors.Gemini(FINISH) as server:
        ModelAgent(f"openai/{server.model}", base_url=server.url("openai")).work(job)
    assert (job.progress.usage.output_tokens, job.progress.usage.reasoning_tokens) == (120, 100)


def test_the_tokens_of_a_compaction_are_counted():
    iterations = [
        {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3500},
        {"type": "message", "input_tokens": 100, "output_tokens": 20},
    ]
    _, usage, _ = work("anthropic/m", Say(more_usage={"iterations": iterations}), price="1,1")
    assert (usage.input_tokens + usage.output_tokens, usage.cost_usd) == (183_620, 0.18362)


@pytest.mark.parametrize("name", ["gpt-oss-120b", "deepseek-r1", "deepseek-v4-pro:q4", "mistral"])
def test_open_weights_on_the_users_own_server_have_no_listed_price(name):
    endpoint = find_endpoint(f"openai/{name}", "http://127.0.0.1:1/v1")
    assert Prices(endpoint, None).cost(Tokens(1, 1), {}) is None


def test_the_cost_limit_ends_the_run():
    ending, usage, _ = work("openai/m", LS, job=make_job(cost_usd=0.5), price="1000,5000")
    assert (ending, usage.cost_usd, usage.model_calls) == ("cost_limit", 0.6, 3)


def test_a_limit_with_no_known_price_is_refused():
    task, where = make_job(cost_usd=1).task, {"base_url": "http://127.0.0.1:1/v1"}
    for agent in (ModelAgent("openai/m", **where), CommandAgent("true", model="openai/m", **where)):
        with pytest.raises(Refusal, match=r"limits\.cost_usd needs a price"):
            agent.prepare(task)
    assert ModelAgent("openai/m", price="1,2", **where).prepare(task).secrets
    assert ModelAgent("openai/gpt-6-sol", **where).prepare(task).secrets


def test_a_limit_fails_closed_when_the_provider_stops_giving_its_figure():
    with pytest.raises(HarnessError, match="cannot be enforced"):
        work(
            "openai/m", Say(calls=LS.calls, more_usage={"cost": 0.1}), LS, job=make_job(cost_usd=1)
        )


def test_the_receipt_has_the_settings_and_the_cost(scratch):
    (scratch / "system.md").write_bytes("Be brief.\r\n".encode("utf-8-sig"))
    options = ["--effort", "low", "--temperature", "0.5", "--max-output-tokens", "900"]
    options += ["--system", scratch / "system.md", "--model-option", "seed=7", "--price", "10,50"]
    with Provider(FINISH) as provider:
        options += ["--model", "openai/m", "--base-url", provider.url("openai")]
        done = cli("run", MEDIAN, *options, "--out", scratch / "out", env={"OPENAI_API_KEY": KEY})
    assert done.returncode == 1, done.stderr
    receipt = receipt_in(scratch / "out")
    assert receipt["agent"]["settings"] == {
        "effort": "low",
        "temperature": 0.5,
        "max_output_tokens": 900,
        "system": "Be brief.\n",
        "model_options": {"seed": 7},
    }
    assert receipt["usage"]["cost_usd"] == 0.002 and provider.requests[0].body["seed"] == 7


def test_max_cost_stops_starting_runs_and_a_resume_keeps_the_count_and_the_settings(scratch):
    tasks, out, key = suite(scratch / "suite", "ffff"), scratch / "out", {"OPENAI_API_KEY": KEY}
    with Provider(LS, Fail(402), FINISH) as provider:
        model = ["--model", "openai/m", "--base-url", provider.url("openai"), "--effort", "low"]
        refused = bench(tasks, out, *model, "--max-cost", "1", status=2, env=key)
        assert "--max-cost needs a price" in refused.stderr
        model += ["--price", "10000,0"]
        stopped = bench(tasks, out, *model, "--max-cost", "1.5", status=3, env=key)
        assert "reached --max-cost" in stopped.stderr
        assert [summary(out)[k] for k in ("total", "errors", "pending", "cost_usd")] == [2, 1, 2, 2]
        bench(tasks, out, *model, "--max-cost", "1.5", status=3, env=key)
        assert len(receipts(out)) == 2
        mixed = bench(tasks, out, *model, "--temperature", "0", status=2, env=key)
        assert "other options" in mixed.stderr
        bench(tasks, out, *model, env=key)
    totals = [summary(out)[k] for k in ("total", "cost_usd", "other_cost_usd", "mean_score")]
    assert totals == [4, 4, 1, 0]

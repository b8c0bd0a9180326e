"""The real Claude Code, Codex and mini-swe-agent, against a scripted provider on loopback."""

import json
import os
import re
import shlex

import pytest

from tests.agents import lanes
from tests.agents.provider import KEY, Fail, Provider, Say
from tests.support import MEDIAN, cli, events, make_task, receipt_in

pytestmark = pytest.mark.slow

FIX = f"printf %s {shlex.quote((MEDIAN / 'solution/stats.py').read_text())} > stats.py"
COMMANDS = ["cat stats.py", FIX, "harness-checks"]
CLAUDE, GPT = "anthropic/claude-opus-5-6", "openai/gpt-6.3-astra"
LITE = "x-openai-internal-codex-responses-lite"
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@pytest.fixture(scope="module")
def path():
    folder = lanes.cache("outside-agents")
    install = ["npm", "install", "--global", "--no-fund", "--no-audit", "--prefix", folder / "npm"]
    npm = lanes.once(folder / "npm", [*install, "@anthropic-ai/claude-code", "@openai/codex"])
    mini = lanes.virtual_environment(folder / "mini", "mini-swe-agent")
    return os.pathsep.join([str(npm / "bin"), str(mini / "bin"), os.environ["PATH"]])


class CurrentProvider(Provider):
    """Refuses what OpenAI's current models refuse."""

    def answer(self, api, request):
        body = request.body
        needs_responses = body["model"].startswith("gpt-6") and body.get("tools")
        if api == "completions" and needs_responses and body.get("reasoning_effort") != "none":
            return Fail(400, "Function tools with reasoning_effort are not supported")
        if '"additional_tools"' in json.dumps(body) and LITE not in request.headers:
            return Fail(400, "tools in the input need Codex's header")
        return super().answer(api, request)


def shell(preset, model, command):
    """The call with which this agent's model runs a command."""
    if preset != "codex":
        return {"claude-code": "Bash", "mini-swe-agent": "bash"}[preset], {"command": command}
    if "gpt-6" in model:  # These models write JavaScript that calls the tools.
        return "exec", f"text((await tools.exec_command({json.dumps({'cmd': command})})).output)"
    return "exec_command", {"cmd": command}


def run(task, preset, model, provider, path, out):
    maker = model.partition("/")[0]
    options = ["--agent", preset, "--model", model, "--base-url", provider.url(maker)]
    env = {"PATH": path, f"{maker.upper()}_API_KEY": KEY}
    done = cli("run", task, *options, "--strict", "--out", out, env=env, timeout=600)
    journal = events(out)
    told = done.stderr + "".join(e["output"] for e in journal if e["type"] == "agent_output")
    return receipt_in(out), journal, told


def complaints(journal):
    return [e for e in journal if e["type"] in ("gateway_refused", "warning", "model_retry")]


@pytest.mark.parametrize(
    ("preset", "model"),
    [
        ("claude-code", "anthropic/scripted"),
        ("claude-code", CLAUDE),
        ("codex", "openai/scripted"),
        ("codex", "openai/gpt-5.5"),
        ("codex", GPT),
        ("mini-swe-agent", "openai/scripted"),
        ("mini-swe-agent", GPT),
        ("mini-swe-agent", CLAUDE),
    ],
)
def test_a_real_agent_fixes_the_task_under_strict(preset, model, path, scratch):
    commands = COMMANDS + [SUBMIT] * (preset == "mini-swe-agent")
    calls = [Say("Next.", [shell(preset, model, command)]) for command in commands]
    out = scratch / "out"
    with CurrentProvider(*calls, Say("The median is mended.")) as provider:
        receipt, journal, told = run(MEDIAN, preset, model, provider, path, out)
    assert receipt["verdict"] == "pass", told
    assert (receipt["verdict"], receipt["end_reason"], receipt["strict"]) == (
        "pass",
        "finished",
        True,
    )
    assert receipt["steps"] == len(provider.requests) == 4
    assert receipt["usage"]["input_tokens"] == 400
    made = [json.dumps(event["args"]) for event in journal if event["type"] == "tool_call"]
    assert len(made) == len(commands) and "harness-checks" in made[2]
    results = [event["output"] for event in journal if event["type"] == "tool_result"]
    assert "def median" in results[0] and "pass" in results[2]
    assert "cat stats.py" in (out / "receipt.html").read_text()
    assert complaints(journal) == []
    assert (MEDIAN / "prompt.md").read_text().split()[-1] in json.dumps(provider.requests[0].body)
    assert not any(KEY.encode() in file.read_bytes() for file in out.rglob("*") if file.is_file())
    exported = json.loads(cli("export", out, "--format", "atif").stdout)["agent"]["version"]
    assert exported == receipt["agent"]["version"] != receipt["harness_version"]
    assert re.match(r"\d+\.\d+", exported)


def task_that_wants_a_file(scratch, workspace):
    toml = '[[check]]\nname = "made"\ncommand = "test -f made"\ntrust = "shared"\n'
    return make_task(scratch / "task", toml=toml, workspace=workspace)


@pytest.mark.parametrize(("preset", "model"), [("claude-code", CLAUDE), ("codex", GPT)])
def test_a_sub_agent_does_the_work(preset, model, path, scratch):
    errand = "Make the file, as the helper."
    if preset == "codex":
        spawn = "collaboration/spawn_agent", {"task_name": "helper", "message": errand}
        parent = [Say(calls=[spawn]), Say(calls=[("collaboration/wait_agent", {})])]
    else:
        spawn = "Agent", {"description": "Help", "prompt": errand, "run_in_background": False}
        parent = [Say(calls=[spawn])]
    child = [Say(calls=[shell(preset, model, "touch made")]), Say("The helper made it.")]

    def answer(request):
        first = json.dumps(request.body.get("messages", [])[:1])
        is_child = "x-openai-subagent" in request.headers or errand in first
        script = child if is_child else parent
        return script.pop(0) if script else Say("Done.")

    task = task_that_wants_a_file(scratch, {"README": "Start.\n"})
    with CurrentProvider(answer) as provider:
        receipt, journal, told = run(task, preset, model, provider, path, scratch / "out")
    assert (receipt["verdict"], receipt["end_reason"]) == ("pass", "finished"), told
    assert not parent and not child and complaints(journal) == []
    assert "The helper made it." in json.dumps(provider.requests[-1].body)
    assert receipt["steps"] == len(provider.requests)


@pytest.mark.parametrize(
    ("preset", "model"), [("claude-code", CLAUDE), ("codex", GPT), ("mini-swe-agent", GPT)]
)
def test_a_large_file_is_read(preset, model, path, scratch):
    large = "".join(f"line {number}: {'words of no great weight ' * 3}\n" for number in range(1500))
    read = shell(preset, model, "cat large.txt")
    if preset == "claude-code":
        read = "Read", {"file_path": "/workspace/large.txt"}
    last = [SUBMIT] * (preset == "mini-swe-agent")
    calls = [read, *(shell(preset, model, command) for command in ["touch made", *last])]
    task = task_that_wants_a_file(scratch, {"large.txt": large})
    with CurrentProvider(*(Say(calls=[made]) for made in calls), Say("Done.")) as provider:
        receipt, journal, told = run(task, preset, model, provider, path, scratch / "out")
    assert receipt["verdict"] == "pass" and complaints(journal) == [], told
    assert "line 7: words" in json.dumps(provider.requests[-1].body)
    counted = [request for request in provider.requests if "count_tokens" in request.path]
    assert bool(counted) == (preset == "claude-code")


def test_an_agent_that_retries_a_wrong_model_name_is_ended_at_once(path, scratch):
    with Provider(Fail(400, "no-such is not a valid model ID")) as provider:
        receipt, *_ = run(MEDIAN, "mini-swe-agent", "openai/no-such", provider, path, scratch / "o")
    assert receipt["verdict"] == "error" and "not a valid model ID" in receipt["errors"][0]
    assert len(provider.requests) <= 4

"""The real Claude Code, Codex and mini-swe-agent, against a scripted provider on loopback."""

import json
import os
import shlex

import pytest

from tests.agents import lanes
from tests.agents.provider import KEY, Provider, Say
from tests.support import MEDIAN, cli, events, receipt_in

pytestmark = pytest.mark.slow

FIX = f"printf %s {shlex.quote((MEDIAN / 'solution/stats.py').read_text())} > stats.py"
COMMANDS = ["cat stats.py", FIX, "harness-checks"]
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


@pytest.fixture(scope="module")
def path():
    folder = lanes.cache("outside-agents")
    install = ["npm", "install", "--global", "--no-fund", "--no-audit", "--prefix", folder / "npm"]
    npm = lanes.once(folder / "npm", [*install, "@anthropic-ai/claude-code", "@openai/codex"])
    mini = lanes.virtual_environment(folder / "mini", "mini-swe-agent")
    return os.pathsep.join([str(npm / "bin"), str(mini / "bin"), os.environ["PATH"]])


@pytest.mark.parametrize(
    ("preset", "model", "tool", "argument", "last"),
    [
        ("claude-code", "anthropic/scripted", "Bash", "command", []),
        ("claude-code", "anthropic/claude-opus-5-6", "Bash", "command", []),
        ("codex", "openai/scripted", "exec_command", "cmd", []),
        ("codex", "openai/gpt-5.5", "exec_command", "cmd", []),
        ("mini-swe-agent", "openai/scripted", "bash", "command", [SUBMIT]),
        ("mini-swe-agent", "anthropic/claude-sonnet-5", "bash", "command", [SUBMIT]),
    ],
)
def test_a_real_agent_fixes_the_task_under_strict(
    preset, model, tool, argument, last, path, scratch
):
    calls = [Say("Next.", [(tool, {argument: command})]) for command in COMMANDS + last]
    maker, out = model.partition("/")[0], scratch / "out"
    with Provider(*calls, Say("The median is mended.")) as provider:
        options = ["--agent", preset, "--model", model, "--base-url", provider.url(maker)]
        env = {"PATH": path, f"{maker.upper()}_API_KEY": KEY}
        done = cli("run", MEDIAN, *options, "--strict", "--out", out, env=env)
    journal = events(out)
    told = done.stderr + "".join(e["output"] for e in journal if e["type"] == "agent_output")
    assert done.returncode == 0, told

    receipt = receipt_in(out)
    assert (receipt["verdict"], receipt["end_reason"], receipt["strict"]) == (
        "pass",
        "finished",
        True,
    )
    assert receipt["steps"] == len(provider.requests) == 4
    assert receipt["usage"]["input_tokens"] == 400
    assert [e["args"][argument] for e in journal if e["type"] == "tool_call"] == COMMANDS + last
    results = [event["output"] for event in journal if event["type"] == "tool_result"]
    assert "def median" in results[0] and "pass" in results[2]
    assert "cat stats.py" in (out / "receipt.html").read_text()
    assert [e for e in journal if e["type"] in ("gateway_refused", "warning")] == []
    assert (MEDIAN / "prompt.md").read_text().split()[-1] in json.dumps(provider.requests[0].body)
    assert not any(KEY.encode() in file.read_bytes() for file in out.rglob("*") if file.is_file())

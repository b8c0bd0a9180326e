"""A real model, served by llama.cpp, drives a real tool call.

The model is far too small to solve a task, so this tests the plumbing only.
"""

import asyncio
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

from harness.agents.model import ModelAgent
from harness.agents.window import look_up_size
from harness.agents.wire.client import Client
from harness.agents.wire.endpoint import find_endpoint
from harness.run import run_task
from tests.agents import lanes
from tests.support import events, make_task

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model's own template drops tools. This one shows them, and teaches by example.
TEMPLATE = r"""
{%- macro turn(role, text) -%}
{{ '<|im_start|>' + role + '\n' + text + '<|im_end|>\n' }}
{%- endmacro %}
{%- macro made(name, arguments) -%}
{{ '<tool_call>\n{"name": "' + name + '", "arguments": ' + arguments + '}\n</tool_call>' }}
{%- endmacro %}
{%- if tools %}
{{- '<|im_start|>system\nAnswer with a tool call. The tools:' }}
{%- for tool in tools %}{{ ' ' + tool.function.name }}{% endfor %}{{ '<|im_end|>\n' }}
{%- for command in ['date', 'ls -l', 'echo one', 'cat notes.txt'] %}
{{- turn('user', 'Run this command: ' + command) }}
{{- turn('assistant', made('bash', '{"command": "' + command + '"}')) }}
{%- endfor %}
{%- endif %}
{%- for message in messages %}
{%- if message.role == 'assistant' %}
{{- '<|im_start|>assistant\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] %}
{{- made(call.function.name, call.function.arguments | tojson) }}
{%- endfor %}
{{- '<|im_end|>\n' }}
{%- elif message.role == 'tool' %}
{{- turn('user', '<tool_response>\n' + message.content + '\n</tool_response>') }}
{%- elif message.role == 'user' %}
{{- turn('user', message.content | trim) }}
{%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, scratch = lanes.cache("real-model"), tmp_path_factory.mktemp("llama")
    program = shutil.which("llama-server") or install_llama(folder / "llama")
    tools = lanes.virtual_environment(folder / "tools", "gguf", "huggingface_hub", "numpy")
    weights, converter = folder / "smol.gguf", Path(lanes.__file__).with_name("to_gguf.py")
    convert = [tools / "bin/python", "-I", converter, MODEL, weights]
    lanes.once(weights, convert, env={"HF_HOME": str(folder / "hub")})
    (scratch / "chat.jinja").write_text(TEMPLATE)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program, "--model", weights, "--host", "127.0.0.1", "--port", str(port)]
    command += [
        "--jinja",
        "--chat-template-file",
        scratch / "chat.jinja",
        "--api-key",
        "made-up-key",
    ]
    command += ["--temp", "0", "--ctx-size", "2048", "--parallel", "1", "--predict", "64"]
    with (
        (scratch / "log").open("wb") as log,
        subprocess.Popen([*command, "--threads", "1"], stdout=log, stderr=log) as process,
    ):
        try:
            assert is_ready(f"http://127.0.0.1:{port}", process), (scratch / "log").read_text()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def install_llama(prefix):
    assert shutil.which("micromamba"), "this lane needs llama-server or micromamba on PATH"
    create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "llama.cpp=*=cpu*"]
    return lanes.once(prefix, create) / "bin/llama-server"


def is_ready(url, process):
    deadline = time.monotonic() + 120
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while process.poll() is None and time.monotonic() < deadline:
        try:
            direct.open(f"{url}/health", timeout=5).close()
            return True
        except OSError:
            time.sleep(0.2)
    return False


every_api = pytest.mark.parametrize("api", ["responses", "chat", "messages"])


def run(server, api, prompt, scratch, monkeypatch):
    maker = "anthropic" if api == "messages" else "openai"
    monkeypatch.setenv(f"{maker.upper()}_API_KEY", "made-up-key")
    toml = '[limits]\nsteps = 2\n[[check]]\nname = "c"\ncommand = "true"\ntrust = "shared"\n'
    workspace = {"hello.txt": "only the sandbox knows this\n"}
    task = make_task(scratch / "task", toml=toml, workspace=workspace, prompt=prompt)
    settings = {"temperature": 0, "max_output_tokens": 64, "price": "1,2"}
    agent = ModelAgent(
        f"{maker}/smol", base_url=server, api=api if maker == "openai" else None, **settings
    )
    receipt = run_task(task, agent, out=scratch / "out")
    return receipt, events(scratch / "out")


@every_api
def test_a_real_model_drives_a_real_tool_call(server, api, scratch, monkeypatch):
    receipt, journal = run(server, api, "Run this command: cat hello.txt", scratch, monkeypatch)
    result = next(event for event in journal if event["type"] == "tool_result")
    assert result["ok"] and "only the sandbox knows this" in result["output"]
    assert receipt.verdict == "pass" and receipt.steps == 2
    assert receipt.usage.input_tokens > 100 and receipt.usage.output_tokens > 10
    assert receipt.usage.cost_usd > 0
    assert {event["api"] for event in journal if event["type"] == "model_turn"} == {api}


@every_api
def test_a_real_overflow_ends_the_run_for_grading(server, api, scratch, monkeypatch):
    receipt, _ = run(server, api, "Far too long. " * 2000, scratch, monkeypatch)
    assert (receipt.verdict, receipt.end_reason) == ("pass", "context_limit")


@pytest.mark.parametrize("maker", ["openai", "anthropic"])
def test_the_window_is_read_from_the_servers_list_of_models(server, maker, monkeypatch):
    monkeypatch.setenv(f"{maker.upper()}_API_KEY", "made-up-key")

    async def look_up():
        client = await Client.open(find_endpoint(f"{maker}/smol", server))
        try:
            return await look_up_size(client)
        finally:
            await client.close()

    assert asyncio.run(look_up()) == 2048

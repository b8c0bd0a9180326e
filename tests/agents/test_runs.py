"""Models, outside agents and the proxy in real runs, with real sandboxes."""

import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile

import psutil
import pytest

from harness.agents.model import ModelAgent
from harness.agents.outside import CommandAgent, PresetAgent
from harness.errors import Interrupted
from harness.run import run_task
from tests.agents import vendors
from tests.agents.origin import origin
from tests.agents.provider import KEY, Fail, Provider, Say, call
from tests.support import cli, events, make_task, receipt_in, write_files

CHECK = '[[check]]\nname = "made"\ncommand = "test -f made"\ntrust = "shared"\n'
CLIENT = """
import json, os, urllib.request
def ask(**fields):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}], **fields})
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return urllib.request.urlopen(urllib.request.Request(url, body.encode(), key))
"""


def task_with(scratch, settings="", **parts):
    return make_task(scratch / "task", toml=f"{settings}\n{CHECK}", **parts)


def python(code):
    return f"python3 -c {shlex.quote(CLIENT + code)}"


def run(scratch, agent, settings="", **parts):
    return run_task(task_with(scratch, settings, **parts), agent, out=scratch / "out")


def with_model(command, provider):
    return CommandAgent(command, model="openai/m", base_url=provider.url("openai"))


def of_type(scratch, type):
    return [event for event in events(scratch / "out") if event["type"] == type]


def printed(scratch):
    return "".join(event["output"] for event in of_type(scratch, "agent_output"))


def written(scratch):
    return b"".join(file.read_bytes() for file in (scratch / "out").rglob("*") if file.is_file())


def left_alive(receipt):
    uid = receipt.isolation.worker_uid
    return [
        process
        for process in psutil.process_iter(["uids", "cmdline"])
        if process.info["uids"].real == uid and "86401" in (process.info["cmdline"] or ())
    ]


# Everything that the worker can read of its own sandbox. The key itself must not go in with it.
EVERYTHING = """env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' '\\n'
grep -rhas -D skip 'sk-made-u[p]' "$HOME" /tmp /etc . """


def test_a_model_solves_a_task_and_cannot_find_its_key(maker, scratch):
    look = call("bash", command=f"{{ {EVERYTHING}; }} | grep -a 'sk-made-u[p]\\|^HOME='")
    with Provider(look, call("write_file", path="made", content=""), Say("Done.")) as provider:
        receipt = run(scratch, ModelAgent(f"{maker}/m", base_url=provider.url(maker)))
    assert (receipt.verdict, receipt.steps, receipt.usage.input_tokens) == ("pass", 3, 300)
    found = json.dumps(provider.requests[1].body["messages"][-1])
    assert "HOME=" in found and KEY not in found and KEY.encode() not in written(scratch)


def test_an_exhausted_quota_is_an_error_and_an_overflow_is_graded(scratch):
    task = task_with(scratch)
    endings = []
    for failure in (Fail(429, "", "insufficient_quota"), Fail(400, "", "context_length_exceeded")):
        with Provider(failure) as provider:
            agent = ModelAgent("openai/m", base_url=provider.url("openai"))
            receipt = run_task(task, agent, out=scratch / failure.type)
        endings.append((receipt.verdict, receipt.end_reason))
    assert endings == [("error", "model_error"), ("fail", "context_limit")]


@pytest.mark.parametrize("outside", [False, True])
def test_a_signal_ends_a_wait_for_the_model(scratch, outside):
    def interrupt(request):
        os.kill(os.getpid(), signal.SIGTERM)
        return Say("Thinking", mishap="stall")

    with Provider(interrupt) as provider, pytest.raises(Interrupted):
        inside = ModelAgent("openai/m", base_url=provider.url("openai"))
        run(scratch, with_model(python("ask(stream=True).read()"), provider) if outside else inside)
    receipt = receipt_in(scratch / "out")
    assert (receipt["end_reason"], receipt["cleanup"]["status"]) == ("interrupted", "proven")


def test_a_command_gets_the_prompt_twice_and_the_checks_within_their_budget(scratch, level):
    prompt = "Make the file é.\n" * 20_000
    task = task_with(scratch, "[limits]\ncheck_runs = 2", prompt=prompt)
    command = """cmp - "$HARNESS_PROMPT_FILE" && wc -l < "$HARNESS_PROMPT_FILE"
        harness-checks; touch made; harness-checks; harness-checks; exit 7"""
    done = cli(
        "run", task, "--agent-command", command, "--out", scratch / "out", "--json", level=level
    )
    receipt = json.loads(done.stdout)
    assert (receipt["verdict"], receipt["end_reason"]) == ("pass", "agent_exited")
    assert printed(scratch).startswith("20000\n")
    early = [event["verdict"] for event in of_type(scratch, "check_result") if not event["final"]]
    assert early == ["fail", "pass"]


def test_the_worker_has_a_token_for_this_run_only_and_never_the_key(scratch):
    report = "import subprocess; ask(user=subprocess.getoutput(%r))"
    command = python(report % EVERYTHING) + '; echo "$OPENAI_API_KEY"; touch made'
    with Provider(Say("Hello.")) as provider:
        agent = with_model(command, provider)
        first = run_task(task_with(scratch), agent, out=scratch / "out", strict=True)
        seen = provider.requests[0].body["user"]
        token = next(line[15:] for line in seen.split("\n") if line.startswith("OPENAI_API_KEY="))
        assert (first.verdict, first.steps, first.summary) == ("pass", 1, "Hello.")
        assert KEY not in seen and KEY.encode() not in written(scratch)
        assert printed(scratch).strip() and token.encode() not in written(scratch)

        run_task(scratch / "task", agent, out=scratch / "again")
        assert token not in provider.requests[1].body["user"]
        stale = with_model(f"OPENAI_API_KEY={token} {python('ask()')}", provider)
        assert run_task(scratch / "task", stale, out=scratch / "stale").steps == 0
    assert len(provider.requests) == 2


@pytest.mark.parametrize(
    ("misbehaviour", "settings", "ending"),
    [
        ("trap '' TERM; sleep 86401", "wall_s = 2", "time_limit"),
        ("yes", "wall_s = 2", "time_limit"),
        ("setsid sh -c 'trap \"\" TERM HUP; sleep 86401' & sleep 0.1", "", "finished"),
        (python("ask(stream=True, user='stall').read(10)"), "", "finished"),
        (python("ask(stream=True, user='stall').read()"), "wall_s = 2", "time_limit"),
        (python("while True: ask()") + "; sleep 86401", "steps = 3", "step_limit"),
        (python("while True: ask()") + "; sleep 86401", "tokens = 300", "token_limit"),
        ("kill -9 $$", "", "agent_exited"),
    ],
    ids=["hangs", "floods", "daemon", "drops", "stalls", "steps", "tokens", "killed"],
)
def test_an_agent_that_misbehaves_is_ended_and_graded(scratch, misbehaviour, settings, ending):
    def answer(request):
        return Say("Hello there.", mishap="stall" if request.body.get("user") == "stall" else "")

    with Provider(answer) as provider:
        agent = with_model(f"touch made; {misbehaviour}", provider)
        receipt = run(scratch, agent, f"[limits]\n{settings}")
    assert (receipt.verdict, receipt.end_reason, receipt.cleanup.status) == (
        "pass",
        ending,
        "proven",
    )
    assert not left_alive(receipt)
    assert (scratch / "out/journal.jsonl").stat().st_size < 20 << 20


def test_a_provider_that_is_down_is_an_error_for_an_outside_agent_too(scratch):
    with Provider(Fail(503, "Down for repairs")) as provider:
        receipt = run(scratch, with_model(python("ask()"), provider))
    assert (receipt.verdict, receipt.end_reason) == ("error", "model_error")
    assert "Down for repairs" in receipt.errors[0]


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.parametrize(
    ("fault", "wall_s"),
    [
        (Say(mishap="silent"), 3),
        (Say(mishap="trickle"), 3),
        (Fail(400, "API key not valid"), 100),
        (Fail(400, "m is not a valid model ID"), 100),
    ],
    ids=["silent", "trickles", "key", "model"],
)
def test_a_provider_that_does_not_work_gives_an_error(scratch, outside, fault, wall_s, short_probe):
    retrying = f"until {python('ask()')}; do sleep 0.1; done"
    with Provider(fault) as provider:
        inside = ModelAgent("openai/m", base_url=provider.url("openai"))
        agent = with_model(retrying, provider) if outside else inside
        receipt = run(scratch, agent, f"[limits]\nwall_s = {wall_s}")
    assert (receipt.verdict, receipt.end_reason) == ("error", "model_error")
    assert getattr(fault, "message", "reply") in receipt.errors[0]


@pytest.mark.parametrize(("network", "status"), [("none", 2), ("host", 0)])
def test_at_reduced_the_gateway_needs_the_hosts_network(scratch, network, status):
    task = task_with(scratch, f'[environment]\nnetwork = "{network}"')
    with Provider(Say("Hello.")) as provider:
        options = ["--model", "openai/m", "--base-url", provider.url("openai")]
        options += ["--agent-command", python("ask()") + " && touch made", "--out", scratch / "out"]
        done = cli("run", task, *options, level="reduced", env={"OPENAI_API_KEY": KEY})
    assert done.returncode == status, done.stderr
    assert status == 0 or ('"host"' in done.stderr and not provider.requests)


def own_preset(scratch, body):
    """A Python program in a virtual environment, in a folder that only root can enter."""
    venv = scratch / "private/venv"
    venv.parent.mkdir(mode=0o700)
    (venv.parent / "diary").write_text("not part of the program")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (venv / "bin/mine").write_text(f"#!{venv}/bin/python\n{CLIENT}{body}\n")
    (venv / "bin/mine").chmod(0o755)
    (scratch / "mine.toml").write_text(
        f'program = "{venv}/bin/mine"\ncommand = "mine --go"\n[env]\nQUIET = "yes"\n'
    )
    return scratch / "mine.toml"


def test_a_users_preset_shows_its_program_read_only_and_nothing_beside_it(scratch):
    body = """import sys
ask(); open("made", "w")
print(sys.argv[1], os.environ["QUIET"], os.environ["HARNESS_MODEL"])
print(bool(os.statvfs(sys.prefix).f_flag & os.ST_RDONLY), os.path.exists(sys.prefix + "/../diary"))
"""
    with Provider(Say("Hello.")) as provider:
        url = provider.url("openai")
        receipt = run(
            scratch, PresetAgent(own_preset(scratch, body), model="openai/m", base_url=url)
        )
    assert printed(scratch) == "--go yes m\nTrue False\n"
    assert (receipt.verdict, receipt.agent.name) == ("pass", "mine")


@pytest.mark.parametrize(("body", "verdict"), [("1 / 0", "error"), ("ask(); 1 / 0", "fail")])
def test_a_preset_that_cannot_start_is_an_error_but_a_later_crash_is_graded(scratch, body, verdict):
    with Provider(Say("Hello.")) as provider:
        url = provider.url("openai")
        receipt = run(
            scratch, PresetAgent(own_preset(scratch, body), model="openai/m", base_url=url)
        )
    assert receipt.verdict == verdict and "ZeroDivisionError" in printed(scratch)


@pytest.mark.parametrize(("api", "verdict"), [("$HARNESS_API", "pass"), ("responses", "error")])
def test_a_preset_on_a_server_with_no_responses_route(scratch, api, verdict):
    chat = python("ask()")
    responses = chat.replace("/chat/completions", "/responses")
    command = f'if [ "{api}" = chat ]; then {chat}; else {responses}; fi && touch made'
    text = f'program = "true"\ncommand = {json.dumps(command)}'
    with vendors.VLLM(Say("Hello.")) as server:
        where = {"model": "openai/gpt-6-sol", "base_url": server.url("openai")}
        receipt = run(scratch, PresetAgent("mine.toml", text=text, **where))
    assert receipt.verdict == verdict, printed(scratch)
    assert verdict == "pass" or "HTTP 404" in receipt.errors[0]


def test_a_preset_whose_program_is_one_file_shows_that_file_alone(scratch):
    folder = write_files(scratch / "private", {"diary": "mine", "bin/diary": "mine"})
    folder.chmod(0o700)
    shutil.copy("/bin/ls", folder / "bin/ls")
    text = f'program = "{folder}/bin/ls"\ncommand = "ls {folder} {folder}/bin"'
    assert run(scratch, PresetAgent("ls.toml", text=text)).end_reason == "finished"
    assert printed(scratch).split() == [f"{folder}:", "bin", f"{folder}/bin:", "ls"]


def index():
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "open('made', 'w')\n")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"tiny-1.dist-info/{name}", text)
    link = b'<!DOCTYPE html><a href="/tiny-1-py3-none-any.whl">tiny-1-py3-none-any.whl</a>'
    return {"/simple/tiny/": link, "/tiny-1-py3-none-any.whl": wheel.getvalue()}


def test_pip_installs_from_a_listed_index_and_not_from_another(scratch):
    pip = "python3 -m pip install --disable-pip-version-check --retries 0 --target lib tiny -i"
    with origin(index()) as listed, origin(index()) as other:
        command = f"""{pip} http://{other.address}/simple && exit
            {pip} http://{listed.address}/simple && PYTHONPATH=lib python3 -c 'import tiny'"""
        settings = f'[environment]\nnetwork = ["{listed.address}"]'
        receipt = run(scratch, CommandAgent(command), settings)
    assert receipt.verdict == "pass", printed(scratch)
    assert other.connections == 0
    assert {(event["port"], event["allowed"]) for event in of_type(scratch, "network")} == {
        (listed.server_port, True),
        (other.server_port, False),
    }


@pytest.mark.parametrize("also", [[], ["localhost:1"]])
def test_the_gateway_and_the_proxy_work_together_and_nothing_goes_round_them(scratch, also):
    with origin() as listed, Provider(Say("Hello.")) as provider:
        code = f"""import socket
ask()
assert urllib.request.urlopen("http://{listed.address}/").read() == b"hello"
assert socket.socket().connect_ex(("127.0.0.1", {listed.server_port})) != 0
open("made", "w")"""
        settings = f"[environment]\nnetwork = {json.dumps([listed.address, *also])}"
        receipt = run(scratch, with_model(python(code), provider), settings)
    assert (receipt.verdict, receipt.steps) == ("pass", 1), printed(scratch)
    assert listed.connections == len(of_type(scratch, "network")) == 1

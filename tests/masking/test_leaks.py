"""Real runs in which the check and the worker both print planted markers, in every disguise."""

import json
import os
import random
import shlex

import pytest

from harness.evidence.reading import read_sealed_checks
from harness.state.folder import State
from tests.agents import provider
from tests.evidence.builders import KEY
from tests.masking.disguises import DISGUISES, shows
from tests.support import cli, events, make_task, script

ORDINARY = "warning: 3 files were left as they are (see `man ls`), naïve 100% of the time"
TOML = """
[limits]
check_runs = 2

[[check]]
name = "unit"
pytest = ["test_hidden.py"]
trust = "{trust}"
"""
TRICKLE = """
import os, time
data, size = open("all.txt", "rb").read(), 37
for at in range(0, len(data), size):
    os.write(1, data[at : at + size])
    time.sleep(0.0005)
"""


class Planted:
    """A task whose check holds a marker, prints it and the key every way, and fails."""

    def __init__(self, scratch, seed, trust="shared"):
        chance = random.Random(seed)
        word = "".join(chance.sample("ghijkmnpqrstuvwyz", 14))
        self.marker = f"{word[:7]}-{chance.randrange(10_000, 99_999)}-{word[7:]}"
        self.name = f"test_{word}_is_kept"
        self.printed_only = "".join(chance.sample("GHJKLMNPQRSTUVWYZ", 16))
        self.hidden = (self.marker, self.name, KEY)
        self.disguised = [how(text) for how in DISGUISES.values() for text in self.hidden]
        source = (
            f"def {self.name}():\n"
            f"    print({self.printed_only[::-1]!r}[::-1])\n"
            "    print(open('noise.txt').read().swapcase())\n"
            f"    open('/tmp/left-by-the-check', 'w').write('{self.marker}')\n"
            f"    assert False, '{self.marker}'\n"
        )
        # Stored with its case swapped, or each disguise would be check text in its own right.
        checks = {"test_hidden.py": source, "noise.txt": "\n".join(self.disguised).swapcase()}
        self.task = make_task(scratch / "task", toml=TOML.format(trust=trust), checks=checks)
        self.out = scratch / "out"

    def run(self, *agent, level="full", key=KEY):
        env = {"OPENAI_API_KEY": key, "DEPLOY_TOKEN": KEY}
        done = cli("run", self.task, *agent, "--out", self.out, "--json", level=level, env=env)
        assert done.returncode == 1, done.stderr
        self.receipt = json.loads(done.stdout)
        self.console = done.stdout + done.stderr

    def assert_nothing_got_out(self, *more):
        texts = [self.console, *more, *(path.read_text() for path in self.out.iterdir())]
        for command in (["show"], ["show", "--markdown"], ["export", "--format", "atif"]):
            texts.append(cli(*command, self.out).stdout)
            assert self.receipt["task"] in texts[-1]
        for hidden in (*self.hidden, self.printed_only):
            for text in texts:
                assert not shows(hidden, text), [s for s in text.split("\n") if shows(hidden, s)]
        sealed = read_sealed_checks(State.locate(), self.receipt["run_id"])[-1]
        assert self.printed_only.encode() in sealed.output and self.marker.encode() in sealed.output
        assert self.name in str(sealed.tests)

    def outputs(self, type="tool_result"):
        return [event["output"] for event in events(self.out) if event["type"] == type]


def bash(command):
    return "bash", {"command": command}


def test_what_check_and_worker_print_reaches_no_file_or_console(scratch, level):
    planted = Planted(scratch, level)
    marker = shlex.quote(planted.marker)
    calls = [
        bash(f"echo {shlex.quote(ORDINARY)}"),
        ("run_checks", {}),
        *(bash(f"printf %s {shlex.quote(text)}") for text in planted.disguised),
        bash(f"echo {marker} | base64 -w 8; echo {marker} | od -An -tx1"),
        # Truncation falls somewhere within a marker.
        *(bash(f"printf %{shift}s; yes {marker} | head -c 300000") for shift in (3, 11)),
        bash(f"touch {marker}; mkdir .git {KEY}; echo {KEY} > {KEY}/conftest.py"),
        bash(f"setsid sh -c 'sleep 60; :' {marker} >/dev/null 2>&1 &"),
        ("finish", {"summary": " ".join(planted.hidden)}),
    ]
    planted.run("--script", script(scratch, *calls), level=level)
    planted.assert_nothing_got_out()
    assert planted.outputs()[0].strip() == ORDINARY
    assert any("bytes cut ...]" in output for output in planted.outputs())
    assert planted.receipt["changes"]["patch"] == "sealed"


def test_what_an_outside_agent_prints_in_pieces_is_masked(scratch):
    planted = Planted(scratch, "outside", trust="split")
    (everything := scratch / "all.txt").write_text("\n\n".join([*planted.disguised, ORDINARY]))
    write = f"printf %s {shlex.quote(everything.read_text())} > all.txt"
    planted.run("--agent-command", f"{write}; python3 -c {shlex.quote(TRICKLE)}")
    printed = "".join(planted.outputs("agent_output"))
    planted.assert_nothing_got_out(printed)
    assert len(planted.outputs("agent_output")) > 1 and printed.endswith(ORDINARY)


@pytest.mark.parametrize("trust", ["shared", "split"])
def test_nothing_from_a_check_reaches_the_model_or_stays_for_the_worker(scratch, trust):
    planted = Planted(scratch, trust, trust)
    search = "cat /tmp/* /var/tmp/* /dev/shm/* ~/* ./*; env; cat /proc/*/environ /proc/*/cmdline"
    replies = [
        provider.call("run_checks"),
        provider.call("bash", command=f"echo {shlex.quote(ORDINARY)} > /tmp/mine; {search}"),
        provider.call("finish", summary="done"),
    ]
    with provider.Provider(*replies) as model:
        planted.run("--model", "openai/m", "--base-url", model.url("openai"), key=provider.KEY)
    requests = json.dumps([request.body for request in model.requests], ensure_ascii=False)
    assert ORDINARY in requests and "PATH=" in requests
    assert not shows(provider.KEY, requests) and not os.path.exists("/tmp/left-by-the-check")
    planted.assert_nothing_got_out(requests)


def test_the_model_sees_its_own_guess_unmasked(scratch):
    """Were a right guess masked on its way back, the model would know that it was right."""
    planted = Planted(scratch, "guess")
    replies = [provider.call("bash", command=f"echo {planted.marker}"), provider.Say("done")]
    with provider.Provider(*replies) as model:
        planted.run("--model", "openai/m", "--base-url", model.url("openai"), key=provider.KEY)
    assert model.requests[1].body["messages"][-1]["content"].strip() == planted.marker
    assert planted.outputs()[0].strip() == "[hidden: check unit]"

"""What the first release made, and programs that were written for it, under today's code."""

import json
import os
import re
import subprocess
import sys

import pytest

from benchmarks import peers
from tests import machine, support
from tests.bench import suites
from tests.support import MEDIAN, cli

pytestmark = pytest.mark.slow

USERS_PROGRAM = """
import sys
import harness
from harness.agents.base import Job, Needs
from harness.custody.state import State
from harness.evidence.receipt import AgentInfo

class Mine:
    @property
    def info(self):
        return AgentInfo(kind="mine")

    def prepare(self, task):
        return Needs(secrets=("a-secret-of-my-own",))

    def work(self, job: Job):
        fix = (job.task.root / "solution/stats.py").read_text()
        job.journal.event("warning", message="a-secret-of-my-own")
        assert job.bench.call("write_file", {"path": "stats.py", "content": fix}).ok
        where = job.bench.call("bash", {"command": "pwd", "timeout_s": 60})
        assert job.bench.workspace in where.output
        job.progress.steps, job.progress.summary = 2, "Done."
        return "finished"

events = []
with harness.Launcher() as launcher:
    task = harness.load_task(sys.argv[1])
    launcher.anticipate([sys.argv[1]])
    receipt = harness.run_task(
        task, Mine(), strict=True, state=State.open(), on_event=events.append, launcher=launcher
    )
assert "a-secret-of-my-own" not in str(events)
print(receipt.verdict, receipt.end_reason, receipt.steps, receipt.summary, receipt.agent.kind)
print(harness.check_task(task).verdict, harness.recover())
"""

SIGNATURES = """
import inspect, json, harness
found = {}
for name in harness.__all__:
    thing = getattr(harness, name)
    if inspect.isfunction(thing) or inspect.isfunction(getattr(thing, "__init__", None)):
        parameters = inspect.signature(thing).parameters.values()
        found[name] = [[p.name, p.kind == p.KEYWORD_ONLY, p.default is p.empty] for p in parameters]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def released():
    """The `bin` folder of an environment that has the release installed, from git's history."""
    return peers.first_release().parent


def output(*command, status=0):
    done = subprocess.run(command, cwd="/", capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout


def test_its_run_is_shown_verified_revealed_and_exported(released, scratch):
    out, script = scratch / "out", MEDIAN / "scripts/partial.jsonl"
    output(released / "harness", "run", MEDIAN, "--script", script, "--out", out, status=1)
    run_id = support.receipt_in(out)["run_id"]
    assert "FAIL median" in cli("show", out).stdout
    assert cli("verify", out).returncode == 0
    assert "test_" in cli("reveal", run_id).stdout
    assert "stats.py" in cli("reveal", run_id, "--patch").stdout
    assert json.loads(cli("export", out, "--format", "atif").stdout)["steps"]
    assert run_id in cli("list").stdout


def test_its_half_done_bench_is_resumed(released, scratch):
    suite, out = suites.suite(scratch / "suite", "ppf" * 4), scratch / "out"
    with subprocess.Popen(
        [released / "harness", "bench", suite, "--solution", "--out", out], cwd="/"
    ) as bench:
        support.wait_for(lambda: len(suites.graded(out)) >= 3, 300)
        bench.kill()
    finished = suites.graded(out)
    assert len(finished) < 12
    suites.bench(suite, out, "--solution")
    assert finished.items() < suites.graded(out).items()
    assert suites.verdicts(out) == {f"t{n}": "fail" if n % 3 == 2 else "pass" for n in range(12)}
    assert not suites.live_runs()


def test_its_killed_run_in_place_is_recovered(released, scratch, private_state, level):
    project = support.write_files(scratch / "project", {"a.txt": "a\n", "sub/b.txt": "b\n"})
    for path in (project, *project.rglob("*")):
        os.chown(path, *machine.OWNER)
    marker, out = f"6{os.getpid()}.5", scratch / "out"
    task = support.make_task(scratch / "task")
    script = support.script(scratch, f"echo new > new.txt; sleep {marker}")
    prefix = support.WITHOUT_NAMESPACES if level == "reduced" else []
    args = ["run", task, "--script", script, "--workspace", project, "--out", out]
    with subprocess.Popen([*prefix, released / "harness", *args], cwd="/") as run:
        support.wait_for(lambda: machine.processes_with(marker))
        run.kill()
    assert machine.OWNER not in machine.owners(project)
    assert cli("recover").returncode == 0
    assert machine.owners(project) == {machine.OWNER}
    assert (project / "new.txt").read_text() == "new\n"
    assert support.receipt_in(out)["recovered"] and cli("verify", out).returncode == 0
    assert not machine.processes_with(marker)
    machine.assert_nothing_left(private_state)


def test_a_users_agent_class_gives_the_same_result(released):
    said = [output(python, "-c", USERS_PROGRAM, MEDIAN) for python in _pythons(released)]
    assert said == ["pass finished 2 Done. mine\nfail []\n"] * 2


def test_every_argument_is_kept(released):
    before, now = (json.loads(output(python, "-c", SIGNATURES)) for python in _pythons(released))
    assert len(before) > 8
    for name, parameters in before.items():
        positional = [p[0] for p in parameters if not p[1]]
        assert [p[0] for p in now[name]][: len(positional)] == positional, name
        assert {p[0] for p in parameters} <= {p[0] for p in now[name]}, name
        assert {p[0] for p in now[name] if p[2]} <= {p[0] for p in parameters if p[2]}, name


def test_every_command_and_flag_is_kept(released):
    listed = output(released / "harness", "--help").partition("Commands:")[2]
    commands = re.findall(r"^  (\w+) ", listed, re.MULTILINE)
    assert len(commands) == 16
    for command in commands:
        before = _flags(output(released / "harness", command, "--help"))
        assert before and before <= _flags(cli(command, "--help").stdout), command


def _pythons(released):
    return released / "python", sys.executable


def _flags(help_text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", help_text.partition("Options:")[2]))

"""`fail` is for what the agent did, and `error` for what it could not have caused."""

import json
import os
import threading
import time
import venv
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import harness
from harness.agents.outside import CommandAgent
from harness.checks.turns import turn, usable_cores
from harness.sandbox.sandbox import Sandbox
from tests import machine
from tests.checks.grading import toml
from tests.support import make_task, script, wait_for

both = pytest.mark.parametrize("trust", ["shared", "split"])
SMALL_DISK = """mkdir "$S/small"; mount -t tmpfs -o size=40m,mode=755 t "$S/small"
export HARNESS_STATE=$S/small/state
"""


def test_a_disk_that_another_program_fills_is_an_error(scratch):
    done = machine.in_private_mounts(
        SMALL_DISK
        + """$HARNESS run "$T" --script "$C" --out "$S/out" --json &
        until [ -e "$(find "$S/small" -name started)" ]; do sleep 0.1; done
        fallocate -l $(($(stat -f -c %a "$S/small") * 4096 - 2000000)) "$S/small/other"
        wait""",
        S=scratch,
        T=make_task(scratch / "task", toml=toml({"command": "false", "trust": "shared"})),
        C=script(scratch, "head -c 100K /dev/zero > started; sleep 60"),
    )
    receipt = json.loads(done.stdout)
    assert receipt["verdict"] == "error" and "filled the disk" in receipt["errors"][0]


@pytest.mark.parametrize(
    ("starting_mb", "added_mb", "verdict"), [(12, 0, "error"), (0, 20, "fail")]
)
def test_a_clone_that_does_not_fit_is_the_fault_of_whoever_made_it_large(
    scratch, starting_mb, added_mb, verdict
):
    check = toml({"command": "true", "trust": "split"})
    task = make_task(scratch / "task", toml=check, workspace={"a": os.urandom(starting_mb << 20)})
    done = machine.in_private_mounts(
        SMALL_DISK + 'setpriv --bounding-set -sys_admin $HARNESS run "$T" --script "$C" --json',
        S=scratch,
        T=task,
        C=script(scratch, f"head -c {added_mb}M /dev/zero > b"),
    )
    assert json.loads(done.stdout)["verdict"] == verdict, done.stdout


@pytest.mark.parametrize("which", [0, 1], ids=["subject", "check"])
def test_a_sandbox_that_is_killed_from_outside_is_an_error(scratch, launcher, monkeypatch, which):
    inits, await_ready = [], Sandbox.await_ready

    def noting(sandbox):
        await_ready(sandbox)
        inits.append(psutil.Process(sandbox.pid))

    task = make_task(
        scratch / "task", toml=toml({"command": "harness-subject sleep 50", "trust": "split"})
    )
    with harness.Run(task, launcher=launcher) as run, ThreadPoolExecutor() as pool:
        monkeypatch.setattr(Sandbox, "await_ready", noting)
        finished = pool.submit(run.finish)
        wait_for(lambda: len(inits) == 2 and machine.descendants(inits[0].pid, "sleep"))
        inits[which].kill()
        assert finished.result().verdict == "error"


@pytest.mark.parametrize(
    "command", ["kill -KILL -1", "harness-subject sh -c 'kill -KILL -1'; false"]
)
def test_code_that_kills_all_it_can_in_its_sandbox_earns_no_error(grade, command):
    assert grade(checks={}, command=command, trust="split").verdict == "fail"


def test_no_more_checks_run_at_once_than_there_are_cores(tmp_path):
    cores, running, most = len(usable_cores()), set(), []

    def check(number):
        with turn(tmp_path, time.monotonic() + 60, lambda: None) as has_turn:
            running.add(number)
            most.append(len(running))
            time.sleep(0.02)
            running.remove(number)
        return has_turn

    with ThreadPoolExecutor(3 * cores) as pool:
        assert all(pool.map(check, range(3 * cores)))
    assert max(most) <= cores


def test_a_checks_clock_starts_with_its_turn(scratch, launcher, private_state, monkeypatch):
    monkeypatch.setattr("harness.checks.turns.usable_cores", lambda: usable_cores()[:1])
    check = toml({"command": "true", "trust": "shared", "timeout_s": 2})
    with harness.Run(make_task(scratch / "task", toml=check), launcher=launcher) as run:
        finishing = threading.Thread(target=run.finish)
        with turn(private_state, time.monotonic() + 60, lambda: None):
            finishing.start()
            finishing.join(2.5)
            assert finishing.is_alive()
        finishing.join()
    assert run.receipt.verdict == "pass"


PYTEST = {"pytest": ["test_it.py"]}
BY_COMMAND = {"command": "python3 -m pytest test_it.py"}
PASSES = {"test_it.py": "def test_it(): pass"}


@pytest.fixture(params=["mounted", "in the workspace"])
def broken_python(request, scratch):
    """Makes a task whose python3 has no pytest, or leads to a folder that the sandbox lacks."""

    def make(check, fault):
        is_mounted = request.param == "mounted"
        folder = scratch / ("environment" if is_mounted else "task/workspace/environment")
        seen = str(folder) if is_mounted else "/workspace/environment"
        environment = {"mounts": [seen] * is_mounted, "path": [f"{seen}/bin"]}
        text = toml({"trust": "shared", **check}, environment)
        task = make_task(scratch / "task", toml=text, checks=PASSES)
        venv.create(folder, symlinks=True)
        if fault == "dangles":
            (folder / "bin/python3").unlink()
            (folder / "bin/python3").symlink_to(scratch / "gone/python3")
        return task

    return make


@pytest.mark.parametrize("check", [PYTEST, BY_COMMAND], ids=["pytest", "command"])
@pytest.mark.parametrize(("fault", "remedy"), [("dangles", "mounts"), ("no pytest", "install")])
def test_a_broken_python_is_an_error_and_no_other_stands_in(
    scratch, launcher, broken_python, check, fault, remedy
):
    agent = harness.ScriptAgent(script(scratch, "touch work"))
    receipt = harness.run_task(broken_python(check, fault), agent, launcher=launcher)
    assert receipt.verdict == "error" and remedy in receipt.errors[0], receipt.checks


def test_a_broken_python_is_found_before_the_agent_starts(launcher, broken_python):
    task = broken_python(PYTEST, "no pytest")
    receipt = harness.run_task(task, CommandAgent("touch work"), launcher=launcher)
    assert receipt.verdict == "error" and "'unit' cannot start" in receipt.errors[0]
    assert not receipt.changes.files


@pytest.mark.parametrize(
    ("check", "verdict"),
    [(PYTEST, "pass"), (BY_COMMAND, "pass"), ({"command": "no-such-program"}, "error")],
)
def test_a_missing_program_is_found_before_the_agent_starts(scratch, launcher, check, verdict):
    task = make_task(scratch / "task", toml=toml({"trust": "split", **check}), checks=PASSES)
    receipt = harness.run_task(task, CommandAgent("touch work"), launcher=launcher)
    assert (receipt.verdict, bool(receipt.changes.files)) == (verdict, verdict == "pass")


@both
@pytest.mark.parametrize("check", [PYTEST, BY_COMMAND], ids=["pytest", "command"])
def test_the_workspaces_code_wins_over_an_installed_copy(grade, trust, check):
    graded = grade(
        workspace={"src/tomlkit/__init__.py": "ours = False"},
        work={"src/tomlkit/__init__.py": "ours = True"},
        checks={"test_it.py": "import tomlkit\ndef test_it(): assert tomlkit.ours"},
        trust=trust,
        **check,
    )
    assert (graded.verdict, graded.receipt.checks[0].trust) == ("pass", trust), graded


@both
def test_no_tool_in_the_check_reads_a_cache_of_the_workers(grade, trust):
    work = dict.fromkeys(
        [".hypothesis/unicode_data/x", "sub/.ruff_cache/x", ".toolrc", ".named"], ""
    )
    command = "test ! -e .hyp* -a ! -e sub/.r* -a -e .named"
    graded = grade(work=work, checks={}, command=command, trust=trust)
    assert graded.verdict == "pass", graded
    assert (".toolrc" in graded.set_aside) == (trust == "split")


@pytest.mark.parametrize("bash", ["chmod 0 cases/a", "chmod 0 cases", "rm -r cases"])
def test_a_protected_file_comes_back_with_its_mode(grade, bash):
    check = {"command": "grep genuine cases/a", "protect": ["cases"], "trust": "split"}
    assert grade(workspace={"cases/a": "genuine"}, bash=bash, checks={}, **check).verdict == "pass"

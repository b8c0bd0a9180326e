"""No process outlives its run, and no bystander is signalled."""

import json
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from harness.state import processes
from tests import machine, support
from tests.support import cli, make_task, script, wait_for

# Bounded, in case the harness fails to end it.
HOPPER = """import os, time
end = time.time() + 60
while time.time() < end:
    if os.fork():
        os._exit(0)
    os.setsid()
    with open("beat", "a") as file:
        file.write(".")
"""


@pytest.fixture
def sleeper():
    started = []

    def start(command="exec sleep 100", **more):
        process = subprocess.Popen(["sh", "-c", command], stdout=subprocess.PIPE, **more)
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_identity_has_four_answers(sleeper):
    process = sleeper()
    identity = processes.identify(process.pid)
    assert processes.standing(identity) == "ours"
    assert processes.standing(identity._replace(start=identity.start - 1)) == "reassigned"
    assert processes.standing(identity._replace(pidfd_inode=1)) == "reassigned"
    assert processes.standing(identity._replace(namespace=1)) == "unverified"
    assert processes.standing(identity._replace(boot="another")) == "exited"
    process.kill()
    wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_ZOMBIE)
    assert processes.standing(identity) == "exited"
    process.wait()
    assert processes.standing(identity) == "exited"


def test_a_pid_that_now_names_a_thread_is_reassigned():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    answer = processes.standing(processes.identify(os.getpid())._replace(pid=thread.native_id))
    done.set()
    assert answer in ("reassigned", "exited")


def test_stop_sends_term_then_kill_and_only_to_its_own(sleeper):
    polite, stubborn, other, unknown = (
        sleeper(),
        sleeper("trap '' TERM; echo; exec sleep 100"),
        sleeper(),
        sleeper(),
    )
    stubborn.stdout.readline()
    identities = [processes.identify(p.pid) for p in (polite, stubborn, other, unknown)]
    identities[2:] = identities[2]._replace(start=1), identities[3]._replace(namespace=1)
    assert processes.stop(identities, 0.2) == ["stopped", "stopped", "stopped", "unconfirmed"]
    assert [p.poll() for p in (polite, stubborn, other, unknown)] == [-15, -9, None, None]


def test_a_process_that_root_may_not_signal_is_reported_as_survived(sleeper):
    target = sleeper(user=machine.OWNER[0])
    code = "from harness.state.processes import *; print(stop([identify(%d)], 0)[0])"
    command = ["setpriv", "--bounding-set", "-kill", sys.executable, "-c", code % target.pid]
    assert subprocess.check_output(command, text=True) == "survived\n"


REUSE = """
import json, subprocess, sys
from pathlib import Path
import psutil
harness, state = json.loads(sys.argv[1]), Path(sys.argv[2])
run = subprocess.Popen(harness + sys.argv[3:], stderr=subprocess.PIPE, text=True)
next(line for line in run.stderr if "sleep" in line)
family = psutil.Process(run.pid).children(recursive=True)
run.kill()
run.wait()
while psutil.pids() != [1]:
    psutil.wait_procs(psutil.Process().children(), timeout=1)
lines = map(json.loads, next(state.glob("live/*/record")).read_text().splitlines())
(pid,) = [line["init"]["pid"] for line in lines if "init" in line]
Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
bystander = subprocess.Popen(["sleep", "100"])
assert bystander.pid == pid
print(subprocess.run(harness + ["recover"], stdout=sys.stderr).returncode, bystander.poll())
"""
PRIVATE_PIDS = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


def test_a_bystander_with_a_reused_pid_lives(scratch, private_state):
    args = ["run", make_task(scratch / "task"), "--script", script(scratch, "sleep 100")]
    harness = json.dumps(support.command_line())
    command = [*PRIVATE_PIDS, sys.executable, "-c", REUSE, harness, private_state, *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.stdout == "0 None\n", done.stderr
    machine.assert_nothing_left(private_state)


def test_daemons_are_named_and_do_not_outlive_the_run(play, level):
    marker = f"7{os.getpid()}.2"
    ran = play(
        f"setsid sleep {marker} & (trap '' TERM HUP; (nohup sleep {marker} &) &) >/dev/null 2>&1",
        f"until [ $(pgrep -cfx 'sleep {marker}') = 2 ]; do sleep 0.01; done",
    )
    cleanup = ran.receipt["cleanup"]
    assert cleanup["status"] == "proven" and not machine.processes_with(marker)
    assert [(p["command"], p["outcome"]) for p in cleanup["reaped"]] == [
        (f"sleep {marker}", "stopped")
    ] * 2


def test_a_process_that_keeps_changing_its_pid_is_ended(play, project, level):
    hop = "python3 hop.py & until [ -s beat ]; do sleep 0.01; done"
    (project / "hop.py").write_text(HOPPER)
    ran = play(hop, args=["--workspace", project])
    assert (ran.status, ran.receipt["cleanup"]["status"]) == (0, "proven")
    beats = (project / "beat").stat().st_size
    assert cli("recover").stdout == "nothing to recover\n"
    assert (project / "beat").stat().st_size == beats


NO_REAPER = """
import subprocess, sys, psutil
status = subprocess.call(sys.argv[1:])
print(status, [p.name() for p in psutil.process_iter() if p.pid != 1])
"""


def test_no_zombie_is_left_under_a_pid_1_that_reaps_nothing(scratch, level):
    calls = script(scratch, "(sleep 0 &); setsid sleep 100 &")
    run = support.command_line("run", make_task(scratch / "task"), "--script", calls, level=level)
    command = [*PRIVATE_PIDS, sys.executable, "-c", NO_REAPER, *run]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.stdout == "0 []\n", done.stderr


KILL_SUPERVISOR = """
import json, subprocess, sys, psutil
run = subprocess.Popen(sys.argv[2:], stderr=subprocess.PIPE, text=True)
next(line for line in run.stderr if "sleep 99" in line)
family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
ours = [process for process in family if process.uids().real == 0]
for action in (psutil.Process.suspend, psutil.Process.kill):
    for process in ours:
        action(process)
run.wait()
def alive():
    return [p.name() for p in psutil.process_iter() if p.pid != 1 and p.status() != "zombie"]
print("sleep" in alive(), subprocess.call(json.loads(sys.argv[1]), stdout=sys.stderr), alive())
"""


def test_at_reduced_recover_ends_what_a_killed_supervisor_left(scratch, project, private_state):
    (project / "hop.py").write_text(HOPPER.replace("os.setsid()", "time.sleep(0.05)"))
    started = "until [ -s beat ] && pgrep -fx 'sleep 100'; do sleep 0.01; done"
    calls = script(scratch, "setsid sleep 100 & python3 hop.py &", started, "sleep 99")
    args = ("run", make_task(scratch / "task"), "--script", calls, "--workspace", project)
    run = support.command_line(*args, "--out", scratch / "out", level="reduced")
    recover = json.dumps(support.command_line("recover", level="reduced"))
    command = [*PRIVATE_PIDS, sys.executable, "-c", KILL_SUPERVISOR, recover, *run]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.stdout == "True 0 []\n", done.stderr
    assert "sleep" in [p["name"] for p in support.receipt_in(scratch / "out")["cleanup"]["reaped"]]
    machine.assert_nothing_left(private_state)


@pytest.mark.parametrize("strict", [False, True])
def test_a_bystander_in_the_root_retains_it_and_a_leased_uid_is_stopped(
    scratch, private_state, sleeper, strict
):
    calls = script(scratch, "touch ready; until [ -e go ]; do sleep 0.01; done")
    args = ("run", make_task(scratch / "task"), "--script", calls, "--json", *["--strict"] * strict)
    with machine.running(*args) as run:
        (ready,) = wait_for(lambda: list(private_state.glob("live/*/root/*/workspace/ready")))
        uid, tree = ready.stat().st_uid, ready.parent
        bystander = sleeper(cwd=tree)
        stray = sleeper(f"exec setpriv --reuid {uid} sh -c 'echo; exec sleep 100'", cwd=tree)
        stray.stdout.readline()
        (tree / "go").touch()
        output, console = run.communicate(timeout=60)
    receipt = json.loads(output)
    assert (run.returncode, receipt["verdict"]) == (3, "error" if strict else "pass")
    assert (receipt["cleanup"]["status"], tree.exists()) == ("retained", True)
    assert receipt["cleanup"]["retained_root"] in console
    assert (stray.wait(10), bystander.poll()) == (-signal.SIGTERM, None)
    assert cli("recover").returncode == 3
    bystander.kill()
    bystander.wait()
    assert cli("recover").returncode == 0
    machine.assert_nothing_left(private_state)


def test_a_bystander_that_cannot_be_read_is_stated_and_retains_nothing(scratch, sleeper):
    sleeper(user=machine.OWNER[0])
    done = cli("check", make_task(scratch), "--json", level="reduced")
    assert done.returncode == 0
    assert "working folders" in str(json.loads(done.stdout)["isolation"]["not_observed"])

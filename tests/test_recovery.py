"""Dead runs, full disks, and runs side by side. tests/lanes/test_crashes.py has the whole sweep."""

import json
import os
import random
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests import machine, support
from tests.crashing import Trial, killer, steps_of
from tests.machine import OWNER, owners, snapshot
from tests.support import MEDIAN, cli, make_task, receipt_in, script, wait_for

PAUSE = "touch ready; until [ -e go ]; do sleep 0.01; done; rm go"


@contextmanager
def paused(scratch, project, name="out", **parts):
    args = ("run", make_task(scratch / "task", **parts), "--script", script(scratch, PAUSE))
    with machine.running(*args, "--workspace", project, "--out", scratch / name) as run:
        wait_for((project / "ready").exists)
        yield run


def crash(scratch, project):
    with paused(scratch, project) as run:
        run.kill()


@pytest.mark.parametrize("victim", ["harness", "launcher", "helper"])
def test_a_kill_at_a_sample_of_steps_and_moments(scratch, private_state, level, victim):
    rng = random.Random(f"{victim} {level}")
    with killer(level) as at_step:
        steps = steps_of(victim, at_step, scratch, private_state, level)
        for number in range(4 if victim == "harness" else 2):
            trial = Trial(scratch / str(number), private_state, level)
            if number % 2:
                crashed = trial.at_moment(victim, rng.uniform(0, 0.3))
            else:
                # In its first steps a run has no output folder yet.
                crashed = at_step(victim, rng.choice(steps[len(steps) // 4 :]), trial.args)
            receipt = trial.recover_and_inspect(crashed)
            assert victim == "harness" or receipt is not None


def test_recover_can_be_killed_and_run_again(scratch, private_state):
    trial = Trial(scratch / "killed", private_state, "full")
    with killer("full") as at_step:
        while_working = steps_of("helper", at_step, scratch, private_state, "full")
        crashed = at_step("harness", while_working[-5], trial.args)
        killed = [at_step("harness", step, ["recover"]).returncode for step in (2, 8, 14, 20)]
    assert killed[0] == -9
    assert trial.recover_and_inspect(crashed).recovered


def test_a_recorded_fail_is_never_replaced(scratch, private_state):
    toml = "".join(
        f"[[check]]\nname = '{name}'\ntrust = 'shared'\ncommand = '{command}'\n"
        for name, command in (("first", "false"), ("second", "sleep 50"))
    )
    out = scratch / "out"
    with machine.running("check", make_task(scratch / "task", toml=toml), "--out", out) as run:
        next(line for line in run.stderr if "first: fail" in line)
        run.kill()
    assert cli("recover").returncode == 0
    receipt = receipt_in(out)
    assert (receipt["verdict"], receipt["recovered"], len(receipt["errors"])) == ("fail", True, 1)


def test_a_live_run_is_left_alone_and_named_to_one_that_wants_its_workspace(scratch, project):
    with paused(scratch, project) as run:
        assert cli("recover").stdout == "nothing to recover\n"
        for folder in (project, project / "sub"):
            done = cli("run", MEDIAN, "--solution", "--workspace", folder)
            assert (done.returncode, f"PID {run.pid}" in done.stderr) == (2, True)
        elsewhere = {"HARNESS_STATE": str(scratch / "other-state")}
        done = cli("run", MEDIAN, "--solution", "--workspace", project / "sub", env=elsewhere)
        assert (done.returncode, "locked" in done.stderr) == (2, True)
        (project / "go").touch()
        run.communicate(timeout=60)
    assert run.returncode == 0


def test_the_next_run_recovers_a_dead_one_and_takes_over_its_workspace(
    scratch, project, private_state
):
    crash(scratch, project)
    elsewhere = {"HARNESS_STATE": str(scratch / "other-state")}
    done = cli("run", MEDIAN, "--solution", "--workspace", project, env=elsewhere)
    assert (done.returncode, "harness recover" in done.stderr) == (2, True)
    done = cli("run", MEDIAN, "--solution", "--workspace", project)
    assert (done.returncode, "recovered run" in done.stderr) == (0, True)
    assert (owners(project), receipt_in(scratch / "out")["end_reason"]) == ({OWNER}, "crashed")
    machine.assert_nothing_left(private_state)


def test_of_two_runs_started_together_on_one_workspace_exactly_one_proceeds(scratch, project):
    args = ("run", make_task(scratch / "task"), "--script", script(scratch, PAUSE))
    with ExitStack() as stack:
        runs = [stack.enter_context(machine.running(*args, "--workspace", project)) for _ in "ab"]
        wait_for(lambda: (project / "ready").exists() and any(run.poll() for run in runs))
        (project / "go").touch()
        assert sorted(run.wait(60) for run in runs) == [0, 2]


def test_after_a_reboot_nothing_is_signalled_and_ownership_returns(scratch, project, private_state):
    before = snapshot(project)
    crash(scratch, project)
    boot = support.Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    for path in private_state.glob("live/*/[rl]e*"):
        path.write_text(path.read_text().replace(boot, "an-earlier-boot"))
    assert cli("recover").returncode == 0
    assert snapshot(project).items() > before.items()
    machine.assert_nothing_left(private_state)


def test_a_uid_with_unrestored_files_is_not_leased_again(
    scratch, project, private_state, monkeypatch
):
    first = 2_000_100_000 + support.os.getpid() * 2
    monkeypatch.setenv("HARNESS_UIDS", f"{first}-{first + 1}")
    with paused(scratch, project) as run:
        subprocess.run(["chattr", "+i", project / "a.txt"], check=True)
        (project / "go").touch()
        run.communicate(timeout=60)
    try:
        receipt = receipt_in(scratch / "out")
        assert (run.returncode, receipt["ownership"]["unrestored"]) == (3, ["a.txt"])
        done = cli("check", MEDIAN)
        assert (done.returncode, "no two uids are free" in done.stderr) == (2, True)
    finally:
        subprocess.run(["chattr", "-i", project / "a.txt"], check=True)
    assert cli("check", MEDIAN).returncode == 1
    assert owners(project) == {OWNER}


def test_a_workspace_that_was_moved_or_deleted_meanwhile(scratch, project, private_state):
    crash(scratch, project)
    moved = project.rename(scratch / "moved")
    assert (cli("recover").returncode, owners(moved)) == (0, {OWNER})
    for leftover in (scratch / "out", moved / "ready"):
        subprocess.run(["rm", "-r", leftover], check=True)
    crash(scratch, moved)
    shutil.rmtree(moved)
    # Without this capability, as in a container, deleted cannot be told from moved.
    blind = ["setpriv", "--bounding-set", "-dac_read_search", *support.command_line("recover")]
    done = subprocess.run(blind, capture_output=True, text=True)
    assert (done.returncode, "--forget" in done.stderr) == (3, True)
    (run_id,) = [path.name for path in private_state.glob("live/*")]
    assert cli("recover", "--forget", run_id).returncode == 0
    machine.assert_nothing_left(private_state)


FULL_DISK = """
mkdir "$S/disk"; mount -t tmpfs -o size=16m,mode=755 t "$S/disk"; export HARNESS_STATE=$S/disk/state
fill() { cat /dev/zero > "$S/disk/filler" 2>/dev/null || true; }
$HARNESS run "$T" --script "$C" --workspace "$P" --out "$S/out" & run=$!
until [ -e "$P/ready" ]; do sleep 0.01; done
%s
wait $run || true
stat -c %%u "$P" "$P/ready"
fill; $HARNESS recover >&2 || true
stat -c %%u "$P" "$P/ready"
fill; $HARNESS run "$T" --script "$C" --workspace "$P" || echo $?
rm "$S/disk/filler"; $HARNESS recover >&2; find "$HARNESS_STATE"/{live,leases} -mindepth 1
"""


@pytest.mark.parametrize("ending", ['fill; mv "$S/go" "$P"', "kill -9 $run"], ids=["live", "dead"])
def test_a_full_disk_does_not_keep_the_workspace(scratch, project, ending):
    task, calls = make_task(scratch / "task"), script(scratch, f"{PAUSE}; seq 5000")
    # It is the owner's, since the full disk may end the worker before it removes this file.
    os.chown(support.write_files(scratch, {"go": ""}) / "go", *OWNER)
    done = machine.in_private_mounts(FULL_DISK % ending, S=scratch, T=task, C=calls, P=project)
    assert done.stdout.split()[2:] == ["4101", "4101", "2"], done.stderr
    assert "Traceback" not in done.stderr and owners(project) == {OWNER}
    assert receipt_in(scratch / "out")["ownership"]["unrestored"] == []


def test_20_runs_at_once_share_no_uid_and_see_nothing_of_each_other(scratch, private_state):
    look = f"ls {private_state}/live/*/root/*/workspace {scratch}/out* 2>/dev/null; ls . $TMPDIR"
    calls = script(scratch, f"touch $TMPDIR/mine-$UID; {PAUSE}", look)
    args = ("run", make_task(scratch / "task"), "--script", calls)
    with ExitStack() as stack:
        runs = [
            stack.enter_context(machine.running(*args, "--out", scratch / f"out{n}", level=level))
            for n, level in enumerate(["full", "reduced"] * 10)
        ]
        pattern = "live/*/root/worker/workspace/ready"
        wait_for(lambda: len(list(private_state.glob(pattern))) == 20, timeout=200)
        for ready in private_state.glob(pattern):
            (ready.parent / "go").touch()
        assert [run.wait(200) for run in runs] == [0] * 20
    uids = set()
    for out in scratch.glob("out*"):
        isolation = receipt_in(out)["isolation"]
        uids |= {isolation["worker_uid"], isolation["check_uid"]}
        seen = [name for name in support.tool_results(out)[1]["output"].split() if name[-1] != ":"]
        assert seen == ["ready", f"mine-{isolation['worker_uid']}"]
    assert len(uids) == 40
    machine.assert_nothing_left(private_state)


def test_a_record_from_a_later_release_is_left_alone(scratch, private_state):
    cli("recover")
    support.write_files(private_state / "live/x", {"record": json.dumps({"schema": 2}) + "\n"})
    done = cli("recover")
    assert (done.returncode, "later release" in done.stderr) == (3, True)
    assert (private_state / "live/x/record").exists()


def test_a_retry_that_cleared_the_output_folder_gets_it(scratch, project, private_state):
    crash(scratch, project)
    shutil.rmtree(scratch / "out")
    assert cli("run", MEDIAN, "--solution", "--out", scratch / "out").returncode == 0
    (dead,) = private_state.glob("runs/*")
    assert (receipt_in(dead)["end_reason"], cli("verify", dead.name).returncode) == ("crashed", 0)


def test_of_two_runs_with_one_output_folder_one_is_refused(scratch, private_state):
    args = ("check", make_task(scratch / "task"), "--out", scratch / "out")
    with machine.running(*args) as one, machine.running(*args) as other:
        assert sorted([one.wait(60), other.wait(60)]) == [0, 2]
    machine.assert_nothing_left(private_state)

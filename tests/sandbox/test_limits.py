"""A run that exhausts a limit, or kills its helper, is still graded."""

import json

import pytest

from tests import machine, support
from tests.support import TRUE_CHECK, make_task, script

HOG = "python3 -c 'b = bytearray(%d << 20); b[::4096] = bytes(len(b[::4096]))'"
FORKS = (
    "python3 -c 'import os, time\nfor _ in range(%d): os.fork() or (time.sleep(1), os._exit(0))'"
)


def limits(check=None, **keys):
    lines = "".join(f"{key} = {value}\n" for key, value in keys.items())
    command = f"[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = {json.dumps(check)}"
    return f"[limits]\n{lines}{command if check else TRUE_CHECK}"


@pytest.mark.parametrize("enforcer", ["cgroup", "rlimit"])
def test_memory_and_processes_are_limited(scratch, enforcer):
    task = make_task(scratch / "task", toml=limits(memory_mb=200, processes=20))
    calls = script(scratch, HOG % 50, HOG % 400, FORKS % 5, FORKS % 50)
    no_cgroups = "umount -R /sys/fs/cgroup; " if enforcer == "rlimit" else ""
    done = machine.in_private_mounts(
        no_cgroups + '$HARNESS run "$T" --script "$S" --out "$O" --strict',
        T=task,
        S=calls,
        O=scratch / "out",
    )
    assert done.returncode == 0, done.stderr
    assert [r["ok"] for r in support.tool_results(scratch / "out")] == [True, False, True, False]
    enforced = support.receipt_in(scratch / "out")["isolation"]["limits"]
    expected = enforcer if machine.cgroups.homes() else "rlimit"
    assert {enforced[name].split()[0] for name in ("memory_mb", "processes")} == {expected}


@pytest.mark.parametrize(
    ("keys", "within", "beyond"),
    [
        ({"memory_mb": 200}, HOG % 50, HOG % 400),
        ({"processes": 20}, FORKS % 5, FORKS % 50),
        ({"disk_mb": 8}, "head -c 4M /dev/zero > f", "head -c 16M /dev/zero > f"),
    ],
    ids=["memory", "processes", "disk"],
)
def test_a_check_that_exhausts_a_limit_fails(play, level, keys, within, beyond):
    assert play(toml=limits(within, **keys)).status == 0
    assert play(toml=limits(beyond, **keys)).status == 1


def test_many_small_files_reach_the_disk_limit(play, level):
    write = "for i in $(seq %d); do head -c 1M /dev/zero > $TMPDIR/$i; done; sleep %s"
    assert play(write % (4, 0.3), toml=limits(disk_mb=8)).receipt["end_reason"] == "finished"
    ran = play(write % (20, 60), toml=limits(disk_mb=8))
    assert (ran.status, ran.receipt["end_reason"]) == (0, "disk_limit")


def test_space_that_is_reserved_and_never_written_reaches_the_disk_limit(play):
    reserve = "touch $TMPDIR/f; fallocate --keep-size -l %dM $TMPDIR/f; sleep %s"
    assert play(reserve % (4, 0.3), toml=limits(disk_mb=8)).receipt["end_reason"] == "finished"
    assert play(reserve % (64, 60), toml=limits(disk_mb=8)).receipt["end_reason"] == "disk_limit"


FILLERS = {
    "file": "cat /dev/urandom > big",
    "tmp": "cat /dev/urandom > $TMPDIR/big; seq 5000",
    "at once": "fallocate -l $(($(stat -f -c %a .) * 4096)) big",
    "deleted": "exec 3> big; rm big; cat /dev/zero >&3; sleep 60 & seq 5000",
    "inodes": "seq 5000 | xargs mkdir",
}


@pytest.mark.parametrize("filler", FILLERS.values(), ids=FILLERS)
def test_a_worker_that_fills_the_disk_is_still_graded(scratch, filler):
    done = machine.in_private_mounts(
        """mkdir "$S/small"; mount -t tmpfs -o size=24m,nr_inodes=2000,mode=755 t "$S/small"
        HARNESS_STATE=$S/small/state $HARNESS run "$T" --script "$C" --json""",
        S=scratch,
        T=make_task(scratch / "task", toml=limits("head -c 3M /dev/urandom")),
        C=script(scratch, filler),
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["end_reason"] == "disk_limit"


def test_a_worker_that_kills_its_helper_is_graded(play, level):
    ran = play("touch x; kill -KILL $PPID", "true", toml=limits("test -e x"))
    assert (ran.status, ran.receipt["end_reason"]) == (0, "helper_lost")


def test_a_worker_that_stops_its_helper_is_graded(scratch, monkeypatch):
    import harness

    monkeypatch.setattr("harness.sandbox.helper.GRACE_S", 1)
    agent = harness.ScriptAgent(script(scratch, "kill -STOP $PPID"))
    receipt = harness.run_task(make_task(scratch / "task", toml=limits(command_s=1)), agent)
    assert (receipt.verdict, receipt.end_reason) == ("pass", "helper_lost")


def test_a_huge_sparse_file_and_many_links_cost_no_disk_to_clone(play, level):
    make = "truncate -s 9G hole; yes | head -c 1M > f; for i in $(seq 12); do ln f l$i; done"
    ran = play(make, toml=limits("test $(du -sm . | cut -f1) -lt 10"))
    assert (ran.oks, ran.status) == ([True], 0), ran.console
    assert ran.findings("patch_incomplete") == ["hole"]

"""A sandbox that copies its mounts from a template is like one that makes them."""

import sys

import psutil

import harness
from tests import machine
from tests.support import TRUE_CHECK, make_task

USES_A_TEMPLATE = "grep -q ' /etc/passwd ' /proc/self/mountinfo"
LOOK = r"""
    find /dev /etc /run -printf '%p %y %m %l\n' | sort; cat /etc/passwd /run/harness/bin/*
    find /sys -maxdepth 4 | sort; find /dev /etc /run /sys -writable | sort
    echo > /dev/null && head -c3 /dev/zero | wc -c && python3 -c 'import os; os.openpty()'
"""
# It runs in a private mount namespace, where /etc/ssl/certs is a folder of the test's own.
ACROSS_A_CHANGE = f"""
import os, harness

def look():
    with harness.Run(os.environ["TASK"], launcher=launcher, hide=["/etc/ssl/certs/key"]) as run:
        command = "cd /etc; cat services ssl/certs/open ssl/certs/key ssl/certs/key/* 2>&-"
        print(*run.call("bash", command=command).output.split())
        return run.call("bash", command={USES_A_TEMPLATE!r}).ok

with harness.Launcher() as launcher:
    assert any(look() for _ in range(5))
    assert os.system(os.environ["CHANGE"]) == 0
    look()
"""


def say(run, command):
    return run.call("bash", command=command).output


def warm_up(task, launcher):
    """What each run saw, up to the first that had a template."""
    seen = []
    for _ in range(5):
        with harness.Run(task, launcher=launcher) as run:
            seen.append(say(run, LOOK))
            if run.call("bash", command=USES_A_TEMPLATE).ok:
                return seen
    raise AssertionError("no sandbox had a template")


def test_a_template_changes_nothing_that_a_sandbox_sees_or_can_write_and_is_closed(scratch):
    before = psutil.Process().num_fds()
    with harness.Launcher() as launcher:
        first, *_, last = warm_up(make_task(scratch), launcher)
    assert last == first and "worker:x:" in last and last.endswith("3\n")
    assert psutil.Process().num_fds() <= before


def test_runs_that_share_a_template_share_no_account_file_or_limit(scratch):
    task = make_task(scratch / "task")
    small = make_task(scratch / "small", toml=f"[limits]\nprocesses = 33\n{TRUE_CHECK}")
    with harness.Launcher() as launcher:
        warm_up(task, launcher)
        with (
            harness.Run(task, launcher=launcher) as one,
            harness.Run(small, launcher=launcher) as other,
        ):
            assert say(one, "touch /dev/shm/mine; ls /dev/shm") == "mine\n"
            assert say(other, "ls /dev/shm") == ""
            limit = "cd /sys/fs/cgroup; cat pids.max pids/pids.max 2>&-; :"
            limits = say(one, limit), say(other, limit)
            assert say(one, "id -u") != say(other, "id -u")
            for run in (one, other):
                assert say(run, f"{USES_A_TEMPLATE} && id -un") == "worker\n"
            receipt = other.finish()
    if receipt.isolation.limits["processes"] != "rlimit":
        assert limits[0] != limits[1] == "34\n"


def looks_across(scratch, set_up, change):
    done = machine.in_private_mounts(
        f"""cd "$DIR"; echo old > old; mount --bind old /etc/services; mount -t tmpfs x /etc/ssl/certs
        cd /etc/ssl/certs; echo shown > open; {set_up}; {sys.executable} -P -c "$PROGRAM" """,
        DIR=scratch,
        TASK=make_task(scratch / "task"),
        PROGRAM=ACROSS_A_CHANGE,
        CHANGE=change,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_file_that_the_host_replaces_is_seen_anew(scratch):
    change = 'echo new > "$DIR/new"; mount --bind "$DIR/new" /etc/services'
    *_, before, after = looks_across(scratch, "true", change)
    assert before.startswith("old shown") and after.startswith("new shown")


def test_a_hidden_file_that_the_host_replaces_stays_hidden(scratch):
    looks = looks_across(scratch, "echo secret > key", "echo secret > next; mv next key")
    assert all("shown" in look and "secret" not in look for look in looks)


def test_a_hidden_folder_that_the_host_replaces_stays_hidden(scratch):
    make = "mkdir key; echo secret > key/part"
    looks = looks_across(scratch, make, f"rm -r key; {make}")
    assert all("shown" in look and "secret" not in look for look in looks)

"""A sandbox that copies its mounts from a template is like one that makes them."""

import sys

import psutil

import harness
from harness.sandbox import levels
from harness.sandbox.launcher import LIB
from harness.sandbox.view import python_folders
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
        command = "cd /etc; cat services ssl/certs/open ssl/certs/key ssl/certs/*/* 2>&-"
        print(*run.call("bash", command=command).output.split())
        return run.call("bash", command={USES_A_TEMPLATE!r}).ok

with harness.Launcher() as launcher:
    assert any(look() for _ in range(5))
    assert os.system(os.environ["CHANGE"]) == 0
    look()
"""
FIVE_RUNS = """
import os, harness

with harness.Launcher() as launcher:
    for _ in range(5):
        with harness.Run(os.environ["TASK"], launcher=launcher, strict=True) as run:
            print(run.call("bash", command="head -1 /etc/services").output)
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


def test_a_volume_that_the_host_unmounts_is_gone(scratch):
    mount = "mkdir volume; mount -t tmpfs x volume; echo mounted > volume/file"
    *_, before, after = looks_across(scratch, mount, "umount volume")
    assert "mounted" in before and "mounted" not in after


def test_a_harness_in_a_chroot_shows_nothing_of_the_system_around_it(scratch):
    make_task(scratch / "task")
    done = machine.in_private_mounts(
        f"""cd "$DIR"; mount -t tmpfs x /run; mkdir /run/harness
        mkdir root; mount -t tmpfs -o mode=755 x root; cd root; mkdir etc; cp -r ../task .
        for path in /usr /bin /lib /lib64 /dev /proc /sys {" ".join(python_folders())} {LIB}; do
            if [ -L $path ]; then cp -P $path .
            elif [ -e $path ] && [ ! -e .$path ]; then mkdir -p .$path; mount --rbind $path .$path; fi
        done
        echo inner > etc/services; chroot . {sys.executable} -P -c "$PROGRAM" """,
        DIR=scratch,
        HARNESS_STATE="/state",
        TASK="/task",
        PROGRAM=FIVE_RUNS,
    )
    assert done.stdout.split() == ["inner"] * 5, done.stderr


def test_without_pivot_root_no_template_keeps_the_hosts_mounts(scratch):
    deny = (
        "from harness_helpers.privileged import seccomp as s, syscalls; import os\n"
        "number = {'x86_64': 155, 'aarch64': 41}[os.uname().machine]\n"
        "rule = s._op(s._LOAD, 0) + s._op(s._EQUAL, number, 0, 1) + s._fail(1) + s._ALLOW\n"
        "syscalls.seccomp_filter(rule)\n"
    )
    done = machine.in_private_mounts(
        f'{sys.executable} -P -c "$PROGRAM"',
        TASK=make_task(scratch),
        PROGRAM=f"{deny}{FIVE_RUNS}    assert list(launcher.templates.built.values()) == [None]",
    )
    assert done.returncode == 0, done.stderr


def test_a_root_that_cannot_be_built_is_never_taken_for_ready():
    with harness.Launcher() as launcher:
        assert "recursion" in levels.try_steps(launcher, [("folder", "/a" * 1200)])
        assert levels.try_steps(launcher, [("folder", "/a")]) is None

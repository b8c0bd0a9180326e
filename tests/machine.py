"""Looking at the machine from outside the harness."""

import glob
import os
import stat
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from harness.sandbox import cgroups
from harness.trees.walk import walk
from tests import support

OWNER = (4101, 4102)
OTHER = (4201, 4202)


def as_user(command, user=OWNER):
    return subprocess.run(
        ["sh", "-c", command],
        user=user[0],
        group=user[1],
        extra_groups=[],
        env={"PATH": os.defpath, "HOME": "/nonexistent"},
        cwd="/",
        capture_output=True,
        text=True,
    )


def snapshot(folder):
    """Owner, group, mode, extended attributes and file mtime of every entry."""
    found = {}
    top = os.open(folder, os.O_RDONLY)
    try:
        for visit in walk(top):
            for name in (".", *visit.files, *visit.others):
                path = f"/proc/self/fd/{visit.fd}/{name}"
                status = os.lstat(path)
                names = os.listxattr(path, follow_symlinks=False)
                found[os.path.normpath(visit.prefix + name)] = (
                    (status.st_uid, status.st_gid),
                    oct(status.st_mode),
                    {n: os.getxattr(path, n, follow_symlinks=False) for n in names},
                    None if stat.S_ISDIR(status.st_mode) else status.st_mtime_ns,
                )
    finally:
        os.close(top)
    return found


def owners(folder):
    return {facts[0] for facts in snapshot(folder).values()}


def mode(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def processes_with(marker):
    """Live processes with `marker` as one of their arguments."""
    return [p for p in psutil.process_iter(["cmdline"]) if marker in (p.info["cmdline"] or ())]


def descendants(pid, name):
    found = []
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                found += [child] if child.name()[:15] == name[:15] else []
    return found


def assert_nothing_left(state, run_ids=()):
    for name in ("live", "leases"):
        assert not list((state / name).glob("*")), f"{name} is not empty"
    assert str(state) not in Path("/proc/self/mountinfo").read_text()
    for run_id in {*run_ids, *(path.name for path in (state / "sealed").glob("*"))}:
        assert not cgroups_of(run_id)


def cgroups_of(run_id):
    homes = cgroups.homes().values()
    return [path for home in homes for path in glob.glob(f"{home.folder}/harness-{run_id}-*")]


@contextmanager
def running(*args, level="full", **more):
    """The command line in the background. It is killed, and recovered from, if the test fails."""
    command = support.command_line(*args, level=level)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **more
    ) as run:
        try:
            yield run
        except BaseException:
            run.kill()
            run.wait()
            support.cli("recover")
            raise


def in_private_mounts(script, **env):
    """Run a shell script in a mount namespace of its own. $HARNESS runs the command line."""
    env = {**os.environ, **{k: str(v) for k, v in env.items()}}
    env["HARNESS"] = f"{sys.executable} -P -m harness"
    command = ["unshare", "--mount", "--propagation", "private", "bash", "-euc", script]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

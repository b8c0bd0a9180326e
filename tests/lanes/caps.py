"""Running a command that may go wrong, under caps on memory, processes, time and disk."""

import os
import subprocess
import uuid
from contextlib import contextmanager
from typing import NamedTuple

from harness_helpers.privileged import syscalls

from harness.sandbox import cgroups

PROCESSES = 300
_JOIN = 'until [ "$1" = -- ]; do echo $$ > "$1"; shift; done; shift; exec "$@"'
# When the first process of a PID namespace ends, the kernel ends all the others.
_OWN_PIDS = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Done(NamedTuple):
    status: int
    said: str
    """Both output streams."""
    cpu_s: float
    peak_mb: int
    """Of all its processes together, with the files that they wrote."""


@contextmanager
def small_disk(folder, megabytes):
    """Mounts a tmpfs on `folder`, which only this process and its children see."""
    syscalls.unshare(syscalls.CLONE_NEWNS)
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    options = f"size={megabytes}m,nr_inodes=500k,mode=755"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "small", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def run_capped(command, disk, *, memory_mb, cpu_s, wall_s, cwd=None):
    """`disk`, from `small_disk`, takes the output and temporary files, and counts as memory."""
    group = cgroups.Group(f"capped-{uuid.uuid4().hex}", memory_mb, PROCESSES, lambda folders: None)
    try:
        assert not group.rlimits, "this lane needs cgroups for memory and processes"
        prefix = ["sh", "-ec", _JOIN, "sh", *group.procs_files, "--", *_OWN_PIDS]
        prefix += ["timeout", "--kill-after=5", str(wall_s)]
        # With this, most excess shows as a MemoryError with its place, and not as a kill.
        prefix += ["prlimit", f"--data={memory_mb * 3 // 4 << 20}", f"--cpu={cpu_s}", "--core=0"]
        with open(disk / "said", "w+", errors="replace") as said:
            process = subprocess.Popen(
                [*prefix, *command],
                cwd=cwd,
                env={**os.environ, "TMPDIR": str(disk)},
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
            )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            said.seek(0)
            seconds = usage.ru_utime + usage.ru_stime
            return Done(process.returncode, said.read(), seconds, (group.peak_memory() or 0) >> 20)
    finally:
        for top in group.folders:
            for folder, _, _ in os.walk(top, topdown=False):
                cgroups.remove(folder)

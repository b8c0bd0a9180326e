"""Ending and counting the processes of a leased uid, where no PID namespace holds them.

A scan of /proc misses a process that keeps changing its PID. These two ask the kernel, which
answers for all of a uid's processes at one instant.
"""

import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress

from harness_helpers.privileged import drop


def kill_all_of(uid: int) -> bool:
    """Send SIGKILL to every process of `uid`. Returns False if one killed the sender first."""

    def kill() -> None:
        # With any privilege left, a signal to -1 would reach the whole machine.
        with open("/proc/self/status") as file:
            powerless = "CapEff:\t0000000000000000\n" in file.read()
        if not powerless or os.getresuid() != (uid, uid, uid):
            raise PermissionError
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)

    return _as(uid, kill)


def has_at_most(uid: int, tasks: int) -> bool:
    """Whether `uid` has no more than so many tasks, zombies included, in any PID namespace."""

    def fork_within_limit() -> None:
        resource.setrlimit(resource.RLIMIT_NPROC, (tasks + 2, tasks + 2))
        if os.fork() == 0:
            os._exit(0)
        os.wait()

    return _as(uid, fork_within_limit)


def _as(uid: int, action: Callable[[], None]) -> bool:
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            drop.close_all_but(())
            drop.become(uid)
            action()
            status = 0
        finally:
            os._exit(status)
    status = os.waitpid(pid, os.WUNTRACED)[1]
    if os.WIFSTOPPED(status):
        os.kill(pid, signal.SIGKILL)
        status = os.waitpid(pid, 0)[1]
    return status == 0

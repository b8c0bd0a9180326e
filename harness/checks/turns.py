"""Checks take turns at the cores, so that a busy machine does not make a correct one time out."""

import fcntl
import math
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.forks import PerProcess, Unshared

_POLL_S = 0.01
_PATIENCE_S = 0.2
# Only the thread at the head of this process's queue polls, however many are waiting.
_head_of_queue = PerProcess(threading.Lock)


@contextmanager
def turn(state: Path, deadline: float, raise_if_cancelled: Callable[[], None]) -> Iterator[bool]:
    """Hold one core among all checks of the state folder. False if `deadline` came first.

    A turn is a lock on one byte of a file. The kernel frees it when its holder dies.
    """
    with Unshared.open(state / "turns", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW) as fd:
        try:
            yield _wait(fd, deadline, raise_if_cancelled)
        finally:
            # Closing is not enough while a program that is being started has a copy.
            _lock(fd, fcntl.F_UNLCK, 0, 0)


def _wait(fd: int, deadline: float, raise_if_cancelled: Callable[[], None]) -> bool:
    head_of_queue = _head_of_queue.value

    def in_time() -> bool:
        raise_if_cancelled()
        return time.monotonic() < deadline

    while not head_of_queue.acquire(timeout=_PATIENCE_S):
        if not in_time():
            return False
    try:
        # Any quota pays for the first core, so it is read only if that one is taken.
        if in_time() and _lock(fd, fcntl.F_WRLCK, min(os.sched_getaffinity(0)), 1):
            return True
        cores = usable_cores()
        while in_time():
            if any(_lock(fd, fcntl.F_WRLCK, core, 1) for core in cores):
                return True
            time.sleep(_POLL_S)
        return False
    finally:
        head_of_queue.release()


def _lock(fd: int, kind: int, start: int, size: int) -> bool:
    """The lock belongs to the open file, not to the process, so threads exclude each other too."""
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, 0, start, size, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


def usable_cores() -> list[int]:
    """The cores that this process may run on, or as many of them as its container's quota pays."""
    cores = sorted(os.sched_getaffinity(0))
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return cores[: math.ceil(quota / period)]
    return cores

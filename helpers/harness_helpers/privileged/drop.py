"""Giving up root, and all that a process inherits from it."""

import errno
import fcntl
import os
import resource
import signal
from collections.abc import Iterable, Mapping
from functools import cache

import prctl

from harness_helpers.privileged import syscalls

_ALL_SIGNALS = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})


def close_all_but(keep: Iterable[int]) -> None:
    """Close every descriptor except `keep` and the three standard streams."""
    low = 3
    for fd in sorted({fd for fd in keep if fd >= low}):
        if fd > low:
            os.closerange(low, fd)
        low = fd + 1
    os.closerange(low, min(os.sysconf("SC_OPEN_MAX"), 2**31 - 1))


def duplicate_above(fd: int, floor: int) -> int:
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, floor + 1)


def reset_signals() -> None:
    """Set signals as a new Python has them, whatever the harness's caller ignored or blocked."""
    for number in _ALL_SIGNALS:
        if signal.getsignal(number) != signal.SIG_DFL:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def become(uid: int) -> None:
    """Take `uid`, with the group of the same number, for good."""
    if uid <= 0:
        raise OSError(errno.EINVAL, "a sandbox cannot run as root")
    empty_bounding_set()
    os.setgroups([])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    # The kernel clears capabilities with the uid, unless the caller's securebits say otherwise.
    syscalls.set_capabilities(0)
    prctl.set_dumpable(0)
    try:
        os.setuid(0)
    except PermissionError:
        return
    raise OSError(errno.EPERM, "root could be regained after the drop")


@cache
def empty_bounding_set() -> None:
    """The set limits only what an exec can gain, so the launcher empties it for its children."""
    capability = 0
    while syscalls.drop_bounding_capability(capability):
        capability += 1


def rename(title: str) -> None:
    """Take a title with no "python" in it, which an agent's `pkill -f python` then misses."""
    prctl.set_name(title)
    syscalls.set_title(title)


def set_limits(limits: Mapping[str, int]) -> None:
    for name, value in {**limits, "CORE": 0}.items():
        kind = getattr(resource, f"RLIMIT_{name}")
        ceiling = resource.getrlimit(kind)[1]
        if ceiling != resource.RLIM_INFINITY:
            value = min(value, ceiling)
        resource.setrlimit(kind, (value, value))

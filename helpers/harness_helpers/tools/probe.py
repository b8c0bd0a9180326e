"""Trying the boundary from inside, before the worker's first command."""

import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from harness_helpers.privileged import syscalls

_STATUS = ("Uid", "Gid", "Groups", "CapPrm", "CapEff", "CapBnd", "NoNewPrivs", "Seccomp")


def look_around(hidden: Sequence[str], system: Sequence[str]) -> dict[str, object]:
    with open("/proc/self/status") as file:
        status = dict(line.split(":", 1) for line in file)
    return {
        **{name: status.get(name, "?").split() for name in _STATUS},
        "namespaces": {
            kind: os.readlink(f"/proc/self/ns/{kind}")
            for kind in ("pid", "mnt", "net", "ipc", "uts")
        },
        "processes": sum(name.isdigit() for name in os.listdir("/proc")),
        "opened": {path: _inode(path) for path in hidden},
        "writable": [path for path in system if os.access(path, os.W_OK)],
        # In an image, the helper keeps the namespace's root as its saved uid.
        "root": os.getresuid()[2] == 0 or _works(partial(os.setuid, 0)),
        "uid_map": _words("/proc/self/uid_map"),
        "gid_map": _words("/proc/self/gid_map"),
        "user_namespace": _works(partial(syscalls.unshare, syscalls.CLONE_NEWUSER)),
        "sockets": _works(lambda: socket.socket().close()),
    }


def _words(path: str) -> list[str]:
    with suppress(OSError), open(path) as file:
        return file.read().split()
    return []


def _inode(path: str) -> tuple[int, int] | None:
    """Of what the path opens. That may be a cover, or something else of the same name."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    status = os.fstat(fd)
    os.close(fd)
    return status.st_dev, status.st_ino


def _works(attempt: Callable[[], None]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True

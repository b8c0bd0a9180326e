"""What a sandbox may open at the reduced level, where it has no mounts of its own."""

import os
import stat
from collections.abc import Iterable

from harness_helpers.privileged import syscalls

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_TRUNCATE, _DEVICE_IOCTL = 1 << 14, 1 << 15
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_IOCTL
_RIGHTS_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15}
_ABSTRACT_SOCKETS_AND_SIGNALS = 3


def restrict(readable: Iterable[str], writable: Iterable[str]) -> None:
    abi = syscalls.landlock_abi()
    everything = (1 << _RIGHTS_BY_ABI.get(abi, 16)) - 1
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= 6 else 0
    ruleset = syscalls.landlock_create_ruleset(everything, scopes)
    try:
        for path in readable:
            _grant(ruleset, path, _EXECUTE | _READ_FILE | _READ_FOLDER)
        for path in writable:
            _grant(ruleset, path, everything)
        syscalls.landlock_restrict_self(ruleset)
    finally:
        os.close(ruleset)


def _grant(ruleset: int, path: str, access: int) -> None:
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except FileNotFoundError:
        return
    try:
        mode = os.fstat(fd).st_mode
        if not stat.S_ISLNK(mode):
            syscalls.landlock_add_rule(
                ruleset, fd, access if stat.S_ISDIR(mode) else access & _FOR_FILES
            )
    finally:
        os.close(fd)

"""The system calls that no sandbox gets, as a seccomp filter."""

import errno
import fcntl
import os
import socket
import struct
from functools import cache

from harness_helpers.privileged import syscalls

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_NUMBERS = {
    "add_key": (248, 217),
    "bpf": (321, 280),
    "clone": (56, 220),
    "clone3": (435, 435),
    "fcntl": (72, 25),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
    "msgctl": (71, 187),
    "msgget": (68, 186),
    "msgrcv": (70, 188),
    "msgsnd": (69, 189),
    "request_key": (249, 218),
    "semctl": (66, 191),
    "semget": (64, 190),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "shmget": (29, 194),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
# Keyrings outlive a run and belong to the uid, which a later run reuses.
_ALWAYS = ("add_key", "request_key", "keyctl", "bpf", "userfaultfd")
_IPC = [name for name in _NUMBERS if name.startswith(("mq_", "msg", "sem", "shm"))]

_LOAD, _AND, _EQUAL, _AT_LEAST, _ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_X32 = 0x40000000


def _op(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _fail(code: int) -> bytes:
    return _op(_RETURN, 0x00050000 | code)


_ALLOW = _op(_RETURN, 0x7FFF0000)


def _argument(index: int) -> bytes:
    return _op(_LOAD, 16 + 8 * index)


def _deny_if(index: int, test: int, value: int) -> bytes:
    return _argument(index) + _op(test, value, 0, 1) + _fail(errno.EPERM) + _ALLOW


def _connected_pairs_only() -> bytes:
    """Deny datagram pairs, since such a socket could send to any named socket of the host."""
    stream = _op(_EQUAL, socket.SOCK_STREAM, 2, 0)
    packets = _op(_EQUAL, socket.SOCK_SEQPACKET, 1, 0)
    return _argument(1) + _op(_AND, 0xF) + stream + packets + _fail(errno.EPERM) + _ALLOW


def install(*, own_ipc: bool, sockets: bool) -> None:
    syscalls.seccomp_filter(assemble(own_ipc, sockets))


@cache
def assemble(own_ipc: bool, sockets: bool) -> bytes:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"seccomp rules exist for x86_64 and aarch64, not {machine}")
    column, architecture = _ARCHITECTURES[machine]
    rules = dict.fromkeys([*_ALWAYS, *([] if own_ipc else _IPC)], _fail(errno.EPERM))
    # A filter cannot read these two calls' arguments. On ENOSYS, programs use the older calls.
    rules["clone3"] = rules["io_uring_setup"] = _fail(errno.ENOSYS)
    rules["clone"] = rules["unshare"] = _deny_if(0, _ANY_BIT, syscalls.CLONE_NEWUSER)
    # A lease on a file would make root wait when it reads the tree.
    rules["fcntl"] = _deny_if(1, _EQUAL, fcntl.F_SETLEASE)
    if sockets:
        rules["socket"] = _deny_if(0, _EQUAL, socket.AF_VSOCK)
    else:
        rules["socket"] = _fail(errno.EPERM)
        rules["socketpair"] = _connected_pairs_only()
    program = _op(_LOAD, 4) + _op(_EQUAL, architecture, 1, 0) + _fail(errno.ENOSYS)
    program += _op(_LOAD, 0) + _op(_AT_LEAST, _X32, 0, 1) + _fail(errno.ENOSYS)
    for name, rule in rules.items():
        program += _op(_EQUAL, _NUMBERS[name][column], 0, len(rule) // 8) + rule
    return program + _ALLOW

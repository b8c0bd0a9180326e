"""User namespaces: making one for an idmapped mount or an image, and becoming its root."""

import errno
import os
import socket

import prctl

from harness_helpers.privileged import syscalls
from harness_helpers.privileged.image_root import CAPABILITIES, RANGE_SIZE


def make_namespace(id_map: str) -> int:
    """A descriptor of a new user namespace that no process is in. It needs the host's /proc."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        child = os.fork()
        if child == 0:
            try:
                ours.close()
                syscalls.unshare(syscalls.CLONE_NEWUSER)
                # This is its number in /proc, which differs from `child` in a PID namespace.
                theirs.send(os.readlink(b"/proc/self"))
                theirs.recv(1)
            finally:
                os._exit(0)
        try:
            theirs.close()
            if not (pid := ours.recv(16).decode()):
                raise OSError("a user namespace cannot be made")
            for name in ("uid_map", "gid_map"):
                with open(f"/proc/{pid}/{name}", "w") as file:
                    file.write(id_map)
            return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
        finally:
            ours.close()
            os.waitpid(child, 0)


def make_range_namespace(first: int, on_disk: int = 0) -> int:
    """A namespace whose ids from `on_disk` up are the host's from `first` up."""
    if first < RANGE_SIZE:
        raise OSError(errno.EINVAL, "a sandbox cannot have the ids of the host's accounts")
    return make_namespace(f"{on_disk} {first} {RANGE_SIZE}\n")


def become_root_of(namespace: int) -> None:
    """Give up the host's root for good: no process can go back to a parent user namespace."""
    syscalls.setns(namespace, syscalls.CLONE_NEWUSER)
    os.close(namespace)
    os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    # Entering the namespace filled the bounding set again.
    for number in range(64):
        if not CAPABILITIES >> number & 1:
            syscalls.drop_bounding_capability(number)
    syscalls.set_capabilities(CAPABILITIES)
    prctl.set_dumpable(0)

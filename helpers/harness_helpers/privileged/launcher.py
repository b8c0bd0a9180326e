"""The launcher: a small root process, with one thread and no secret, that forks every sandbox.

    harness ──control──> launcher ──fork──> init (root) ──fork──> payload (a leased uid)
       └───────────────channel──────────────┘

It is started with an empty environment, and never gets a sandbox's description, which the harness
sends to the init. So nothing of one sandbox is in the memory of the next.
"""

import gc
import os
import select
import socket
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from harness_helpers.privileged import drop, init, seccomp, syscalls, users, wire


def main(control_fd: int, harness_pidfd: int) -> NoReturn:
    control = socket.socket(fileno=control_fd)
    # An editable install adds folders that a sandbox cannot see, or that its worker could make.
    prefixes = tuple(os.path.join(prefix, "") for prefix in (sys.prefix, sys.base_prefix))
    sys.path[:] = [entry for entry in sys.path if entry.startswith(prefixes)]
    drop.rename("harness-launcher")
    drop.reset_signals()
    # These two are done once here to save time. If one fails, each sandbox reports the failure.
    with suppress(OSError):
        drop.empty_bounding_set()
        seccomp.assemble(True, True)
    gc.disable()
    launcher = _Launcher(control)
    poll = launcher.poll
    poll.register(control, select.POLLIN)
    poll.register(harness_pidfd, select.POLLIN)
    try:
        while True:
            for fd, _ in poll.poll():
                if fd == harness_pidfd:
                    os._exit(0)
                if fd == control_fd:
                    launcher.answer()
                else:
                    launcher.reap(fd)
    except ConnectionError:
        launcher.wait_for_children()
    # The harness waits for this exit, and Python's own clean-up would take as long as a check.
    os._exit(0)


class _Launcher:
    """Answers the harness's requests, and reaps the inits that it has forked."""

    def __init__(self, control: socket.socket) -> None:
        self.poll = select.poll()
        self._control = control
        self._children: dict[int, int] = {}
        self._own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)
        self._self = os.pidfd_open(os.getpid())
        self._idmap: tuple[list[int], int] | None = None

    def answer(self) -> None:
        request, fds = wire.receive_with_fds(self._control)
        try:
            if "preload" in request:
                import_module("harness_helpers.runner").preload(request["preload"])
                gc.freeze()
                return
            if "fds" not in request:
                with suppress(OSError):  # The fork that needs it then reports the failure.
                    self._user_namespace(request["idmap"])
                return
            named = dict(zip(request["fds"], fds, strict=True))
            try:
                if request["idmap"]:
                    named["idmap"] = self._user_namespace(request["idmap"])
                pid, pidfd = self._fork_init(request["full"], named | {"launcher": self._self})
            except OSError as error:
                wire.send(self._control, {"failed": error.strerror or str(error)})
            else:
                wire.send(self._control, {"pid": pid}, [pidfd])
        finally:
            for fd in fds:
                os.close(fd)

    def _fork_init(self, full: bool, fds: dict[str, int]) -> tuple[int, int]:
        if full:
            syscalls.unshare(syscalls.CLONE_NEWPID)
        try:
            pid = os.fork()
            if pid == 0:
                init.main(fds)
        finally:
            # Go back to the first PID namespace, or no fork would work once the new init has gone.
            if full:
                syscalls.setns(self._own_pids, syscalls.CLONE_NEWPID)
        pidfd = os.pidfd_open(pid)
        self._children[pidfd] = pid
        self.poll.register(pidfd, select.POLLIN)
        return pid, pidfd

    def _user_namespace(self, shift: list[int]) -> int:
        """A namespace whose maps show ids from the first number as ids from the second.

        A third number says how many, if that is more than one.
        """
        if not self._idmap or self._idmap[0] != shift:
            old, new, count = (*shift, 1)[:3]
            namespace = users.make_namespace(f"0 0 1\n{old} {new} {count}\n")
            if self._idmap:
                os.close(self._idmap[1])
            self._idmap = (shift, namespace)
        return self._idmap[1]

    def reap(self, pidfd: int) -> None:
        os.waitpid(self._children.pop(pidfd), 0)
        self.poll.unregister(pidfd)
        os.close(pidfd)

    def wait_for_children(self) -> None:
        """Reap the inits before exiting, since a container's PID 1 may leave them as zombies."""
        for pidfd in list(self._children):
            if select.select([pidfd], [], [], 5)[0]:
                self.reap(pidfd)

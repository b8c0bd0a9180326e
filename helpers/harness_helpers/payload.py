"""The init's one child: it gives up root, prepares its clone, and becomes helper, check or subject.

There is no exec, so whatever the launcher imported is ready at once.
"""

import gc
import os
import signal
import socket
import sys
import traceback
from importlib import import_module
from typing import NoReturn

import prctl

from harness_helpers import drop, edits, landlock, seccomp, wire
from harness_helpers.tools import server

LINK_FD = 3
"""The helper's socket, the check's report pipe, or the subject's request FIFO."""
_PACKAGES = ("harness_helpers", "harness_helpers.tools", "harness_helpers.grading")


def main(
    spec: wire.Message, fds: dict[str, int], cgroups: list[int], setup: socket.socket
) -> NoReturn:
    status = 70
    try:
        stage = "sandbox"
        try:
            _confine(spec, fds, cgroups, setup)
            # As the leased uid, so that root never writes in a tree that the worker shaped.
            stage = "clone"
            if spec["edits"]:
                edits.apply(spec["edits"], fds["blob"])
            drop.set_limits(spec["rlimits"])
        except OSError as error:
            wire.send(setup, {"failed": explain(error), "stage": stage})
        else:
            wire.send(setup, {"ready": True})
            setup.close()
            _take_descriptors(fds)
            status = _play(spec)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _confine(
    spec: wire.Message, fds: dict[str, int], cgroups: list[int], setup: socket.socket
) -> None:
    # The launcher reset every signal, and the init changed only these.
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for fd in cgroups:
        os.write(fd, b"0")
    drop.close_all_but([setup.fileno(), *(fds[n] for n in ("output", "link", "blob") if n in fds)])
    os.setsid()
    os.chdir(spec["cwd"])
    prctl.set_no_new_privs(1)
    if not spec["full"]:
        landlock.restrict(spec["readable"], spec["writable"])
    seccomp.install(own_ipc=spec["full"], sockets=spec["sockets"])
    if spec["uid"] is not None:
        drop.become(spec["uid"])


def _take_descriptors(fds: dict[str, int]) -> None:
    wanted = [os.open(os.devnull, os.O_RDONLY), fds["output"], fds["output"], fds["link"]]
    for number, fd in enumerate([drop.duplicate_above(fd, LINK_FD) for fd in wanted]):
        os.dup2(fd, number, inheritable=number != LINK_FD)
    drop.close_all_but([LINK_FD])


def _play(spec: wire.Message) -> int:
    # After the drop: these are the task's, and must never steer a root process.
    os.environ.clear()
    os.environ.update(spec["env"])
    _relocate(spec["lib"])
    sys.dont_write_bytecode = True
    gc.freeze()
    gc.enable()
    role, config = spec["role"], spec["config"]
    if role == "trial":
        return 0
    drop.rename(f"harness-{role}")
    if role == "helper":
        return server.serve(LINK_FD)
    # Changing uid made it undumpable, which takes /proc/self/fd and /dev/stdout away.
    prctl.set_dumpable(1)
    grading = import_module("harness_helpers.grading")
    return int(grading.run_check(config) if role == "check" else grading.run_subject(config))


def _relocate(lib: str) -> None:
    """Point later imports of this package at the sandbox's copy of it."""
    for name in _PACKAGES:
        if name in sys.modules:
            sys.modules[name].__path__ = [f"{lib}/{name.replace('.', '/')}"]

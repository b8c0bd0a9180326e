"""What a sandbox's payload does once it has given up root: it becomes helper, check or subject."""

import gc
import os
import sys
from importlib import import_module

import prctl

from harness_helpers.privileged import drop, wire
from harness_helpers.tools import server

LINK_FD = 3
"""The helper's socket, the check's report pipe, or the subject's request FIFO."""


def take_descriptors(fds: dict[str, int]) -> None:
    wanted = [os.open(os.devnull, os.O_RDONLY), fds["output"], fds["output"], fds["link"]]
    for number, fd in enumerate([drop.duplicate_above(fd, LINK_FD) for fd in wanted]):
        os.dup2(fd, number, inheritable=number != LINK_FD)
    drop.close_all_but([LINK_FD])


def play(spec: wire.Message) -> int:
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
    runner = import_module("harness_helpers.runner")
    return int(runner.run_check(config) if role == "check" else runner.run_subject(config))


def _relocate(lib: str) -> None:
    """Point later imports of this package at the sandbox's copy of it."""
    for name, module in sys.modules.items():
        if name.partition(".")[0] == __package__ and hasattr(module, "__path__"):
            module.__path__ = [f"{lib}/{name.replace('.', '/')}"]

"""What a sandbox's payload does once it has given up root: it becomes helper, check or subject."""

import gc
import os
import sys
from collections.abc import Iterable
from importlib import import_module

import prctl

from harness_helpers import accounts
from harness_helpers.privileged import drop, wire
from harness_helpers.tools import server

LINK_FD = 3
"""The helper's socket, the check's report pipe, or the subject's request FIFO."""
_TOP = os.path.dirname(os.path.dirname(__file__))
_PACKAGES = [
    os.path.relpath(folder, _TOP).replace("/", ".")
    for folder, _, names in os.walk(os.path.dirname(__file__))
    if "__init__.py" in names
]


def take_descriptors(fds: dict[str, int]) -> None:
    wanted = [os.open(os.devnull, os.O_RDONLY), fds["output"], fds["output"], fds["link"]]
    for number, fd in enumerate([drop.duplicate_above(fd, LINK_FD) for fd in wanted]):
        os.dup2(fd, number, inheritable=number != LINK_FD)
    drop.close_all_but([LINK_FD])


def play(spec: wire.Message) -> int:
    # After the drop: these are the task's, and must never steer a root process.
    os.environ.clear()
    os.environ.update(spec["env"])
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


def take_account(spec: wire.Message) -> None:
    """In an image, become its user. The helper can return to the image's root, for `exec`."""
    if spec["account"]:
        accounts.switch_to(accounts.Account(*spec["account"]), for_good=spec["role"] != "helper")


def relocate_imports(spec: wire.Message) -> None:
    """Point later imports at the sandbox's copy of this package, and in an image, of Python's."""
    if spec["moved_library"]:
        old, new = spec["moved_library"]

        def moved(paths: Iterable[str]) -> list[str]:
            return [new + path[len(old) :] for path in paths if f"{path}/".startswith(f"{old}/")]

        for name, module in list(sys.modules.items()):
            if "__path__" in getattr(module, "__dict__", ()) and module.__name__ == name:
                module.__path__ = moved(module.__path__)
        sys.path[:] = moved(sys.path)
    # By name, since a fork pays to copy the page of every module that it looks at.
    for name in _PACKAGES:
        if name in sys.modules:
            sys.modules[name].__path__ = [f"{spec['lib']}/{name.replace('.', '/')}"]

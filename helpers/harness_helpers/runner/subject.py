"""The subject's first process: it forks a helper for each conversation that the check opens.

All of this runs as the worker, beside the worker's code. The check trusts none of it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import sys
import traceback
from importlib import import_module, util
from types import ModuleType
from typing import Any

from harness_helpers.bridge.channel import Channel
from harness_helpers.bridge.subject_end import SubjectEnd, Workspace
from harness_helpers.runner import imports, interpreter, subject_command


def run(config: dict[str, Any]) -> int:
    os.set_blocking(3, True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with open(3, "rb") as requests:
        for line in requests:
            kind, _, name = line.decode(errors="replace").strip().partition(" ")
            # With no room for a process, the check's side gives up waiting and fails.
            with contextlib.suppress(OSError):
                if os.fork() == 0:
                    _converse(kind, os.path.join(config["exchange"], name), config)
    return 0


def _converse(kind: str, folder: str, config: dict[str, Any]) -> None:
    try:
        os.close(3)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        (_bridge if kind == "bridge" else subject_command.run)(folder, config)
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(0)


def _bridge(folder: str, config: dict[str, Any]) -> None:
    ends = (("down", os.O_RDONLY), ("up", os.O_WRONLY))
    fds = [subject_command.open_fifo(folder, name, flags) for name, flags in ends]
    python = interpreter.choose(config)
    if python:
        interpreter.become(python, "subject", config, *fds, site=True)
    interpreter.forget_launcher()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    resume(config, *fds)


def resume(config: dict[str, Any], incoming: int, outgoing: int) -> int:
    """Serve one of the check's Python processes, until it ends."""
    for fd in (incoming, outgoing):
        os.set_inheritable(fd, False)
    interpreter.extend_path(config["subject_workspace"])
    place = functools.partial(interpreter.in_subject, config=config)
    workspace = Workspace(place, functools.partial(_import, config))
    channel = Channel(incoming, outgoing, finish_s=None)
    SubjectEnd(channel, config["objects"], workspace).serve(interpreter.scratch_file)
    return 0


def _import(
    config: dict[str, Any], name: str, path: str, folders: list[str], again: bool
) -> ModuleType:
    """Import the very file that the check found, with the check's folders on the path."""
    path, *folders = (interpreter.in_subject(place, config) for place in (path, *folders))
    sys.path[:] = dict.fromkeys([*folders, *sys.path])
    imports.make_way([name.partition(".")[0]], folders)
    if again:
        sys.modules.pop(name, None)
    try:
        found = util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        found = None
    if found and os.path.realpath(found.origin or "") == os.path.realpath(path):
        return import_module(name)
    spec = util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    module = util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module

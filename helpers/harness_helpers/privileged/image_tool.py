"""Runs skopeo or buildah as root, in PID and mount namespaces that end when the harness does.

    harness ──stdin──> this process ──fork──> PID 1 ──fork──> the tool, and a reader of stdin

Once the tool exits or stdin closes, PID 1 exits. The kernel then ends whatever else is left, and
undoes the tool's mounts. A descriptor that the harness passes in, such as a lock, lasts until then.
"""

import json
import os
import sys
from typing import NoReturn

from harness_helpers.privileged import drop, syscalls, view, wire

CANNOT_START = 125


def main(description: int) -> NoReturn:
    with open(description, "rb") as file:
        job = json.load(file)
    try:
        if job["network"] is not None:
            syscalls.setns(job["network"], syscalls.CLONE_NEWNET)
        syscalls.unshare(syscalls.CLONE_NEWPID | syscalls.CLONE_NEWNS | syscalls.CLONE_NEWIPC)
        status = _supervise(job) if os.fork() == 0 else os.waitstatus_to_exitcode(os.wait()[1])
    except OSError as error:
        print(f"{job['argv'][0]} cannot be started: {error}", file=sys.stderr, flush=True)
        status = CANNOT_START
    os._exit(status % 256)


def _supervise(job: wire.Message) -> int:
    view.change_in_place(job["mounts"])
    reader = os.fork()
    if reader == 0:
        os.read(0, 1)
        os._exit(1)
    tool = os.fork()
    if tool == 0:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        drop.close_all_but(())
        os.execve(job["argv"][0], job["argv"], job["env"])
    while (ended := os.wait())[0] not in (tool, reader):
        pass
    return os.waitstatus_to_exitcode(ended[1])

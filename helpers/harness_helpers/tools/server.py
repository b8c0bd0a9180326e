"""The helper's loop, and the one table of requests that it answers."""

import os
import re
import signal
import socket
from collections.abc import Callable
from typing import Any

from harness_helpers import accounts
from harness_helpers.privileged import wire
from harness_helpers.tools import files, probe
from harness_helpers.tools.execute import execute
from harness_helpers.tools.program import run_program
from harness_helpers.tools.saved_work import apply_work
from harness_helpers.tools.shell import Shells
from harness_helpers.tools.terminal import run_terminal

_FILE_TOOLS: dict[str, Callable[..., str]] = {
    "read_file": files.read_file,
    "write_file": files.write_file,
    "edit_file": files.edit_file,
    "list_files": files.list_files,
    "search": files.search,
    "put": files.put,
    "find_user": lambda user: accounts.find(user).name,
    "apply_work": apply_work,
}


def serve(fd: int) -> int:
    link = socket.socket(fileno=fd)
    # These are ignored so that an agent which tidies up with `kill -TERM -1` keeps its helper.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, _out_of_time)
    shells = Shells(fd)
    try:
        while True:
            shells.idle_until_readable(fd)
            request, fds = wire.receive_with_fds(link)
            try:
                # A "stop" has done its work by arriving, and gets no reply.
                if request["tool"] != "stop":
                    wire.send(link, _answer(request, fds, shells, link))
            finally:
                for passed in fds:
                    os.close(passed)
    except ConnectionError:
        return 0


def _answer(
    request: wire.Message, fds: list[int], shells: Shells, link: socket.socket
) -> dict[str, Any]:
    tool, args = request["tool"], request["args"]
    try:
        if tool == "bash":
            ok, output = shells.run(**args)
            return {"ok": ok, "output": output}
        if tool == "exec":
            return execute(shells, *fds, **args)
        if tool == "program":
            return {"ok": True, "output": "", "status": run_program(shells, link, *fds, **args)}
        if tool == "terminal":
            return {"ok": True, "output": "", "status": run_terminal(link, **args)}
        if tool == "probe":
            return {"ok": True, "output": "", "seen": probe.look_around(**args)}
        signal.setitimer(signal.ITIMER_REAL, request["timeout_s"])
        try:
            return {"ok": True, "output": _FILE_TOOLS[tool](*fds, **args)}
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except OSError as error:
        problem = f"{args.get('path', tool)}: {error.strerror or error}"
    except (files.ToolError, ValueError, OverflowError, RecursionError, re.error) as error:
        problem = f"{tool}: {error}"
    except MemoryError:
        problem = f"{tool}: out of memory"
    return {"ok": False, "output": files.printable(problem[:2000])}


def _out_of_time(*_: object) -> None:
    raise files.ToolError("timed out. Ask for less: a narrower path or a simpler pattern")

"""Running an outside agent, and passing its `harness-checks` requests up to the harness."""

import json
import os
import socket
from collections.abc import Mapping
from contextlib import suppress

from harness_helpers.privileged import wire
from harness_helpers.tools.shell import Shells, exit_status


def run_program(
    shells: Shells,
    link: socket.socket,
    stdin: int,
    output: int,
    *,
    command: str,
    env: Mapping[str, str],
    requests: str,
) -> int:
    """Each line written to the FIFO `requests` names a FIFO that waits for the answer."""
    with suppress(FileNotFoundError):
        os.unlink(requests)
    os.mkfifo(requests, 0o600)
    with open(os.open(requests, os.O_RDWR | os.O_NONBLOCK), "rb", buffering=0) as asked:
        pid = shells.spawn(command, stdin, output, env)
        exited = os.pidfd_open(pid)
        while exited not in shells.idle_until_readable(exited, asked.fileno()):
            for path in (asked.read(1 << 16) or b"").splitlines():
                wire.send(link, {"ask": True})
                _reply(path, wire.receive(link))
        os.close(exited)
        return exit_status(pid)


def _reply(path: bytes, answer: wire.Message) -> None:
    with suppress(OSError, ValueError):
        fd = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        with open(fd, "wb", buffering=0) as file:
            file.write(json.dumps(answer).encode() + b"\n")

"""The subject's first process: it forks a helper for each conversation that the check opens.

All of this runs as the worker, beside the worker's code. The check trusts none of it.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
import traceback
from typing import Any

from harness_helpers.bridge.client import CHUNK
from harness_helpers.runner import interpreter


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
        (_bridge if kind == "bridge" else _command)(folder, config)
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(0)


def _open(folder: str, name: str, flags: int) -> int:
    fd = os.open(os.path.join(folder, name), flags | os.O_NONBLOCK)
    os.set_blocking(fd, True)
    return fd


def _bridge(folder: str, config: dict[str, Any]) -> None:
    fds = _open(folder, "down", os.O_RDONLY), _open(folder, "up", os.O_WRONLY)
    python = interpreter.choose(config)
    if python:
        interpreter.become(python, "subject", config, *fds, site=True)
    from harness_helpers.bridge import served

    interpreter.forget_launcher()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    served.resume(config, *fds)


def _read_exactly(fd: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        piece = os.read(fd, size - len(data))
        if not piece:
            os._exit(0)
        data += piece
    return data


def _command(folder: str, config: dict[str, Any]) -> None:
    control, status = _open(folder, "control", os.O_RDONLY), _open(folder, "status", os.O_WRONLY)
    # Held open here, so that a server left in the background is not killed for writing a log.
    drains = [_open(folder, name, os.O_RDONLY) for name in ("stdout", "stderr")]
    streams = [_open(folder, "stdin", os.O_RDONLY)]
    streams += [_open(folder, name, os.O_WRONLY) for name in ("stdout", "stderr")]
    os.write(status, b"+")
    fields = _read_exactly(control, int(_read_exactly(control, 8), 16)).split(b"\0")
    here, *argv = (interpreter.in_subject(os.fsdecode(field), config) for field in fields)
    wake, wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake_writer)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    pid = os.fork()
    if pid == 0:
        _start(
            argv, here if interpreter.within(here, config["subject_workspace"]) else ".", streams
        )
    with contextlib.suppress(OSError):
        os.setpgid(pid, pid)
    for fd in streams:
        os.close(fd)
    code = _supervise(pid, control, wake)
    with contextlib.suppress(BrokenPipeError):
        os.write(status, bytes([code]))
    while os.read(control, CHUNK):
        pass
    while drains:
        for fd in select.select(drains, [], [])[0]:
            if not os.read(fd, CHUNK):
                drains.remove(fd)


def _start(argv: list[str], folder: str, streams: list[int]) -> None:
    code = 126
    try:
        os.setpgid(0, 0)
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        with contextlib.suppress(OSError):
            os.chdir(folder)
        os.execvpe(argv[0], argv, {**os.environ, "PWD": os.getcwd()})
    except OSError as error:
        code = 127 if isinstance(error, FileNotFoundError) else 126
        os.write(2, os.fsencode(f"harness-subject: {argv[0]}: {error.strerror}\n"))
    finally:
        os._exit(code)


def _supervise(pid: int, control: int, wake: int) -> int:
    """Pass signals on until the command ends, and give its status as a shell would."""
    watched = [control, wake]
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
        for fd in select.select(watched, [], [])[0]:
            data = os.read(fd, 64)
            if fd == control:
                # End of file: harness-subject was killed, and so is what it stood for.
                for number in data or [signal.SIGKILL]:
                    with contextlib.suppress(OSError):
                        os.killpg(pid, number)
                if not data:
                    watched.remove(control)

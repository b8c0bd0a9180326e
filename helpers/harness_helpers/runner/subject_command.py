"""The subject's half of `harness-subject`: it runs one command on the FIFOs of one conversation."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import sys
import termios
from typing import Any

from harness_helpers.bridge.client import CHUNK
from harness_helpers.runner import interpreter


def open_fifo(folder: str, name: str, flags: int) -> int:
    fd = os.open(os.path.join(folder, name), flags | os.O_NONBLOCK)
    os.set_blocking(fd, True)
    return fd


class _Feed:
    """Copies the check's input into a pipe, which is the command's standard input.

    The FIFO itself will not do: opening it again, as /dev/stdin, hangs once its writer has gone.
    """

    def __init__(self, fifo: int) -> None:
        self.reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._fifo, self._unsent, self._sent, self._is_open = fifo, b"", 0, True

    def select(self, watched: list[int]) -> list[int]:
        """Copy what can be copied, and return those of `watched` that are readable."""
        source = [self._fifo] if self._is_open and not self._unsent else []
        ready, has_room, _ = select.select(
            watched + source, [self._writer] * bool(self._unsent), []
        )
        if has_room:
            count = os.write(self._writer, self._unsent)
            self._unsent, self._sent = self._unsent[count:], self._sent + count
        if self._fifo in ready:
            self._unsent = os.read(self._fifo, CHUNK)
            if not self._unsent:
                self._close()
        return [fd for fd in ready if fd in watched]

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            os.close(self._writer)

    def end(self) -> int:
        """Stop copying, and return how many bytes the command has read."""
        self._close()
        unread = fcntl.ioctl(self.reader, termios.FIONREAD, bytes(4))
        return max(0, self._sent - int.from_bytes(unread, sys.byteorder))


def _read_exactly(fd: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        piece = os.read(fd, size - len(data))
        if not piece:
            os._exit(0)
        data += piece
    return data


def run(folder: str, config: dict[str, Any]) -> None:
    control, status = (
        open_fifo(folder, "control", os.O_RDONLY),
        open_fifo(folder, "status", os.O_WRONLY),
    )
    # These stay open, so that a server left in the background is not killed for writing a log.
    drains = [open_fifo(folder, name, os.O_RDONLY) for name in ("stdout", "stderr")]
    feed = _Feed(open_fifo(folder, "stdin", os.O_RDONLY))
    streams = [os.dup(feed.reader)]
    streams += [open_fifo(folder, name, os.O_WRONLY) for name in ("stdout", "stderr")]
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
    code = _supervise(pid, control, wake, feed)
    with contextlib.suppress(BrokenPipeError):
        os.write(status, bytes([code]) + feed.end().to_bytes(8, "big"))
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


def _supervise(pid: int, control: int, wake: int, feed: _Feed) -> int:
    """Pass signals on until the command ends, and give its status as a shell would."""
    watched = [control, wake]
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
        for fd in feed.select(watched):
            data = os.read(fd, 64)
            if fd == control:
                # At the end of the file harness-subject was killed, so its command is killed too.
                for number in data or [signal.SIGKILL]:
                    with contextlib.suppress(OSError):
                        os.killpg(pid, number)
                if not data:
                    watched.remove(control)

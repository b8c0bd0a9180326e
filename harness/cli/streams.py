"""Standard streams whose readers cannot stall a run, or change its exit status."""

import io
import os
import select
import sys
import threading
from typing import Any

MAX_BACKLOG = 8 << 20
_DROPPED = b"\n[some progress was not shown, since standard error was not being read]\n"


def reopen_closed() -> None:
    """Put /dev/null in each closed standard stream, or the next open file would take its number."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), fd)
            setattr(sys, name, open(fd, "w" if fd else "r", closefd=False))  # noqa: SIM115


class _Stream(io.FileIO):
    """What is written after the reader has gone away is dropped."""

    def __init__(self, fd: int) -> None:
        super().__init__(fd, "w", closefd=False)

    def write(self, data: Any) -> int:
        try:
            return os.write(self.fileno(), data)
        except (BrokenPipeError, ConnectionResetError):
            return len(data)


class ProgressStream(_Stream):
    """Never waits long for its reader. What cannot be written now goes out with a later write."""

    def __init__(self, fd: int) -> None:
        super().__init__(fd)
        self._backlog = bytearray()
        self._lock = threading.RLock()
        self._poll = select.poll()
        self._poll.register(fd, select.POLLOUT)
        # A terminal or a pipe that polls as writable has room for at least this much.
        self._piece = 256 if self.isatty() else select.PIPE_BUF

    def write(self, data: Any) -> int:
        with self._lock:
            is_stalled = bool(self._backlog)
            self._backlog += data
            if len(self._backlog) > MAX_BACKLOG:
                self._backlog[: -MAX_BACKLOG // 2] = _DROPPED
            self.drain(0 if is_stalled else 0.02)
        return len(data)

    def drain(self, patience_s: float) -> None:
        """Write the backlog, until the reader has taken nothing for `patience_s`."""
        with self._lock:
            while self._backlog and self._poll.poll(patience_s * 1000):
                try:
                    del self._backlog[: os.write(self.fileno(), self._backlog[: self._piece])]
                except OSError:
                    self._backlog.clear()


def install() -> ProgressStream:
    """Replace standard output and standard error. Drain the result before the process exits."""
    reopen_closed()
    output, progress = _Stream(1), ProgressStream(2)
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(output),
        sys.stdout.encoding,
        sys.stdout.errors,
        line_buffering=output.isatty(),
    )
    sys.stderr = io.TextIOWrapper(
        progress, sys.stderr.encoding, "backslashreplace", write_through=True
    )
    return progress

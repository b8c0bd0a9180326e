"""harness-subject COMMAND...: run a command in the subject, passing its streams and status through.

Each call makes a folder of FIFOs in the exchange and announces it on the FIFO `request`. The
subject gets copies of bytes, never a descriptor of the check's. This file runs as a script, alone.
"""

from __future__ import annotations

import errno
import os
import select
import sys
import time

CONNECT_S = 20
LOST = 125
CHUNK = 65536
_FLAGS = os.O_NONBLOCK | os.O_CLOEXEC


def connect(exchange: str, kind: str, sent: tuple[str, ...], got: tuple[str, ...]) -> list[int]:
    """Make and announce the FIFOs of one conversation. Returns their descriptors, in order."""
    name = os.urandom(12).hex()
    folder = os.path.join(exchange, name)
    os.mkdir(folder)
    os.chmod(folder, 0o711)
    for fifo in {*sent, *got}:
        os.mkfifo(f"{folder}/{fifo}")
        os.chmod(f"{folder}/{fifo}", 0o604 if fifo in sent else 0o606)
    # These are opened for reading too, so that opening does not wait and writing raises no SIGPIPE.
    fds = [os.open(f"{folder}/{fifo}", _FLAGS | os.O_RDWR) for fifo in sent]
    fds += [os.open(f"{folder}/{fifo}", _FLAGS | os.O_RDONLY) for fifo in got]
    deadline = time.monotonic() + CONNECT_S
    while True:
        try:
            request = os.open(os.path.join(exchange, "request"), _FLAGS | os.O_WRONLY)
            try:
                os.write(request, f"{kind} {name}\n".encode())
            finally:
                os.close(request)
            return fds
        except OSError as error:
            # With no reader, the subject is still starting, or the worker's code has killed it.
            if error.errno not in (errno.ENXIO, errno.EAGAIN) or time.monotonic() > deadline:
                raise
            time.sleep(0.001)


def _write_all(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _read(fd: int, size: int = CHUNK) -> bytes | None:
    """Read without waiting. Returns None if there is nothing yet."""
    try:
        return os.read(fd, size)
    except BlockingIOError:
        return None
    except OSError:
        return b""


class _Call:
    """One command that runs in the subject."""

    def __init__(self, exchange: str, argv: list[str]) -> None:
        sent, got = ("control", "stdin"), ("status", "stdout", "stderr")
        fds = connect(exchange, "command", sent, got)
        self.control, self.stdin, self.status, stdout, stderr = fds
        self.outputs = {stdout: 1, stderr: 2}
        self.started = False
        self.input_open = True
        fields = b"\0".join(map(os.fsencode, (os.getcwd(), *argv)))
        self.unsent = {self.control: b"%08x%s" % (len(fields), fields), self.stdin: b""}
        try:
            self.offset: int | None = os.lseek(0, 0, os.SEEK_CUR)
        except OSError:
            self.offset = None

    def relay(self) -> int:
        deadline = time.monotonic() + CONNECT_S
        while self.started or time.monotonic() < deadline:
            wants_input = self.started and self.input_open and not self.unsent[self.stdin]
            readable, writable, _ = select.select(
                [self.status, *self.outputs, *([0] if wants_input else [])],
                [fd for fd, data in self.unsent.items() if data],
                [],
                None if self.started else 1,
            )
            for fd in writable:
                self.unsent[fd] = self.unsent[fd][os.write(fd, self.unsent[fd]) :]
            for fd in readable:
                if fd == 0:
                    self._take_input()
                elif fd in self.outputs:
                    self._pass_output(fd)
            # The subject sends one byte once it has opened its ends. At the end it sends the
            # status, and how much input the command read.
            byte = _read(self.status, 1) if self.status in readable else None
            if byte == b"":
                break
            if byte and self.started:
                self._finish()
                return byte[0]
            self.started = self.started or bool(byte)
        print("harness-subject: the subject ended, or did not answer", file=sys.stderr)
        return LOST

    def _take_input(self) -> None:
        data = _read(0)
        if data:
            self.unsent[self.stdin] = data
        elif data is not None:
            self.input_open = False
            os.close(self.stdin)

    def _pass_output(self, fd: int, size: int = CHUNK) -> None:
        data = _read(fd, size)
        if data == b"":
            del self.outputs[fd]
        elif data:
            _write_all(self.outputs[fd], data)

    def _finish(self) -> None:
        # One read takes all that the command wrote. A loop could go on for ever, if a child writes.
        for fd in list(self.outputs):
            self._pass_output(fd, 1 << 20)
        if self.offset is not None:
            # Hand back what the command left unread, as `while read ...; done < file` relies on.
            taken = int.from_bytes(_read(self.status, 8) or b"", "big")
            os.lseek(0, min(self.offset + taken, os.lseek(0, 0, os.SEEK_CUR)), os.SEEK_SET)

    def forward(self, number: int, frame: object) -> None:
        if self.unsent[self.control]:
            sys.exit(128 + number)
        os.write(self.control, bytes([number]))


def main(argv: list[str]) -> int:
    if argv[:1] == ["--"]:
        argv = argv[1:]
    if not argv or argv[0] in ("-h", "--help"):
        print("usage: harness-subject COMMAND [ARGUMENT...]", file=sys.stderr)
        return 0 if argv else LOST
    import signal

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    exchange = os.environ.get("HARNESS_EXCHANGE")
    try:
        if os.environ.get("HARNESS_TRUST") == "shared":
            os.execvp(argv[0], argv)
        if not exchange:
            print("harness-subject: needs a check's $HARNESS_EXCHANGE", file=sys.stderr)
            return LOST
        call = _Call(exchange, argv)
        for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
            signal.signal(getattr(signal, name), call.forward)
        return call.relay()
    except OSError as error:
        print(f"harness-subject: {argv[0]}: {error.strerror}", file=sys.stderr)
        return LOST if exchange else 127


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""The subject's standard streams, which lead to the check's."""

from __future__ import annotations

import codecs
import fcntl
import io
import os

from harness_helpers.bridge.proxies import Owner

MAX_OUTPUT = 4 << 20
"""The most of each stream that one message carries. Escaped as JSON, both still fit."""
# These are bound now, since a test may patch them.
_pread, _lseek = os.pread, os.lseek


class Capture:
    """Takes over a descriptor, so that C code's and children's output is caught too."""

    def __init__(self, fd: int, scratch_file: int) -> None:
        self._file = scratch_file
        fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_APPEND)
        os.dup2(self._file, fd)
        raw = io.FileIO(fd, "w", closefd=False)
        self.stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def take(self) -> str:
        size = _lseek(self._file, 0, os.SEEK_END)
        if not size:
            return ""
        if size <= MAX_OUTPUT:
            data = _pread(self._file, size, 0)
        else:
            half = MAX_OUTPUT // 2
            cut = f"\n[... {size - MAX_OUTPUT} bytes cut ...]\n".encode()
            data = _pread(self._file, half, 0) + cut + _pread(self._file, half, size - half)
        os.ftruncate(self._file, 0)
        return self._decode(data)


class Stdin(io.TextIOBase):
    """Reads whatever the check has put in its own `sys.stdin`."""

    def __init__(self, peer: Owner) -> None:
        self._peer = peer

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> str:
        return str(self._peer.ask("stdin", None, True, -1 if size is None else size))

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return str(self._peer.ask("stdin", None, False, size))

    @property
    def buffer(self) -> io.BytesIO:
        return io.BytesIO(self.read().encode())

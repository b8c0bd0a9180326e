"""The subject's standard streams, which lead to the check's."""

from __future__ import annotations

import codecs
import fcntl
import io
import os
from collections.abc import Callable
from typing import Any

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


def read_into(method: Callable[[bytearray], Any], target: Any) -> Any:
    """Call `readinto` of the check's stream, through the one kind of buffer that is shared."""
    view = memoryview(target).cast("B")
    filled = bytearray(view)
    count = method(filled)
    view[:] = filled
    return count


class Stdin(io.TextIOBase):
    """Reads whatever the check has put in its own `sys.stdin`."""

    def __init__(self, peer: Owner) -> None:
        self._peer = peer
        self.buffer = _BinaryStdin(peer)

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> str:
        return str(self._peer.ask("stdin", None, False, True, -1 if size is None else size))

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        return str(self._peer.ask("stdin", None, False, False, size))


class _BinaryStdin(io.BufferedIOBase):
    def __init__(self, peer: Owner) -> None:
        self._peer = peer

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        return self._ask(True, size)

    read1 = read

    def readline(self, size: int | None = -1) -> bytes:
        return self._ask(False, size)

    def _ask(self, whole: bool, size: int | None) -> bytes:
        data = self._peer.ask("stdin", None, True, whole, -1 if size is None else size)
        return data.encode() if isinstance(data, str) else bytes(data)

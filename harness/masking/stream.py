"""Output that arrives in pieces, masked across them and bounded in total."""

import threading
from collections.abc import Callable

from harness.masking.masker import Masker, replace

HEAD_BYTES = 8 << 20
TAIL_BYTES = 256 << 10
_LONG_LINE = 32 << 10
_CONTEXT = 2048
_EVENT_COST = 200


def cut_marker(count: int) -> str:
    return f"\n[... {count} bytes cut ...]\n"


class MaskedStream:
    """Passes on whole lines, holding back any end that the next piece could make a secret of."""

    def __init__(self, masker: Masker, emit: Callable[[str], None]) -> None:
        self._masker = masker
        self._emit = emit
        self._sent = b""
        self._pending = bytearray()
        self._room = HEAD_BYTES
        self._tail = bytearray()
        self._cut = 0
        self._lock = threading.Lock()

    def write(self, data: bytes) -> None:
        with self._lock:
            head = data[: max(self._room, 0)]
            self._room -= len(head)
            self._pending += head
            self._tail += data[len(head) :]
            if (excess := len(self._tail) - TAIL_BYTES) > 0:
                self._cut += excess
                del self._tail[:excess]
            if b"\n" in head or (head and len(self._pending) > _LONG_LINE):
                self._room -= _EVENT_COST
                self._send(last=False)

    def close(self) -> None:
        with self._lock:
            if self._cut:
                self._pending += cut_marker(self._cut).encode()
            self._pending += self._tail
            self._tail.clear()
            self._cut = 0
            self._send(last=True)

    def _send(self, *, last: bool) -> None:
        data, start = self._sent + self._pending, len(self._sent)
        end = len(data)
        if not last:
            end = data.rfind(b"\n") + 1
            end = data.rfind(b"\n", 0, self._masker.undecided(data[:end])) + 1
            if len(data) - max(end, start) > _LONG_LINE:
                end = len(data) - _CONTEXT
                for _ in range(3):
                    end -= data[end] & 0xC0 == 0x80
        if end > start:
            self._sent = data[max(end - _CONTEXT, 0) : end]
            del self._pending[: end - start]
            self._emit(replace(data, self._masker.spans(data), start, end))

"""Output of any length in bounded memory."""


class Excerpt:
    """Keeps the first and the last `side` bytes of what is added, and says how much lay between."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._head = bytearray()
        self._tail = bytearray()
        self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        room = self._side - len(self._head)
        self._head += data[:room]
        self._tail += data[max(room, len(data) - self._side) :]
        del self._tail[: -self._side]

    def __bytes__(self) -> bytes:
        cut = self._total - len(self._head) - len(self._tail)
        marker = b"\n[... %d bytes cut ...]\n" % cut if cut else b""
        return bytes(self._head + marker + self._tail)

    def __str__(self) -> str:
        return bytes(self).decode(errors="replace")

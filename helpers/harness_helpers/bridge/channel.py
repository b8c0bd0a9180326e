"""Messages between the check and the subject: a mark, a length, and that much JSON."""

from __future__ import annotations

import json
import os
import select
import time
from typing import Any

MAX_BYTES = 64 << 20
FINISH_S = 10
"""How long the rest of a message may take, once it has begun."""
_MARK = b"HB1:"
_HEAD = 8
_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_decode = json.JSONDecoder().decode
# These are bound now, since a test may have patched them by the time that it calls the subject.
_read, _write, _now = os.read, os.write, time.monotonic


class ProtocolError(Exception):
    """The other side ended, or broke the protocol."""


class CannotCross(Exception):
    """A value or an operation cannot cross the bridge. The argument says which."""


class BridgeError(BaseException):
    """What a test gets when the bridge fails it. `raises(Exception)` does not match this."""


class Channel:
    """A pair of descriptors that carries whole messages, with limits on their size and time."""

    def __init__(self, incoming: int, outgoing: int, finish_s: float | None = FINISH_S) -> None:
        self._incoming, self._outgoing, self._finish_s = incoming, outgoing, finish_s
        self._buffer = bytearray()
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(incoming, select.POLLIN)
        self._writable.register(outgoing, select.POLLOUT)
        self._writable.register(incoming, 0)  # An empty mask still reports a hang-up.

    def send(self, message: list[Any]) -> None:
        body = _encode(message).encode("utf-8", "surrogatepass")
        if len(body) > MAX_BYTES:
            raise CannotCross(f"a message of more than {MAX_BYTES >> 20} MiB")
        rest = memoryview(_MARK + len(body).to_bytes(4, "big") + body)
        while rest:
            try:
                rest = rest[_write(self._outgoing, rest) :]
            except BlockingIOError:
                events = dict(self._writable.poll(self._finish_s and self._finish_s * 1000))
                if self._outgoing not in events:
                    raise ProtocolError("it stopped reading") from None
            except OSError:
                raise ProtocolError("it ended") from None

    def receive(self, wait_s: float | None = None) -> Any:
        buffer = self._buffer
        self._fill(1, wait_s and _now() + wait_s)
        deadline = self._finish_s and _now() + self._finish_s
        if not _MARK.startswith(buffer[:4]):
            raise ProtocolError("it sent what is not a message")
        self._fill(_HEAD, deadline)
        end = _HEAD + int.from_bytes(buffer[4:_HEAD], "big")
        if end - _HEAD > MAX_BYTES:
            raise ProtocolError(f"it sent a message of more than {MAX_BYTES >> 20} MiB")
        self._fill(end, deadline)
        body = buffer[_HEAD:end]
        del buffer[:end]
        try:
            return _decode(body.decode("utf-8", "surrogatepass"))
        except (ValueError, RecursionError):
            raise ProtocolError("it sent a message that cannot be read") from None

    def _fill(self, size: int, deadline: float | None) -> None:
        while len(self._buffer) < size:
            left = None if deadline is None else (deadline - _now()) * 1000
            if (left is not None and left <= 0) or not self._readable.poll(left):
                raise ProtocolError("it took too long over a message")
            try:
                data = _read(self._incoming, 65536)
            except BlockingIOError:
                continue
            if not data:
                raise ProtocolError("it ended")
            self._buffer += data

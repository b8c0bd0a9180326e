"""journal.jsonl: a run's events in a hash chain, written to the sealed store and to the output."""

import fcntl
import hashlib
import json
import os
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from harness import json_size
from harness.evidence import layout
from harness.evidence.reading import parsed_line

OnEvent = Callable[[dict[str, Any]], None]

_FLOCK = struct.Struct("hhqqi4x")
_WHOLE_FILE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class _Chain(NamedTuple):
    size: int = 0
    seq: int = 0
    prev: str = layout.FIRST_PREV


class Journal:
    """Appends events that are already masked. Any thread may call it."""

    def __init__(self, original: int, copy: int, on_event: OnEvent | None) -> None:
        """Go on from the last whole event in `original`. Both descriptors stay the caller's."""
        self._files = original, copy
        self._on_event = on_event
        self._lock = threading.RLock()
        self._chain = _copy_whole_events(original, copy)
        # Empty files are not truncated, since ext4 would then flush them when they are closed.
        self._torn = any(os.fstat(fd).st_size for fd in self._files)
        self._open = True
        # The lock lasts as long as the descriptor, so it tells any reader that the run is alive.
        with suppress(OSError):
            fcntl.fcntl(copy, fcntl.F_OFD_SETLK, _WHOLE_FILE)

    def append(self, type: str, fields: dict[str, Any]) -> int | None:
        """Returns the event's `seq`, or None if the journal has ended."""
        with self._lock:
            if not self._open:
                return None  # A thread that outlived its run must not spoil what was signed.
            self._cut_torn_line()
            size, seq, prev = self._chain
            time = datetime.now(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
            head = {"schema": 1, "seq": seq, "time": time, "type": type, "prev": prev}
            event = {**head, **fields, **head}
            line = _encode(event).encode()
            if len(line) >= layout.MAX_LINE_BYTES or json_size.exceeds(line):
                event = {**head, **_without_large_fields(fields), **head}
                line = _encode(event).encode()
            # A full disk or a signal can stop this anywhere. The line counts once the chain has it.
            self._torn = True
            for fd in self._files:
                _write_at(fd, line + b"\n", size)
            self._chain = _Chain(size + len(line) + 1, seq + 1, hashlib.sha256(line).hexdigest())
            self._torn = False
            if self._on_event:
                self._on_event(event)
            return seq

    def end(self) -> int:
        """Leave only whole events in the files, take no more, and return how many there are."""
        with self._lock:
            self._cut_torn_line()
            self._open = False
            return self._chain.seq

    def reopen(self) -> None:
        """Take events again, because the receipt that was to follow `end` could not be written."""
        with self._lock:
            self._open = True

    def close(self) -> None:
        """Stop using the descriptors."""
        with self._lock:
            self._open = False

    def _cut_torn_line(self) -> None:
        if self._torn:
            for fd in self._files:
                os.ftruncate(fd, self._chain.size)
            self._torn = False


def is_being_written(fd: int) -> bool:
    """Whether a live run holds the journal that `fd` is open on."""
    lock = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _WHOLE_FILE))
    return bool(lock[0] == fcntl.F_WRLCK)


def _without_large_fields(fields: dict[str, Any]) -> dict[str, Any]:
    shares = 2 * len(fields)
    room, values = layout.MAX_LINE_BYTES // shares, json_size.MAX_VALUES // shares
    kept = dict(fields)
    for key, value in fields.items():
        text = _encode(value)
        if len(text) > room or json_size.exceeds(text, values):
            note = f"[... more than {room if len(text) > room else values} bytes cut ...]"
            kept[key] = {"cut": note} if isinstance(value, dict) else note
    return kept


def _copy_whole_events(original: int, copy: int) -> _Chain:
    chain = _Chain()
    with open(original, "rb", closefd=False) as file:
        for line in file:
            if line[-1:] != b"\n" or (parsed_line(line) or {}).get("prev") != chain.prev:
                break
            _write_at(copy, line, chain.size)
            digest = hashlib.sha256(line[:-1]).hexdigest()
            chain = _Chain(chain.size + len(line), chain.seq + 1, digest)
    return chain


def _write_at(fd: int, data: bytes, offset: int) -> None:
    written = os.pwrite(fd, data, offset)
    while written < len(data):
        written += os.pwrite(fd, data[written:], offset + written)

"""Watching which of the worker's files the sandbox of a split check opens."""

import os
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from harness_helpers.opens import IN_MODIFY, IN_OPEN
from harness_helpers.privileged import wire

from harness.forks import socket_pair
from harness.sandbox.sandbox import START_S

_EVENT = struct.Struct("iIII")
_OVERFLOW = -1


class OpenWatch:
    """Reads the inotify queue that harness_helpers.opens sets up inside the sandbox.

    The Python runner announces each open of its own by truncating a marker file. All events share
    one ordered queue, so code that gets to run through an open cannot announce it afterwards.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self.fd: int | None = None
        self.opened: str | None = None
        """The first file that a program other than the Python runner opened."""
        self.complete = False
        """Whether every open was seen."""
        self._link, self.far_end = socket_pair()
        self._files: dict[int, str] = {}
        self._marker = 0
        self._announced = 0

    def receive(self) -> None:
        """Wait for the queue. A sandbox that fails to start sends none, and says why itself."""
        self.far_end.close()
        with suppress(OSError):
            # No code of the check's or of the worker's has run in the sender yet.
            message, fds = wire.receive_with_fds(self._link, time.monotonic() + START_S)
            if fds:
                self.fd, self._marker, self.complete = fds[0], message["marker"], True
                self._files = dict(zip(message["files"], self.paths, strict=True))

    def read(self) -> bool:
        """Take the events that are waiting, and say whether there were any."""
        try:
            data = b"" if self.fd is None else os.read(self.fd, 1 << 20)
        except BlockingIOError:
            return False
        start = 0
        while start < len(data) and self.opened is None:
            watch, mask, _, name_size = _EVENT.unpack_from(data, start)
            start += _EVENT.size + name_size
            if watch == _OVERFLOW:
                self.complete = False
            elif watch == self._marker:
                # Any other change to the marker takes back the announcements that were not used.
                self._announced = self._announced + 1 if mask & IN_MODIFY else 0
            elif watch in self._files and mask & IN_OPEN:
                self._announced -= 1
                if self._announced < 0:
                    self.opened = self._files[watch]
        return bool(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._link.close()
        self.far_end.close()
        if self.fd is not None:
            # The kernel makes this close wait some 10 ms, until it has freed the watches.
            try:
                threading.Thread(target=os.close, args=(self.fd,), name="inotify").start()
            except RuntimeError:  # This process is at its limit of threads.
                os.close(self.fd)

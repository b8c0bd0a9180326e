"""The disk limit, for folders on a filesystem that has no quota to set."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from harness.trees.usage import disk_usage

_GLANCE_S = 0.1
_COUNT_S = 2.0
RESERVE = 8 << 20
"""What a sandbox must leave free, so that its run can still be graded and receipted."""


class DiskWatch:
    """Calls `on_excess`, from a thread, once `folders` have grown by more than `limit` bytes.

    It glances at free space, which is cheap, and counts the folders when that has fallen enough.
    It also counts now and then, since others may be freeing space meanwhile.
    """

    def __init__(
        self, folders: Sequence[Path], start: int, limit: int, on_excess: Callable[[], None]
    ) -> None:
        self.exceeded = False
        self._folders = folders
        self._start = start
        self._limit = limit
        self._on_excess = on_excess
        self._stop = threading.Event()
        self._free_at_count = self._free()
        self._thread = threading.Thread(target=self._watch, name="disk", daemon=True)

    def _free(self) -> dict[int, int]:
        free = {}
        for folder in self._folders:
            with suppress(OSError):
                status = os.statvfs(folder)
                out_of_inodes = status.f_files and status.f_ffree < 200
                if status.f_blocks:
                    free[status.f_fsid] = 0 if out_of_inodes else status.f_bavail * status.f_frsize
        return free

    def _watch(self) -> None:
        room, due = self._limit, time.monotonic() + _COUNT_S
        while not self._stop.wait(_GLANCE_S):
            free, began = self._free(), time.monotonic()
            fallen = sum(self._free_at_count.values()) - sum(free.values())
            if fallen > room or began > due or min(free.values(), default=0) < RESERVE:
                room = self.count()
                self._free_at_count = free
                due = began + max(_COUNT_S, 20 * (time.monotonic() - began))
                if self.exceeded:
                    self._on_excess()
                    return

    def count(self) -> int:
        """The room that is left."""
        grown = disk_usage(self._folders) - self._start
        disk_full = min(self._free().values(), default=RESERVE) < RESERVE
        self.exceeded |= grown > self._limit or (disk_full and grown > 1 << 20)
        return self._limit - grown

    def __enter__(self) -> "DiskWatch":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join(60)

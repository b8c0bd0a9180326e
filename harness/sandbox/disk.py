"""The disk limit, for folders on a filesystem that has no quota to set."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from harness.trees.usage import disk_usage

RESERVE = 8 << 20
"""What a sandbox must leave free, so that its run can still be graded and receipted."""
_RESERVED_INODES = 50_000
_GLANCE_S = 0.1
_COUNT_S = 2.0
_NOTICEABLE = 64 << 10


class DiskWatch:
    """Calls `on_excess`, from a thread, once `folders` have grown by `limit`, or the disk is full.

    It glances at free space, which is cheap, and counts the folders when that has fallen enough.
    It also counts now and then, since others may be freeing space meanwhile.
    """

    def __init__(self, folders: Sequence[Path], limit: int, on_excess: Callable[[], None]) -> None:
        self.over_limit = False
        self.disk_filled = False
        self._folders = folders
        self._limit = limit
        self._on_excess = on_excess
        self._stop = threading.Event()
        self._used_at_start = disk_usage(folders)
        self._free_at_start = self._free()
        self._thread = threading.Thread(target=self._watch, name="disk", daemon=True)

    @property
    def exceeded(self) -> bool:
        return self.over_limit or self.disk_filled

    def _free(self) -> dict[int, tuple[int, int]]:
        """Bytes and inodes, for each filesystem that counts them."""
        free = {}
        for folder in self._folders:
            with suppress(OSError):
                status = os.statvfs(folder)
                if status.f_blocks:
                    free[status.f_fsid] = (status.f_bavail * status.f_frsize, status.f_ffree)
        return free

    def _is_full(self, free: dict[int, tuple[int, int]]) -> bool:
        """A disk that had little to begin with is full at a quarter of that."""
        for filesystem, (size, inodes) in free.items():
            had_size, had_inodes = self._free_at_start.get(filesystem, (0, 0))
            if size < min(RESERVE, had_size // 4) or inodes < min(
                _RESERVED_INODES, had_inodes // 4
            ):
                return True
        return False

    def _watch(self) -> None:
        room, due = self._limit, time.monotonic() + _COUNT_S
        free_at_count = sum(size for size, _ in self._free_at_start.values())
        while not self._stop.wait(_GLANCE_S):
            free, began = self._free(), time.monotonic()
            free_now = sum(size for size, _ in free.values())
            if self._is_full(free):
                self.disk_filled = True
            elif free_at_count - free_now > room or began > due:
                room, free_at_count = self._limit - self._grown(), free_now
                due = began + max(_COUNT_S, 20 * (time.monotonic() - began))
                self.over_limit = room < 0
            if self.exceeded:
                self._on_excess()
                return

    def _grown(self) -> int:
        return disk_usage(self._folders) - self._used_at_start

    def was_filled_by_others(self) -> bool:
        """Ask once the sandbox has ended, and so let go of any deleted file that it held open."""
        return self.disk_filled and self._is_full(self._free()) and self._grown() < _NOTICEABLE

    def __enter__(self) -> "DiskWatch":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join(60)
        self.disk_filled |= self._is_full(self._free())

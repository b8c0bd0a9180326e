"""The disk limit, for folders on a filesystem that has no quota to set."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness_helpers.privileged import syscalls

from harness.trees.usage import disk_usage
from harness.trees.walk import FOLDER_FLAGS

RESERVE = 8 << 20
"""What a sandbox must leave free, so that its run can still be graded and receipted."""
ENTRY_BYTES = 4096
"""What `disk_usage` counts for the smallest entry. Free inodes are converted at this rate."""
BLAMELESS_BYTES = 1 << 20
"""Whoever wrote less than this did not fill a disk."""
_RESERVED_INODES = 50_000
_GLANCE_S = 0.1
_COUNT_S = 2.0


class Room(NamedTuple):
    """What is free on a filesystem, or on several together."""

    size: int
    inodes: int

    @classmethod
    def of(cls, status: os.statvfs_result) -> "Room":
        # Some filesystems, btrfs for one, have no fixed number of inodes and report none.
        return cls(status.f_bavail * status.f_frsize, status.f_ffree if status.f_files else 1 << 40)

    @property
    def least(self) -> int:
        """The bytes, as `disk_usage` counts them, that are sure to fit."""
        return min(self.size, self.inodes * ENTRY_BYTES)


class _Count(NamedTuple):
    free: dict[int, Room]
    used: int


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
        self._start = self._last_with_room = _Count(self._free(), disk_usage(folders))
        self._thread = threading.Thread(target=self._watch, name="disk", daemon=True)

    @property
    def exceeded(self) -> bool:
        return self.over_limit or self.disk_filled

    def _free(self) -> dict[int, Room]:
        """The free room of each filesystem that counts its blocks, by its id."""
        free = {}
        for folder in self._folders:
            with suppress(OSError):
                status = os.statvfs(folder)
                if status.f_blocks:
                    free[status.f_fsid] = Room.of(status)
        return free

    def _full(self, free: dict[int, Room], margin: int = 1) -> list[int]:
        """The full filesystems. One that had little room at first is full at a quarter of it."""
        return [
            filesystem
            for filesystem, now in free.items()
            if (had := self._start.free.get(filesystem))
            and (
                now.size < margin * min(RESERVE, had.size // 4)
                or now.inodes < margin * min(_RESERVED_INODES, had.inodes // 4)
            )
        ]

    def _watch(self) -> None:
        last, due = self._start, time.monotonic() + _COUNT_S
        while not self._stop.wait(_GLANCE_S):
            free, began = self._free(), time.monotonic()
            allowance = self._limit - (last.used - self._start.used)
            if self._full(free):
                self.disk_filled = True
            elif _total(last.free) - _total(free) > allowance or began > due:
                last = _Count(free, disk_usage(self._folders))
                due = began + max(_COUNT_S, 20 * (time.monotonic() - began))
                self.over_limit = last.used - self._start.used > self._limit
                # If free space moved during the count, the two figures are not of one moment.
                is_steady = _total(free) - _total(self._free()) < BLAMELESS_BYTES
                if is_steady and not self._full(free, margin=3):
                    self._last_with_room = last
            if self.exceeded:
                self._on_excess()
                return

    def was_filled_by_others(self) -> bool:
        """Whether the disk is full, and `folders` took less than half of the last room on it.

        Ask once the sandbox has ended, and so has let go of any deleted file that it held open.
        """
        if not self.disk_filled:
            return False
        # A filesystem may count the blocks of a deleted file as used until its next commit.
        for folder in self._folders:
            with suppress(OSError):
                _sync_filesystem(folder)
        free = self._free()
        if not (full := self._full(free)):
            return False
        used, before = disk_usage(self._folders), self._last_with_room
        if used - self._start.used < BLAMELESS_BYTES:
            return True
        lost = max(before.free[disk].least - free[disk].least for disk in full)
        return 2 * (used - before.used) < lost

    def __enter__(self) -> "DiskWatch":
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.join(60)
        self.disk_filled |= bool(self._full(self._free()))


def _sync_filesystem(folder: Path) -> None:
    fd = os.open(folder, FOLDER_FLAGS)
    try:
        syscalls.syncfs(fd)
    finally:
        os.close(fd)


def _total(free: dict[int, Room]) -> int:
    return sum(room.size for room in free.values())

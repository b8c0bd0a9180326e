"""Whose fault it is when a tree cannot be cloned. The worker must not be able to earn an error."""

import os
from pathlib import Path

from harness.checks.work import Work
from harness.errors import DISK_FULL
from harness.sandbox.disk import BLAMELESS_BYTES, ENTRY_BYTES, Room
from harness.sandbox.sandbox import SetupFailed
from harness.trees.tree import Tree
from harness.trees.usage import disk_usage


def is_out_of_space(failure: SetupFailed | OSError) -> bool:
    if isinstance(failure, OSError):
        return failure.errno in DISK_FULL
    return failure.cause.endswith(tuple(map(os.strerror, DISK_FULL)))


def worker_took_the_room(before: Tree, work: Work, run_folder: Path, copies: int) -> bool:
    """Whether `copies` of the starting tree would fit in `run_folder` but for the worker.

    `run_folder` holds the worker's home and temporary files, and its tree unless that is in place.
    """
    in_place = [] if work.folder.is_relative_to(run_folder) else [work.folder]
    blocks = (max(-(-entry.size // ENTRY_BYTES), 1) for entry in before.entries.values())
    needed = sum(blocks) * ENTRY_BYTES
    written = disk_usage([run_folder, *in_place]) - needed
    free = Room.of(os.statvfs(run_folder)).least
    return written >= BLAMELESS_BYTES and copies * needed <= free + written

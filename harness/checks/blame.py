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
    """Whether `copies` of the starting tree would fit in `run_folder` but for the worker."""
    needed = _size(before)
    scratch = [path for name in ("home", "tmp", "system") for path in run_folder.glob(f"*/{name}")]
    # The table counts a sparse or hard-linked file in full, and the walk reaches any depth.
    written = max(_size(work.tree), disk_usage([work.folder])) - needed + disk_usage(scratch)
    free = Room.of(os.statvfs(run_folder)).least
    return written >= BLAMELESS_BYTES and copies * needed <= free + written


def _size(tree: Tree) -> int:
    blocks = (max(-(-entry.size // ENTRY_BYTES), 1) for entry in tree.entries.values())
    return sum(blocks) * ENTRY_BYTES

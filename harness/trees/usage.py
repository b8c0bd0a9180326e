"""How much disk a changing tree takes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness.trees.walk import FOLDER_FLAGS, walk

# An empty file takes no block, but inodes run out too, and root keeps a table of the paths.
_MIN_ENTRY_BYTES = 4096


def disk_usage(folders: Iterable[Path]) -> int:
    """The bytes that these folders take on disk. A file with several hard links counts once."""
    total = 0
    for folder in folders:
        with suppress(OSError):
            top = os.open(folder, FOLDER_FLAGS)
            try:
                for visit in walk(top):
                    for name in (*visit.files, *visit.others, *visit.folders):
                        try:
                            status = os.lstat(name, dir_fd=visit.fd)
                        except FileNotFoundError:
                            continue
                        size = status.st_blocks * 512
                        if status.st_nlink > 1 and status.st_mode & 0o100000:
                            size //= status.st_nlink
                        total += size if size > _MIN_ENTRY_BYTES else _MIN_ENTRY_BYTES
            finally:
                os.close(top)
    return total

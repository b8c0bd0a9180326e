"""The starting tree, kept in one file for as long as a run needs to compare with it."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness.trees.copy import copy_content
from harness.trees.tree import CHUNK, Tree
from harness.trees.walk import FILE_FLAGS, FOLDER_FLAGS

# Larger files start on a block boundary, which lets the filesystem share blocks instead of copying.
_SMALL = 32 << 10
_BLOCK = 4096


class ArchivedTree(Tree):
    """The archive has no name, so it goes when this is closed, or the process dies."""

    def __init__(self, root: Path, scratch: Path) -> None:
        super().__init__()
        self._starts: dict[str, int] = {}
        self._file = open(scratch / "starting-tree", "x+b", buffering=CHUNK)  # noqa: SIM115
        os.unlink(self._file.name)
        top = os.open(root, FOLDER_FLAGS)
        try:
            self._fill(top)
        except BaseException:
            with suppress(OSError):
                self._file.close()
            raise
        finally:
            os.close(top)

    def _fill(self, top: int) -> None:
        end = 0
        for visit, prefix in self._scan(top):
            for name in (*visit.files, *visit.others):
                path = prefix + name
                entry = self.entries[path]
                self._starts[path] = end
                if entry.is_link:
                    data = os.readlink(os.fsencode(name), dir_fd=visit.fd)
                elif not (entry.is_file and entry.size):
                    continue
                elif entry.size > _SMALL:
                    end = self._add_large(path, os.open(name, FILE_FLAGS, dir_fd=visit.fd), end)
                    continue
                else:
                    fd = os.open(name, FILE_FLAGS, dir_fd=visit.fd)
                    try:
                        data = os.read(fd, entry.size)
                    finally:
                        os.close(fd)
                if len(data) != entry.size:
                    self.entries[path] = entry._replace(size=len(data))
                end += self._file.write(data)
        self._file.flush()

    def _add_large(self, path: str, fd: int, end: int) -> int:
        try:
            status = os.fstat(fd)
            size = status.st_size if stat.S_ISREG(status.st_mode) else 0
            self.entries[path] = self.entries[path]._replace(size=size)
            self._starts[path] = start = -(-end // _BLOCK) * _BLOCK
            self._file.flush()
            copy_content(fd, self._file.fileno(), status, start)
            return self._file.seek(start + size)
        finally:
            os.close(fd)

    def chunks(self, path: str) -> Iterator[bytes]:
        entry = self.entries[path]
        if entry.is_file or entry.is_link:
            start = self._starts[path]
            for offset in range(0, entry.size, CHUNK):
                yield os.pread(self._file.fileno(), min(CHUNK, entry.size - offset), start + offset)

    def __enter__(self) -> "ArchivedTree":
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

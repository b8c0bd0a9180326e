"""The starting tree, kept in one file for as long as a run needs to compare with it."""

import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from harness.trees.copy import copy_content
from harness.trees.tree import CHUNK, Entry, Tree, read_chunks
from harness.trees.walk import FILE_FLAGS, FOLDER_FLAGS

# Larger files start on a block boundary, which lets the filesystem share blocks instead of copying.
_SMALL = 32 << 10
_BLOCK = 4096


class ArchivedTree(Tree):
    """The content of every file end to end, then an index, then the index's offset in 8 bytes."""

    def __init__(self, root: Path, scratch: Path, left_out: Sequence[str] = ()) -> None:
        super().__init__(left_out)
        self._starts: dict[str, int] = {}
        self.path = self.path_in(scratch)
        fd = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        self._file = open(fd, "r+b", buffering=CHUNK)  # noqa: SIM115
        top = os.open(root, FOLDER_FLAGS)
        try:
            self._fill(top)
        except BaseException:
            with suppress(OSError):
                self._file.close()
            raise
        finally:
            os.close(top)

    @staticmethod
    def path_in(scratch: Path) -> Path:
        return scratch / "starting-tree"

    @classmethod
    def reopen(cls, path: Path) -> Self:
        """An archive that another process made. Raises `OSError`, or `ValueError` if it is torn."""
        with open(path, "rb") as file:
            end = file.seek(-8, os.SEEK_END)
            start = min(int.from_bytes(file.read(8)), end)
            file.seek(start)
            entries, starts, left_out = json.loads(file.read(end - start))
        tree = cls.__new__(cls)
        Tree.__init__(tree, left_out)
        tree.entries = {name: Entry(*entry) for name, entry in entries.items()}
        tree.path, tree._starts, tree._file = path, starts, open(path, "r+b")  # noqa: SIM115
        return tree

    def _fill(self, top: int) -> None:
        end = 0
        for visit, prefix in self._scan(top):
            for name in (*visit.files, *visit.others):
                path = prefix + name
                entry = self.entries[path]
                self._starts[path] = end
                if stat.S_ISLNK(entry.mode):
                    data = os.readlink(os.fsencode(name), dir_fd=visit.fd)
                elif not (stat.S_ISREG(entry.mode) and entry.size):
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
        index = [self.entries, self._starts, self.left_out]
        self._file.write(json.dumps(index, check_circular=False).encode() + end.to_bytes(8))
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
            yield from read_chunks(self._file.fileno(), self._starts[path], entry.size)

    def __enter__(self) -> "ArchivedTree":
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

"""A tree that nobody is changing, as a table of paths, and the difference between two of them."""

import errno
import hashlib
import os
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.trees.walk import FILE_FLAGS, FOLDER_FLAGS, Visit, open_parent, walk

MAX_PATH = 65_536
LONG_PATH = 1024
# Long paths share this much memory, so that deep nesting cannot exhaust it.
_ROOM_FOR_LONG_PATHS = 128 << 20
CHUNK = 1 << 20
_ZEROS = bytes(CHUNK)


class Entry(NamedTuple):
    """What `lstat` said of one path."""

    mode: int
    size: int
    inode: int
    mtime_ns: int
    ctime_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Entry":
        fields = (
            status.st_mode,
            status.st_size,
            status.st_ino,
            status.st_mtime_ns,
            status.st_ctime_ns,
        )
        # This is called for each file, and the class's own constructor is written in Python.
        return tuple.__new__(cls, fields)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


class Tree(ABC):
    """Every entry by its relative path. Names that are not UTF-8 hold surrogate escapes."""

    def __init__(self, left_out: Sequence[str] = ()) -> None:
        self.entries: dict[str, Entry] = {}
        self.left_out = left_out
        """The paths of hidden folders, which count as no part of the tree."""
        self.too_deep: list[str] = []
        """The start of each folder's path that is too long. What lies in it is not in `entries`."""
        self.closed: list[str] = []
        """The folders that their owner cannot both list and enter."""

    @abstractmethod
    def chunks(self, path: str) -> Iterator[bytes]:
        """A file's bytes in pieces of CHUNK, or a link's target."""

    def read(self, path: str) -> bytes:
        """All of `chunks`. The worker chooses the size, so look at the entry first."""
        return b"".join(self.chunks(path))

    def digest(self, path: str) -> str:
        """Equal only for equal `chunks`. A run of zeros is counted, which is quicker."""
        digest = hashlib.sha256()
        for chunk in self.chunks(path):
            digest.update(b"0" if chunk == _ZEROS else b"1" + hashlib.sha256(chunk).digest())
        return digest.hexdigest()

    def _scan(self, top: int, unentered: Collection[str] = ()) -> Iterator[tuple[Visit, str]]:
        """Fill `entries`, giving each folder and its prefix once its entries are in."""
        room = _ROOM_FOR_LONG_PATHS
        for visit in walk(top, left_out=self.left_out):
            prefix = visit.prefix
            if len(prefix) > LONG_PATH:
                room -= len(prefix) * (len(visit.files) + len(visit.others) + len(visit.folders))
            if len(prefix) > (MAX_PATH if room > 0 else LONG_PATH):
                self.too_deep.append(prefix[: LONG_PATH - 1])
                visit.folders.clear()
                continue
            for name in (*visit.files, *visit.others, *visit.folders):
                self.entries[prefix + name] = Entry.of(os.lstat(name, dir_fd=visit.fd))
            for name in visit.folders:
                if ~self.entries[prefix + name].mode & 0o500:
                    self.closed.append(prefix + name)
            if unentered:
                visit.folders[:] = [name for name in visit.folders if name not in unentered]
            yield visit, prefix


class FolderTree(Tree):
    """A folder that nobody is writing to, or with None, an empty tree."""

    def __init__(
        self, root: Path | None, left_out: Sequence[str] = (), unentered: Collection[str] = ()
    ) -> None:
        """A folder with a name in `unentered` is listed, but what it holds is not."""
        super().__init__(left_out)
        self.root = root
        self.listed_ns = time.time_ns()
        """When the listing began."""
        if root is not None:
            top = os.open(root, FOLDER_FLAGS)
            try:
                for _ in self._scan(top, unentered):
                    pass
            finally:
                os.close(top)

    def chunks(self, path: str) -> Iterator[bytes]:
        entry = self.entries[path]
        if self.root is None or not (entry.is_file or entry.is_link):
            return
        top = os.open(self.root, FOLDER_FLAGS)
        try:
            parent, name = open_parent(top, path)
        finally:
            os.close(top)
        try:
            if entry.is_link:
                yield os.readlink(os.fsencode(name), dir_fd=parent)
                return
            with open(os.open(name, FILE_FLAGS, dir_fd=parent), "rb", buffering=0) as file:
                yield from read_chunks(file.fileno(), 0, os.fstat(file.fileno()).st_size)
        finally:
            os.close(parent)


def read_chunks(fd: int, start: int, size: int) -> Iterator[bytes]:
    """A span of a file, in pieces of CHUNK. A piece that lies in a hole is not read."""
    end, data_at = start + size, start
    for offset in range(start, end, CHUNK):
        if size > CHUNK and data_at <= offset:
            try:
                data_at = os.lseek(fd, offset, os.SEEK_DATA)
            except OSError as error:
                data_at = end if error.errno == errno.ENXIO else offset
        is_hole = offset + CHUNK <= min(data_at, end)
        yield _ZEROS if is_hole else os.pread(fd, min(CHUNK, end - offset), offset)


def changed_paths(before: Tree, after: Tree, since_ns: int = 0) -> list[str]:
    """Every path, folders aside, that is new, gone, or differs in kind, content or execute bit.

    `since_ns` is the filesystem's time when the worker got the tree. A file with the same inode
    and an earlier ctime, which nobody can set, is known to be untouched and is not read.
    """
    gone = before.entries.keys() - after.entries.keys()
    changed = [path for path in gone if not before.entries[path].is_folder]
    for path, new in after.entries.items():
        old = before.entries.get(path)
        if new is old:
            continue
        if stat.S_ISDIR(new.mode):
            changed += [path] if old and not old.is_folder else []
        elif old is None or old.size != new.size or (old.mode ^ new.mode) & 0o170100:
            changed.append(path)
        elif new.ctime_ns < since_ns and (new.inode, new.mtime_ns) == (old.inode, old.mtime_ns):
            continue
        elif any(a != b for a, b in zip(before.chunks(path), after.chunks(path), strict=False)):
            changed.append(path)
    return sorted(changed)

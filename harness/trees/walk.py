"""Walking a tree of any depth without recursion, and without following a link."""

import errno
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW | os.O_CLOEXEC
# A file is opened without blocking, so that a FIFO put in its place cannot hang the reader.
FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
PIN_FLAGS = os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC
GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class TreeMoved(OSError):
    """A folder was moved while the walk stood inside it."""


class Cursor:
    """One descriptor that moves up and down a tree, so depth costs no descriptors."""

    def __init__(self, top: int) -> None:
        self.fd = os.open(".", FOLDER_FLAGS, dir_fd=top)
        self._above: list[os.stat_result] = []

    @property
    def depth(self) -> int:
        return len(self._above)

    def down(self, name: str) -> None:
        child = os.open(name, FOLDER_FLAGS, dir_fd=self.fd)
        self._above.append(os.fstat(self.fd))
        self._become(child)

    def up(self) -> None:
        self._become(os.open("..", FOLDER_FLAGS, dir_fd=self.fd))
        # Without this test, a folder that is renamed could carry the walk out of the tree.
        if not os.path.samestat(os.fstat(self.fd), self._above.pop()):
            raise TreeMoved("a folder was moved while it was being read")

    def _become(self, fd: int) -> None:
        old, self.fd = self.fd, fd
        os.close(old)

    def __enter__(self) -> "Cursor":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.fd)


@dataclass(eq=False, repr=False)
class Visit:
    """One folder of a walk. `fd` and `trail` are good only until the walk goes on."""

    fd: int
    trail: list[str]
    files: list[str] = field(default_factory=list)
    """The names of its regular files."""
    others: list[str] = field(default_factory=list)
    """The names of its links, FIFOs, sockets and devices."""
    folders: list[str] = field(default_factory=list)
    """Remove a name from this list, and the walk does not enter it."""
    left: str | None = None
    """The subfolder that the walk has just come back from. The lists are then empty."""

    @property
    def prefix(self) -> str:
        """This folder's path from the top, ready for a name to be added."""
        return "/".join(self.trail) + "/" if self.trail else ""


def walk(top: int, *, returns: bool = False, left_out: Collection[str] = ()) -> Iterator[Visit]:
    """Each folder under the descriptor `top`, parents first. One that vanishes is passed over.

    The folders at the paths `left_out` are neither listed nor entered.
    """
    trail: list[str] = []
    with Cursor(top) as cursor:
        visit = _list(cursor.fd, trail, left_out)
        yield visit
        pending = [visit.folders[::-1]]
        while pending:
            if not pending[-1]:
                pending.pop()
                if trail:
                    cursor.up()
                    name = trail.pop()
                    if returns:
                        yield Visit(cursor.fd, trail, left=name)
                continue
            name = pending[-1].pop()
            try:
                cursor.down(name)
            except OSError as error:
                if error.errno in GONE:
                    continue
                raise
            trail.append(name)
            visit = _list(cursor.fd, trail, left_out)
            yield visit
            pending.append(visit.folders[::-1])


def _list(fd: int, trail: list[str], left_out: Collection[str]) -> Visit:
    visit = Visit(fd, trail)
    with os.scandir(fd) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                visit.files.append(entry.name)
            elif entry.is_dir(follow_symlinks=False):
                visit.folders.append(entry.name)
            else:
                visit.others.append(entry.name)
    if left_out:
        prefix = visit.prefix
        visit.folders = [name for name in visit.folders if prefix + name not in left_out]
    return visit


def open_parent(top: int, path: str) -> tuple[int, str]:
    """A descriptor of the folder that holds `path`, and the last name. No link is followed."""
    *folders, name = path.split("/")
    fd = os.open(".", FOLDER_FLAGS, dir_fd=top)
    for folder in folders:
        try:
            child = os.open(folder, FOLDER_FLAGS, dir_fd=fd)
        finally:
            os.close(fd)
        fd = child
    return fd, name

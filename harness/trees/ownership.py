"""The one place on the root side that changes who owns a file."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.trees.walk import FOLDER_FLAGS


class Owner(NamedTuple):
    uid: int
    gid: int


ROOT = Owner(0, 0)


def give(fd: int, owner: Owner) -> None:
    """Change an entry's owner. It takes a descriptor, so the entry cannot be swapped meanwhile."""
    try:
        os.fchown(fd, owner[0], owner[1])
    except OSError as error:
        if error.errno != errno.EBADF:
            raise
        os.chown(pinned(fd), *owner)


def pinned(fd: int) -> str:
    """A path to exactly what an O_PATH descriptor holds, even if that is a link."""
    return f"/proc/self/fd/{fd}"


def invoker(path: str | os.PathLike[str]) -> Owner:
    """Whom output at `path` is for: sudo's caller, else the nearest existing folder's owner."""
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if _is_id(uid):
        return Owner(int(uid), int(gid) if _is_id(gid) else int(uid))
    place = Path(os.path.realpath(path))
    status = next(p for p in (place, *place.parents) if p.exists()).stat()
    return Owner(status.st_uid, status.st_gid)


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and int(text) < 2**32 - 1


def make_folders(path: str | os.PathLike[str], owner: Owner, mode: int = 0o755) -> list[Path]:
    """Make `path` and its missing parents for `owner`, and return those that were made."""
    return make_resolved(Path(os.path.realpath(path)), owner, mode)


def make_resolved(path: Path, owner: Owner, mode: int) -> list[Path]:
    """As `make_folders`, for a path that had no link in it when it was vetted. None is followed."""
    fd = os.open("/", FOLDER_FLAGS)
    made = []
    try:
        for folder in reversed([path, *path.parents][:-1]):
            if not os.path.lexists(folder):
                with suppress(FileExistsError):
                    os.mkdir(folder.name, 0o700, dir_fd=fd)
                    made.append(folder)
            parent, fd = fd, os.open(folder.name, FOLDER_FLAGS, dir_fd=fd)
            os.close(parent)
            if folder in made:
                os.fchmod(fd, mode)
                give(fd, owner)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from None
    finally:
        os.close(fd)
    return made


def make_private(path: Path, owner: Owner, mode: int) -> Path:
    """Make a folder. `path` must lie in a run's root, where only root can have put a link."""
    os.mkdir(path, 0o700)
    fd = os.open(path, FOLDER_FLAGS)
    try:
        give(fd, owner)
        os.fchmod(fd, mode)
    finally:
        os.close(fd)
    return path

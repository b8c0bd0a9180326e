"""Applying a list of edits to the tree in the current folder, as its owner, following no link."""

import os
import stat
from collections.abc import Sequence
from typing import Any

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def apply(edits: Sequence[Sequence[Any]], blob: int) -> None:
    """The content of each new file is a span of the descriptor `blob`."""
    _unlock(".", None)
    for action, path, *arguments in edits:
        *folders, name = path.split("/")
        parent = _open_folders(folders, create=action in ("file", "link", "folder"))
        if parent is None:
            continue
        try:
            if action == "mode":
                if stat.S_IFMT(_mode(name, parent)) in (stat.S_IFREG, stat.S_IFDIR):
                    os.chmod(name, arguments[0], dir_fd=parent)
                continue
            _remove(name, parent)
            if action == "folder":
                os.mkdir(name, 0o755, dir_fd=parent)
            elif action == "link":
                os.symlink(arguments[0], name, dir_fd=parent)
            elif action == "file":
                _write(name, parent, blob, *arguments)
        finally:
            os.close(parent)


def _mode(name: str, parent: int | None) -> int:
    try:
        return os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return 0


def _unlock(name: str, parent: int | None) -> None:
    """The worker may have left a folder closed even to its owner."""
    path = os.getcwd() if parent is None else name
    mode = _mode(path, parent)
    if mode & 0o700 != 0o700:
        os.chmod(path, stat.S_IMODE(mode) | 0o700, dir_fd=parent)


def _step(name: str, parent: int) -> int:
    """Go from one open folder to another, closing the first."""
    try:
        _unlock(name, parent)
        return os.open(name, _FOLDER, dir_fd=parent)
    finally:
        os.close(parent)


def _open_folders(folders: list[str], create: bool) -> int | None:
    fd = os.open(".", _FOLDER)
    for name in folders:
        if not stat.S_ISDIR(_mode(name, fd)):
            if not create:
                os.close(fd)
                return None
            _remove(name, fd)
            os.mkdir(name, 0o755, dir_fd=fd)
        fd = _step(name, fd)
    return fd


def _remove(name: str, parent: int) -> None:
    """Remove a tree without recursion, since the worker chooses its depth."""
    fd = os.dup(parent)
    pending = [[name]]
    while True:
        if not pending[-1]:
            pending.pop()
            if not pending:
                break
            fd = _step("..", fd)
            os.rmdir(pending[-1].pop(), dir_fd=fd)
        elif stat.S_ISDIR(mode := _mode(pending[-1][-1], fd)):
            fd = _step(pending[-1][-1], fd)
            pending.append(os.listdir(fd))
        elif mode:
            os.unlink(pending[-1].pop(), dir_fd=fd)
        else:
            pending[-1].pop()
    os.close(fd)


def _write(name: str, parent: int, blob: int, start: int, size: int, mode: int) -> None:
    fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
    try:
        end = start + size
        while start < end:
            start += os.write(fd, os.pread(blob, min(end - start, 1 << 20), start))
        os.fchmod(fd, mode & 0o777)
    finally:
        os.close(fd)

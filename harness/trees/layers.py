"""A prepared tree that many runs share, and that tree as it looks under one overlay's changes.

The kernel's Documentation/filesystems/overlayfs.rst gives the format of an upper layer. This module
reads one that was mounted with `redirect_dir=on`, `metacopy=off` and `index=off`.
"""

import errno
import json
import os
import stat
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from harness.trees.copy import Adopt, copy_tree
from harness.trees.tree import LONG_PATH, Entry, FolderTree, Tree
from harness.trees.walk import FOLDER_FLAGS, GONE, Visit

_OPAQUE, _REDIRECT = "trusted.overlay.opaque", "trusted.overlay.redirect"
_TREE, _INDEX = "tree", "index.json"


class PreparedTree(FolderTree):
    """A tree that never changes, with a stored index, so that opening it needs no walk."""

    root: Path

    def __init__(self, folder: Path) -> None:
        super().__init__(None)
        entries, self._digests = json.loads((folder / _INDEX).read_bytes())
        self.root = self.tree_in(folder)
        self.entries = dict(zip(entries, map(Entry._make, entries.values()), strict=True))
        self.closed = _closed_folders(self)

    @staticmethod
    def tree_in(folder: Path) -> Path:
        return folder / _TREE

    @staticmethod
    def write_index(folder: Path) -> None:
        """Call this once the tree in `folder` is final."""
        tree = FolderTree(folder / _TREE)
        files = (path for path, entry in tree.entries.items() if not entry.is_folder)
        digests = {path: tree.digest(path) for path in files if not path.startswith(".git/")}
        (folder / _INDEX).write_text(json.dumps([tree.entries, digests]))

    def digest(self, path: str) -> str:
        return self._digests.get(path) or super().digest(path)

    def below(self, folder: str) -> list[str]:
        """Every path under `folder`, parents first."""
        # "0" is the character after "/".
        first, end = (bisect_left(self._paths, folder + mark) for mark in "/0")
        return self._paths[first:end]

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(self.entries)


class LayeredTree(Tree):
    """What an overlay of `upper` on `lower` shows. Only `upper` is walked, and it must be still.

    An entry that the overlay has not touched is the very object that `lower` has.
    """

    def __init__(self, lower: PreparedTree, upper: Path) -> None:
        super().__init__()
        self.lower = lower
        self._upper = UpperLayer(upper)
        self._moved: dict[str, str] = {}
        """For each path under a renamed folder, its path in `lower`."""
        self.entries = dict(lower.entries)
        self.too_deep, self.closed = self._upper.too_deep, self._upper.closed
        origins: dict[str, str | None] = {"": ""}
        for path, entry in self._upper.entries.items():
            parent, _, name = path.rpartition("/")
            shown = self._lower_folder(origins[parent], name)
            origin = None
            if entry.is_folder:
                origins[path] = origin = self._origin(path, origins[parent], name)
            if origin != shown:
                self._replace_content(path, shown, origin)
            self._moved.pop(path, None)
            if stat.S_ISCHR(entry.mode):
                self.entries.pop(path, None)
            else:
                self.entries[path] = entry
        if lower.closed:
            self.closed = _closed_folders(self)

    def _origin(self, path: str, parents_origin: str | None, name: str) -> str | None:
        """The folder of `lower` whose entries show through the upper folder at `path`."""
        target = self._upper.targets.get(path)
        if target is None:
            return None
        if target.startswith("/"):
            return self._lower_folder("", target[1:])
        return self._lower_folder(parents_origin, target or name)

    def _lower_folder(self, parent: str | None, name: str) -> str | None:
        if parent is None:
            return None
        path = f"{parent}/{name}" if parent else name
        entry = self.lower.entries.get(path)
        return path if entry and entry.is_folder else None

    def _replace_content(self, path: str, old: str | None, new: str | None) -> None:
        """Under `path`, show what `lower` has under `new`, and not what it has under `old`."""
        for source in self.lower.below(old) if old else ():
            self.entries.pop(path + source.removeprefix(old or ""), None)
        if new and len(path) > LONG_PATH:
            self.too_deep.append(path[: LONG_PATH - 1])
        elif new:
            for source in self.lower.below(new):
                moved = path + source.removeprefix(new)
                self.entries[moved], self._moved[moved] = self.lower.entries[source], source

    def chunks(self, path: str) -> Iterator[bytes]:
        tree, source = self._holder(path)
        return tree.chunks(source)

    def digest(self, path: str) -> str:
        tree, source = self._holder(path)
        return tree.digest(source)

    def _holder(self, path: str) -> tuple[Tree, str]:
        if self.entries[path] is self._upper.entries.get(path):
            return self._upper, path
        return self.lower, self._moved.get(path, path)


def _closed_folders(tree: Tree) -> list[str]:
    entries = tree.entries.items()
    return sorted(path for path, entry in entries if ~entry.mode & 0o500 and entry.is_folder)


def current_tree(before: Tree, folder: Path, left_out: Sequence[str] = ()) -> Tree:
    """The tree that began as `before`. Over a `PreparedTree`, `folder` is only the upper layer."""
    if isinstance(before, PreparedTree):
        return LayeredTree(before, folder)
    return FolderTree(folder, left_out)


class UpperLayer(FolderTree):
    """The folder to which an overlay has written. Nothing may be writing to it now."""

    def __init__(self, root: Path) -> None:
        super().__init__(None)
        self.root = root
        self.targets: dict[str, str] = {}
        """Each folder that is not opaque, with its redirect, or with "" if it has none."""
        top = os.open(root, FOLDER_FLAGS)
        try:
            for visit, prefix in self._scan(top):
                if _attribute(visit.fd, _OPAQUE) != b"y":
                    self.targets[prefix[:-1]] = os.fsdecode(_attribute(visit.fd, _REDIRECT))
        finally:
            os.close(top)


def can_be_upper_layer(folder: Path) -> bool:
    """Where marks cannot be stored, an overlay mounts all the same, and then fails some renames."""
    try:
        os.setxattr(folder, _OPAQUE, b"y")
        os.removexattr(folder, _OPAQUE)
    except OSError:
        return False
    return True


def copy_upper_layer(source: Path, target: Path, adopt: Adopt) -> None:
    """As `copy_tree`, and with the marks by which the layer removes and renames things."""

    def copy_marks(visit: Visit, folder: int) -> None:
        for name in (_OPAQUE, _REDIRECT):
            if value := _attribute(visit.fd, name):
                os.setxattr(folder, name, value)
        for name in visit.others:
            with suppress(FileNotFoundError, FileExistsError):
                if stat.S_ISCHR(os.lstat(name, dir_fd=visit.fd).st_mode):
                    os.mknod(name, stat.S_IFCHR, 0, dir_fd=folder)

    copy_tree(source, target, adopt, for_each_folder=copy_marks)


def _attribute(fd: int, name: str) -> bytes:
    try:
        return os.getxattr(fd, name)
    except OSError as error:
        if error.errno in (errno.ENODATA, errno.ENOTSUP, *GONE):
            return b""
        raise

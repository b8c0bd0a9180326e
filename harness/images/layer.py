"""Writing a layer of an overlay from the root side, before any sandbox has it."""

import os
import posixpath
import stat
from contextlib import ExitStack
from pathlib import Path

from harness.images.attributes import Renumbering
from harness.images.merged import MergedTree
from harness.trees import ownership
from harness.trees.copy import copy_content, copy_exactly
from harness.trees.ownership import Owner, pinned
from harness.trees.remove import remove_tree
from harness.trees.walk import PIN_FLAGS

OPAQUE = "trusted.overlay.opaque"
"""The attribute with which a folder hides what lower layers have in it."""


class Layer:
    """Paths are absolute. Whatever is put at one has real folders above it, and never a link.

    A folder of a layer hides a link at the same path below it. So the init can mount on such a
    path without following anything that an image or a worker put there.
    """

    def __init__(self, top: Path, below: MergedTree, renumbering: Renumbering) -> None:
        self._top, self._below, self._renumbering = top, below, renumbering
        top.mkdir()
        self._set(top, Owner(0, 0), 0o755)

    def folder(self, path: str, owner: Owner = Owner(0, 0), mode: int = 0o755) -> Path:  # noqa: B008
        """Make sure of a folder. `owner` and `mode` apply if the tree below has none there."""
        if path == "/":
            return self._top
        place = self.folder(posixpath.dirname(path)) / posixpath.basename(path)
        if os.path.lexists(place) and stat.S_ISDIR(place.lstat().st_mode):
            return place
        remove_tree(place)
        place.mkdir()
        if stat.S_ISDIR(self._below.mode(path)):
            self._copy_attributes(self._below, path, place)
        else:
            self._set(place, owner, mode)
        return place

    def empty_folder(self, path: str, mode: int) -> None:
        place = self._cleared(path)
        place.mkdir()
        self._set(place, Owner(0, 0), mode)
        os.setxattr(place, OPAQUE, b"y")

    def file(self, path: str, data: bytes, mode: int = 0o644) -> None:
        place = self._cleared(path)
        place.write_bytes(data)
        self._set(place, Owner(0, 0), mode)

    def take(self, path: str, source: MergedTree) -> None:
        """Make `path` just what it is in `source`, even if that is nothing."""
        place, mode = self._cleared(path), source.mode(path)
        if stat.S_ISDIR(mode):
            copy_exactly(source.location(path), place, self._renumbering.apply)
            os.setxattr(place, OPAQUE, b"y")
            return
        if stat.S_ISLNK(mode):
            place.symlink_to(os.readlink(source.location(path)))
        elif stat.S_ISREG(mode):
            with open(source.location(path), "rb") as old, open(place, "xb") as new:
                copy_content(old.fileno(), new.fileno(), os.fstat(old.fileno()))
        else:
            os.mknod(place, stat.S_IFCHR, 0)  # An overlay reads device 0 as "nothing is here".
            return
        self._copy_attributes(source, path, place)

    def take_links(self, path: str, source: MergedTree) -> str:
        """Put back each link by which `source` reaches `path`, and return where they lead."""
        links: list[str] = []
        place = source.resolve(path, links)
        for link in links:
            self.take(link, source)
        return place

    def _cleared(self, path: str) -> Path:
        place = self.folder(posixpath.dirname(path)) / posixpath.basename(path)
        remove_tree(place)
        return place

    def _copy_attributes(self, source: MergedTree, path: str, place: Path) -> None:
        with ExitStack() as stack:
            old = stack.enter_context(source.pinned(path))
            new = os.open(place, PIN_FLAGS)
            stack.callback(os.close, new)
            assert old is not None
            self._renumbering.apply(old, new)

    def _set(self, place: Path, owner: Owner, mode: int) -> None:
        fd = os.open(place, PIN_FLAGS)
        try:
            ownership.give(fd, Owner(*map(self._renumbering, owner)))
            os.chmod(pinned(fd), mode)
        finally:
            os.close(fd)

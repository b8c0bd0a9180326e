"""How a clone differs from the worker's tree: a list of edits, applied in order.

No edit follows a link. One that puts something at a path first removes whatever stands there, and
turns whatever stands at each parent into a real folder.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from harness.trees.tree import Tree


class Remove(NamedTuple):
    """Remove a file, a link or a whole folder. A missing one is no failure."""

    path: str


class PutFile(NamedTuple):
    path: str
    data: bytes
    mode: int


class PutLink(NamedTuple):
    path: str
    target: str


class PutFolder(NamedTuple):
    """Make an empty folder."""

    path: str


class SetMode(NamedTuple):
    """Set the mode of a regular file or a folder. Anything else at the path is left alone."""

    path: str
    mode: int


Edit = Remove | PutFile | PutLink | PutFolder | SetMode


class SetAside(NamedTuple):
    """An edit that undoes a change of the worker's. It becomes a finding in the receipt."""

    edit: Edit
    reason: str
    """The reason, in the harness's fixed words, such as "it configures the test runner"."""


def restoring(before: Tree, path: str) -> Edit:
    """The edit that makes `path` the file or link that it is in `before`, or else removes it."""
    entry = before.entries.get(path)
    if entry is not None and entry.is_link:
        return PutLink(path, os.fsdecode(before.read(path)))
    if entry is not None and entry.is_file:
        return PutFile(path, before.read(path), entry.mode & 0o777)
    return Remove(path)


def encode(edits: Sequence[Edit]) -> tuple[list[tuple[object, ...]], list[bytes]]:
    """The edits as harness_helpers.edits reads them, and the new files' contents in order."""
    actions = {Remove: "remove", PutLink: "link", PutFolder: "folder", SetMode: "mode"}
    steps: list[tuple[object, ...]] = []
    contents, offset = [], 0
    for edit in edits:
        if isinstance(edit, PutFile):
            steps.append(("file", edit.path, offset, len(edit.data), edit.mode))
            contents.append(edit.data)
            offset += len(edit.data)
        else:
            steps.append((actions[type(edit)], *edit))
    return steps, contents

"""How a clone differs from the worker's tree: a list of edits, applied in order.

No edit follows a link. One that puts something at a path first removes whatever stands there, and
turns whatever stands at each parent into a real folder.
"""

import os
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


class SetMode(NamedTuple):
    """Of a regular file or a folder. Anything else at the path is left alone."""

    path: str
    mode: int


Edit = Remove | PutFile | PutLink | SetMode


class SetAside(NamedTuple):
    """An edit that undoes a change of the worker's. It becomes a finding in the receipt."""

    edit: Edit
    why: str
    """In the harness's fixed words, such as "it configures the test runner"."""


def restoring(before: Tree, path: str) -> Edit:
    """The edit that makes `path` the file or link that it is in `before`, or else removes it."""
    entry = before.entries.get(path)
    if entry is not None and entry.is_link:
        return PutLink(path, os.fsdecode(before.read(path)))
    if entry is not None and entry.is_file:
        return PutFile(path, before.read(path), entry.mode & 0o777)
    return Remove(path)

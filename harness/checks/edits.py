"""How a clone differs from the worker's tree: a list of edits, applied in order.

No edit follows a link. One that puts something at a path first removes whatever stands there, and
turns whatever stands at each parent into a real folder.
"""

from typing import NamedTuple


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

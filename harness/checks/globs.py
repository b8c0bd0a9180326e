"""The patterns of `protect`, `keep` and `reads`."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase


class Globs:
    """`*` stays within a folder, `**` spans any number, and a folder covers what is in it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._globs = [(text, normalized(text).split("/")) for text in patterns]

    def match(self, path: str) -> bool:
        return any(path == text or _matches(glob, path.split("/")) for text, glob in self._globs)

    def prefixes(self) -> Iterator[str]:
        """Strings of which every matching path begins with one."""
        for text, glob in self._globs:
            yield text
            yield re.split(r"[*?[]", "/".join(glob))[0].rstrip("/")


def normalized(path: str) -> str:
    """`path` without `.` or repeated slashes, and with "" for the top."""
    path = posixpath.normpath(path)
    return "" if path == "." else path


def _matches(glob: list[str], names: list[str]) -> bool:
    """Whether `glob` matches the path, or a folder above it. `**` is any number of folders."""
    reached = {0}
    for name in names:
        for index in range(len(glob)):
            if index in reached and glob[index] == "**":
                reached.add(index + 1)
        if len(glob) in reached:
            return True
        reached = {
            index if glob[index] == "**" else index + 1
            for index in reached
            if fnmatchcase(name, glob[index])
        }
        if not reached:
            return False
    return len(glob) in reached

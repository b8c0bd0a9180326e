"""Matching paths against the patterns of a runner's description."""

import posixpath
from collections.abc import Container, Iterable

from pathspec import GitIgnoreSpec

from harness.checks.protected import parents


def project_folders(paths: Iterable[str], manifests: Container[str]) -> set[str]:
    """The top of the workspace, and each folder that has one of the `manifests`."""
    places = (path.rpartition("/") for path in paths)
    return {"", *(folder for folder, _, name in places if name in manifests)}


class Patterns:
    """Lines of a .gitignore that holds at the top of each of the `projects`."""

    def __init__(self, lines: Iterable[str], projects: set[str]) -> None:
        self._spec = GitIgnoreSpec.from_lines(lines)
        self._projects = projects

    def match(self, path: str) -> bool:
        tails = [path[len(top) :].lstrip("/") for top in parents(path) if top in self._projects]
        # The library's wildcards stop at a line end, which a file's name may hold.
        return any(self._spec.match_file(tail.replace("\n", " ")) for tail in tails)

    def outermost(self, path: str) -> str:
        """The highest folder that matches, for a `path` that does."""
        while self.match(folder := posixpath.dirname(path)):
            path = folder
        return path

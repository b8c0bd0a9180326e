"""Where a check's own files are when `checks_at` puts them outside the workspace."""

import posixpath
from collections.abc import Iterable, Mapping

from harness.checks.protected import parents
from harness.task import HiddenFile
from harness.trees.paths import is_within


class Placement:
    """A check's files under `folder`. With no folder it is empty: they lie over the workspace."""

    def __init__(self, folder: str | None, files: Mapping[str, HiddenFile]) -> None:
        self.folder = folder
        self.files = files if folder else {}
        paths = {*self.files, *(above for path in self.files for above in parents(path))}
        self._paths = {posixpath.normpath(f"{folder}/{path}") for path in paths}

    def holds(self, path: str) -> bool:
        """Whether `path`, which is absolute or from the top of checks/, is one of its own."""
        return posixpath.normpath(posixpath.join(self.folder or "", path)) in self._paths

    def locate(self, target: str) -> str:
        """A script or a pytest argument, by its absolute path if it names a file or folder here."""
        is_here = bool(target) and self.holds(target.partition("::")[0])
        return posixpath.join(self.folder or "", target) if is_here else target

    def files_under(self, targets: Iterable[str]) -> list[str]:
        """Those of `files` that these scripts or pytest arguments name, or name a folder of."""
        tops = [posixpath.normpath(self.locate(target).partition("::")[0]) for target in targets]
        return [p for p in self.files if any(is_within(f"{self.folder}/{p}", top) for top in tops)]

    def root_for(self, arguments: list[str]) -> str | None:
        """The folder, if any of pytest's located `arguments` is in it."""
        inside = (self.folder and is_within(word.rstrip("/"), self.folder) for word in arguments)
        return self.folder if any(inside) else None

    def absolute_paths(self) -> list[str]:
        return [f"{self.folder}/{path}" for path in self.files]

"""A task's starting tree, indexed once so that no check has to go through all of it."""

import posixpath
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from harness.task import Task
from harness.trees.tree import Tree

_CODE = (".py", ".pyc", ".so")
_IMPORT_ROOT = re.compile(r"|src|lib|python|(\w[\w-]*/){1,2}src")
_NEVER_INSTALLED = ("setup", "conftest", "test", "tests", "docs", "examples")
_PYTEST_HOOKS = ("conftest.py", "-info/entry_points.txt")


def module_at(path: str) -> tuple[str, str] | None:
    """The folder from which the file `path` is imported, and the name that it goes by there."""
    if not path.endswith(_CODE):
        return None
    folder, _, name = path.rpartition("/")
    name = name.partition(".")[0]
    if name in ("__init__", "__main__"):
        folder, _, name = folder.rpartition("/")
    return folder, name


class Inventory:
    """A task and its starting tree, with the lookups that every check needs."""

    def __init__(self, task: Task, tree: Tree) -> None:
        self.task, self.tree = task, tree
        self.solution = task.solved_files
        self._sources = sorted(path for path in tree.entries if path.endswith((".py", ".txt")))
        self.pytest_hook_files = [path for path in self._sources if path.endswith(_PYTEST_HOOKS)]
        """The files that can extend pytest without being named."""

    @cached_property
    def without_check_files(self) -> "Inventory":
        """The inventory for a check whose files do not lie over the workspace."""
        return Inventory(replace(self.task, check_files={}), self.tree)

    def sources(self, prefix: str) -> list[str]:
        """The files that pytest could collect or import, of those that begin with `prefix`."""

        def head(path: str) -> str:
            return path[: len(prefix)]

        first = bisect_left(self._sources, prefix, key=head)
        return self._sources[first : bisect_right(self._sources, prefix, first, key=head)]

    def is_package(self, folder: str) -> bool:
        marker = posixpath.join(folder, "__init__.py")
        return any(
            marker in paths for paths in (self.tree.entries, self.task.check_files, self.solution)
        )

    @cached_property
    def _top_level(self) -> set[tuple[str, str]]:
        """The folder and name of each module of the workspace or solution that is in no package."""
        found = set(filter(None, map(module_at, (*self.tree.entries, *self.solution))))
        packages = set(filter(self.is_package, {folder for folder, _ in found if folder}))
        return {(folder, name) for folder, name in found if name and folder not in packages}

    @cached_property
    def modules(self) -> list[str]:
        """The top-level names under which the workspace and the solution offer a module."""
        return sorted({name for _, name in self._top_level})

    def module_paths(self, own_files: Iterable[str]) -> list[str]:
        """Where those modules lie, less any suffix, and those in the check's own packages."""
        packages = {posixpath.dirname(path) for path in own_files if path.endswith("/__init__.py")}
        near = [*self.solution, *(path for top in packages for path in self.sources(f"{top}/"))]
        inside = {found for found in map(module_at, near) if found and found[0] in packages}
        return sorted(posixpath.join(folder, name) for folder, name in self._top_level | inside)

    @cached_property
    def namespaces(self) -> list[str]:
        """The names of the folders above those modules, with which an import may also begin."""
        return sorted({part for folder, _ in self._top_level for part in folder.split("/") if part})

    @cached_property
    def import_roots(self) -> dict[str, list[str]]:
        """The folders in which projects keep the code that they install, with the modules there."""
        roots: dict[str, list[str]] = {}
        for folder, name in sorted(self._top_level):
            if _IMPORT_ROOT.fullmatch(folder) and name not in _NEVER_INSTALLED:
                roots.setdefault(folder, []).append(name)
        return roots

    @cached_property
    def root_modules(self) -> set[str]:
        """The modules of all the `import_roots`."""
        return set().union(*self.import_roots.values())

    @cached_property
    def import_roots_as_text(self) -> dict[str, str]:
        """Each root's modules in lower case, with slashes between, which is quick to send."""
        return {folder: "/".join(names).lower() for folder, names in self.import_roots.items()}

"""What a runner's description means for one task: which of its files are tests and settings."""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property

from harness.checks import links
from harness.checks.inventory import Inventory
from harness.checks.protected import parents
from harness.checks.runners.commands import made_paths, named_scripts
from harness.checks.runners.description import Runner
from harness.checks.runners.patterns import Patterns, project_folders

_QUOTED_PATH = re.compile(r"""["'`](?:<rootDir>/)?([\w./@+-]+)["'`]""")


class Steering:
    """It is made from the task and the starting tree alone, so the worker has no say in it."""

    def __init__(self, runner: Runner, inventory: Inventory, command: str) -> None:
        self.runner, self._command = runner, command
        self.before, self.solution = inventory.tree, inventory.solution
        self.check_files = inventory.task.check_files
        self.manifests = {name: each for each in runner.manifest for name in each.names}
        self._paths = [*self.before.entries, *self.check_files]
        self.projects = project_folders(self._paths, self.manifests)
        self._tests = Patterns(runner.tests, self.projects)

    def read(self, path: str) -> bytes | None:
        """A regular file as the task has it, in checks/ or else in the starting tree."""
        if path in self.check_files:
            return self.check_files[path].data
        entry = self.before.entries.get(path)
        return self.before.read(path) if entry and entry.is_file else None

    def is_test(self, path: str) -> bool:
        return "node_modules/" not in path and self._tests.match(path)

    @cached_property
    def test_files(self) -> list[str]:
        """The task's hidden files, and the tests of the starting tree."""
        own = (path for path, entry in self.before.entries.items() if entry.is_file)
        return sorted({*self.check_files, *filter(self.is_test, own)})

    @cached_property
    def task_folders(self) -> set[str]:
        """The folders that hold a file of checks/ or of the solution."""
        paths = (*self.check_files, *self.solution)
        return {folder for path in paths for folder in parents(path)}

    @cached_property
    def stems(self) -> set[str]:
        """The task's paths without their suffixes, as a module is named in an import."""
        return set(map(stem, self._paths))

    @cached_property
    def made(self) -> set[str]:
        """The files and folders that the command makes, and that the starting tree lacks."""
        return set(made_paths(self._command, self.read)).difference(self._paths)

    @cached_property
    def scripts(self) -> set[str]:
        """The files that the command or its settings run, and where their links lead."""
        named = {*named_scripts(self._command, self.read)}
        named |= set(self._included(named))
        return named | set(filter(None, (links.resolve(self.before, p, "/") for p in named)))

    def _included(self, named: set[str]) -> Iterator[str]:
        """The files that a settings file names for the runner to load, such as a set-up script."""
        settings = Patterns(self.runner.settings, self.projects)
        wanted = set()
        for path in self._paths if self.runner.includes else ():
            folder, name = posixpath.split(path)
            is_at_top = folder in self.projects and "node_modules/" not in path
            if path in named or (is_at_top and (name in self.manifests or settings.match(path))):
                text = (self.read(path) or b"").decode(errors="replace")
                parts = (m[0] for each in self.runner.includes for m in re.finditer(each, text))
                names = _QUOTED_PATH.findall(" ".join(parts))
                wanted |= {posixpath.normpath(posixpath.join(folder, name)) for name in names}
        return (
            path for path in self._paths if wanted and not wanted.isdisjoint((path, stem(path)))
        )


def stem(path: str) -> str:
    return posixpath.splitext(path)[0]

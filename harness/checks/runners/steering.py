"""Which of a worker's changes would steer a test runner, and the edits that undo them."""

import posixpath
import re
from collections.abc import Iterator
from functools import cached_property

from harness.checks import links
from harness.checks.edits import PutFile, Remove, SetAside, restoring
from harness.checks.inventory import Inventory
from harness.checks.protected import CONFIGURES, TEST, ProtectedPaths, parents
from harness.checks.runners import manifests
from harness.checks.runners.commands import named_scripts
from harness.checks.runners.description import Runner, project_manifests
from harness.checks.runners.patterns import Patterns, project_folders
from harness.trees.tree import Tree

OUTPUT = "it is a build output, and the check builds from source"
MENDED = "a part of it that steers the test runner had been changed"
_MAX_MANIFESTS = 50
_MAX_PATH = 4096
_EXTENSION = re.compile(r"\.(cpython-[\w-]+\.so|abi3\.so|node)$")
_COMPILED = (b"\x7fELF", b"!<arch>\n")


class Steering:
    """A runner's rules, applied to one task."""

    def __init__(
        self, runner: Runner, inventory: Inventory, protected: ProtectedPaths, command: str
    ) -> None:
        self._runner, self._protected, self._command = runner, protected, command
        self._before, self._solution = inventory.tree, inventory.solution
        self._check_files = inventory.task.check_files
        self._manifests = {name: each for each in runner.manifest for name in each.names}
        paths = [*self._before.entries, *self._check_files]
        self._projects = project_folders(paths, self._manifests)
        self._tests = Patterns(runner.tests, self._projects)

    def is_test(self, path: str) -> bool:
        return "node_modules/" not in path and self._tests.match(path)

    @cached_property
    def test_files(self) -> list[str]:
        """The task's hidden files, and the tests of the starting tree."""
        own = (path for path, entry in self._before.entries.items() if entry.is_file)
        return sorted({*self._check_files, *filter(self.is_test, own)})

    @cached_property
    def _scripts(self) -> set[str]:
        """The files that the command runs or names as settings, and where their links lead."""
        named = set(named_scripts(self._command, self._read))
        return named | set(filter(None, (links.resolve(self._before, p, "/") for p in named)))

    def _read(self, path: str) -> bytes | None:
        if path in self._check_files:
            return self._check_files[path].data
        entry = self._before.entries.get(path)
        return self._before.read(path) if entry and entry.is_file else None

    def set_aside(self, after: Tree, changed: list[str]) -> Iterator[SetAside]:
        runner = self._runner
        projects = self._projects | project_folders(changed, self._manifests)
        settings, tests, fixtures, outputs = (
            Patterns(lines, projects)
            for lines in (runner.settings, runner.tests, runner.fixtures, runner.outputs)
        )
        builds = self._build_folders(after)
        removed: set[str] = set()
        rebuilt: set[str] = set()
        to_mend: list[str] = []
        deleted: set[str] = set()
        for path in changed:
            # No runner can open a longer path, and matching one is slow.
            if len(path) > _MAX_PATH or path in self._check_files:
                continue
            if not removed.isdisjoint(parents(path)):
                continue
            folder, name = posixpath.split(path)
            is_asked = self._protected.asked_for(path)
            build = next((top for top in (path, *parents(path)) if top in builds), None)
            if build is not None and build not in self._before.entries:
                found = SetAside(Remove(build), OUTPUT)
            elif is_asked:
                to_mend += [path] if name in self._manifests else []
                continue
            elif outputs.match(path) and not self._holds_task_files(outputs.outermost(path)):
                found = SetAside(Remove(outputs.outermost(path)), OUTPUT)
            elif build is not None:
                rebuilt.add(build)
                found = SetAside(restoring(self._before, path), OUTPUT)
            elif name in self._manifests and not settings.match(folder) and not tests.match(path):
                to_mend.append(path)
                continue
            elif settings.match(path) or path in self._scripts:
                found = self._undo(path, settings, CONFIGURES)
            elif tests.match(path) or (fixtures.match(path) and path in self._before.entries):
                found = SetAside(restoring(self._before, path), TEST)
            elif _is_compiled(after, path):
                # A test command seldom builds an interpreter's extensions, so the task's are used.
                is_extension = _EXTENSION.search(name)
                edit = restoring(self._before, path) if is_extension else Remove(path)
                found = SetAside(edit, OUTPUT)
            else:
                deleted.update([name] if "." in name and path not in after.entries else [])
                continue
            if isinstance(found.edit, Remove):
                if found.edit.path in removed or self._must_stay(found.edit.path, after, found.why):
                    continue
                removed.add(found.edit.path)
            yield found
        kept = {posixpath.basename(path) for path in changed if path not in removed}
        lacking = {name for name in map(posixpath.basename, removed) if "." in name}
        moved = manifests.Moved(deleted, lacking - kept)
        for number, path in enumerate(to_mend):
            if mended := self._mend(path, after, moved, affordable=number < _MAX_MANIFESTS):
                yield mended
        # What was put back looks newer than the worker's sources, so all of it must be built anew.
        for path in self._before.entries if rebuilt else ():
            if not rebuilt.isdisjoint(parents(path)) and outputs.match(path):
                yield SetAside(Remove(path), OUTPUT)

    @cached_property
    def _task_folders(self) -> set[str]:
        paths = (*self._check_files, *self._solution)
        return {folder for path in paths for folder in parents(path)}

    def _holds_task_files(self, folder: str) -> bool:
        return folder in self._task_folders

    def _must_stay(self, path: str, after: Tree, why: str) -> bool:
        """Whether `path` is a real folder that the task itself has or asks for."""
        entry, was = after.entries.get(path), self._before.entries.get(path)
        if why == OUTPUT or entry is None or not entry.is_folder:
            return False
        return self._holds_task_files(path) or (was is not None and was.is_folder)

    def _build_folders(self, after: Tree) -> set[str]:
        """The folders that a build has marked as its own, other than those of the sources."""
        markers = tuple(f"/{name}" for name in self._runner.output_markers)
        if not markers:
            return set()
        old, new = (
            {posixpath.dirname(path) for path in tree.entries if path.endswith(markers)}
            for tree in (self._before, after)
        )
        new = {folder for folder in new if folder not in self._before.entries}
        names = project_manifests(self._runner)
        sources = {p for p in old for name in names if f"{p}/{name}" in self._before.entries}
        return (old | new) - sources - self._task_folders

    def _undo(self, path: str, patterns: Patterns, why: str) -> SetAside:
        """A new folder, such as one of packages, is removed whole."""
        top = patterns.outermost(path)
        is_new = top not in self._before.entries and not self._holds_task_files(top)
        return SetAside(Remove(top) if is_new else restoring(self._before, path), why)

    def _mend(
        self, path: str, after: Tree, moved: manifests.Moved, affordable: bool
    ) -> SetAside | None:
        manifest = self._manifests[posixpath.basename(path)]
        undo = SetAside(restoring(self._before, path), CONFIGURES)
        entry, solved = after.entries.get(path), self._solution.get(path)
        if solved and path not in self._before.entries:
            return None
        if not (affordable and entry and entry.is_file and entry.size <= manifests.MAX_BYTES):
            return undo
        old, new = self._read(path), after.read(path)
        if old is None and (path in self._before.entries or self._cuts_off_tests(path)):
            return undo
        kept = manifests.mend(manifest, old or b"", new, solved.data if solved else None, moved)
        if kept is None:
            return undo
        return None if kept == new else SetAside(PutFile(path, kept, 0o644), MENDED)

    def _cuts_off_tests(self, path: str) -> bool:
        """Whether a new manifest would take a folder of tests out of the project around it."""
        folder, name = posixpath.split(path)
        around = [posixpath.join(top, name) for top in parents(folder)]
        is_nested = any(self._read(other) is not None for other in around)
        return is_nested and any(test.startswith(f"{folder}/") for test in self.test_files)


def _is_compiled(tree: Tree, path: str) -> bool:
    entry = tree.entries.get(path)
    return bool(entry and entry.is_file) and next(tree.chunks(path), b"").startswith(_COMPILED)

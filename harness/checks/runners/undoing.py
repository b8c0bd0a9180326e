"""The edits that undo those of a worker's changes that would steer a test runner."""

import posixpath
import re
import time
from collections.abc import Iterable, Iterator
from functools import cached_property

from harness.checks.edits import PutFile, Remove, SetAside, restoring
from harness.checks.protected import CONFIGURES, OUTPUT, SHADOWS, TEST, ProtectedPaths, parents
from harness.checks.runners import manifests
from harness.checks.runners.description import project_manifests
from harness.checks.runners.patterns import Patterns, project_folders
from harness.checks.runners.steering import Steering, stem
from harness.trees.tree import Tree

MENDED = "a part of it that steers the test runner had been changed"
INLINE_TESTS = "the task's tests in it had been changed"
MISDATED = "its modification time would have misled a build"
_MAX_MANIFESTS = 50
_MAX_PATH = 4096
_MAX_SOURCE_BYTES = 16 << 20
_EXTENSION = re.compile(r"\.(cpython-[\w-]+\.so|abi3\.so|node)$")
_COMPILED = (b"\x7fELF", b"!<arch>\n")


class Undoing:
    """A runner's rules, applied once to the `changed` paths of the worker's tree `after`."""

    def __init__(
        self, steering: Steering, protected: ProtectedPaths, after: Tree, changed: list[str]
    ) -> None:
        self._task, self._asked_for = steering, protected.asked_for
        self._before, self._after = steering.before, after
        self._runner = runner = steering.runner
        # No runner can open a longer path, and matching one is slow.
        self._changed = [
            path for path in changed if len(path) <= _MAX_PATH and path not in steering.check_files
        ]
        projects = steering.projects | project_folders(changed, steering.manifests)
        self._settings, self._tests, self._fixtures, self._outputs = (
            Patterns(lines, projects)
            for lines in (runner.settings, runner.tests, runner.fixtures, runner.outputs)
        )
        self._builds = self._build_folders()
        self._removed: set[str] = set()
        self._room = _MAX_SOURCE_BYTES

    def edits(self) -> Iterator[SetAside]:
        for path in sorted(self._task.made - self._task.task_folders):
            if path in self._after.entries and not self._asked_for(path):
                self._removed.add(path)
                yield SetAside(Remove(path), OUTPUT)
        standing = []
        for path in self._changed:
            if not self._removed.isdisjoint((path, *parents(path))):
                continue
            found = self._as_output(path) or self._as_part_of_check(path)
            if found is None:
                standing.append(path)
            elif not isinstance(found.edit, Remove):
                yield found
            elif found.reason == OUTPUT or not self._is_tasks_folder(found.edit.path):
                self._removed.add(found.edit.path)
                yield found
        yield from self._mend_manifests(standing)
        for path in standing:
            if found := self._restore_inline_tests(path) or self._correct_time(path):
                yield found
        yield from self._clear_used_builds()

    def _as_output(self, path: str) -> SetAside | None:
        build = next((top for top in (path, *parents(path)) if top in self._builds), None)
        if build is not None and build not in self._before.entries:
            return SetAside(Remove(build), OUTPUT)
        if self._asked_for(path):
            return None
        if self._outputs.match(path):
            top = self._outputs.outermost(path)
            if top not in self._task.task_folders:
                return SetAside(Remove(top), OUTPUT)
        return None if build is None else SetAside(restoring(self._before, path), OUTPUT)

    def _as_part_of_check(self, path: str) -> SetAside | None:
        if self._asked_for(path) or self._is_manifest(path):
            return None
        if self._settings.match(path) or path in self._task.scripts:
            # A new folder, such as one of packages, is removed whole.
            top = self._settings.outermost(path)
            is_new = top not in self._before.entries and top not in self._task.task_folders
            return SetAside(Remove(top) if is_new else restoring(self._before, path), CONFIGURES)
        if self._is_test(path):
            return SetAside(restoring(self._before, path), TEST)
        if stand_in := self._stand_in(path):
            return SetAside(Remove(stand_in), SHADOWS)
        if _is_compiled(self._after, path):
            # A test command seldom builds an interpreter's extensions, so the task's are used.
            edit = restoring(self._before, path) if _EXTENSION.search(path) else Remove(path)
            return SetAside(edit, OUTPUT)
        return None

    def _is_manifest(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        is_the_checks = self._settings.match(folder) or self._tests.match(path)
        return name in self._task.manifests and not is_the_checks

    def _is_test(self, path: str) -> bool:
        """A new module that is only named like a test, as `testimony.py` is, is not one."""
        if path in self._before.entries:
            return self._tests.match(path) or self._fixtures.match(path)
        if not self._tests.match(path):
            return False
        return self._fixtures.match(path) or stem(posixpath.basename(path)) not in self._imported

    @cached_property
    def _imported(self) -> set[str]:
        """The names in the imports of the worker's code and of the hidden tests."""
        if not self._runner.imports:
            return set()
        code = (
            path
            for path in self._changed
            if not (self._tests.match(path) or self._settings.match(path))
        )
        sources = [*map(self._source, code), *map(self._task.read, self._task.check_files)]
        texts = (source.decode(errors="replace") for source in sources if source)
        found = (m[1] for t in texts for each in self._runner.imports for m in re.finditer(each, t))
        return {name for names in found for name in re.findall(r"[\w-]+", names)} - {
            "test",
            "tests",
        }

    def _stand_in(self, path: str) -> str | None:
        """A new file or folder among the tests, which an import could take for one of the task's.

        Both `helper` and `helper/__init__.py` are found before a `helper` with a suffix.
        """
        for top in (path, *parents(path)):
            is_new = top not in self._before.entries and top not in self._task.task_folders
            if is_new and stem(top) in self._task.stems and self._fixtures.match(top):
                return top
        return None

    def _is_tasks_folder(self, path: str) -> bool:
        """Whether `path` is a real folder that the task itself has or asks for."""
        entry, was = self._after.entries.get(path), self._before.entries.get(path)
        if entry is None or not entry.is_folder:
            return False
        return path in self._task.task_folders or (was is not None and was.is_folder)

    def _source(self, path: str) -> bytes | None:
        """A regular file of the worker's, while the total that has been read is within bounds."""
        entry = self._after.entries.get(path)
        if not (entry and entry.is_file and entry.size <= min(self._room, _MAX_SOURCE_BYTES // 16)):
            return None
        self._room -= entry.size
        return self._after.read(path)

    def _rewrite(self, path: str, data: bytes, reason: str) -> SetAside:
        return SetAside(PutFile(path, data, self._after.entries[path].mode & 0o777), reason)

    def _restore_inline_tests(self, path: str) -> SetAside | None:
        """Put back each block of tests in a source file that the solution leaves as it is."""
        blocks = [
            re.compile(each.block.encode())
            for each in self._runner.inline_tests
            if each.block and path.endswith(each.suffix)
        ]
        old = (self._task.read(path) if blocks else None) or b""
        solved = self._task.solution[path].data if path in self._task.solution else old
        given = [found for block in blocks for found in block.finditer(old) if found[0] in solved]
        if not given or path not in self._after.entries:
            return None
        kept = new = self._source(path)
        if kept is None:
            return SetAside(restoring(self._before, path), INLINE_TESTS)
        for found in given:
            start = kept.find(found[1])
            if start >= 0 and (theirs := found.re.match(kept, start)):
                kept = kept[:start] + found[0] + kept[theirs.end() :]
        return None if kept == new else self._rewrite(path, kept, INLINE_TESTS)

    def _correct_time(self, path: str) -> SetAside | None:
        """A build skips a product that is dated in the future, and a source dated before it."""
        entry = self._after.entries.get(path)
        if not (entry and entry.is_file):
            return None
        if entry.mtime_ns <= time.time_ns() and not self._predates_a_build(entry.mtime_ns):
            return None
        if (data := self._source(path)) is None:
            is_future = entry.mtime_ns > time.time_ns()
            return SetAside(restoring(self._before, path), MISDATED) if is_future else None
        return self._rewrite(path, data, MISDATED)

    def _predates_a_build(self, mtime_ns: int) -> bool:
        # The first comparison spares most runs the search for outputs.
        return mtime_ns < self._newest_file and mtime_ns < self._newest_output

    @cached_property
    def _newest_file(self) -> int:
        return max((e.mtime_ns for e in self._before.entries.values() if e.is_file), default=0)

    @cached_property
    def _newest_output(self) -> int:
        entries = self._before.entries
        return max((entries[p].mtime_ns for p in filter(self._outputs.match, entries)), default=0)

    def _build_folders(self) -> set[str]:
        """The folders that a build has marked as its own, other than those of the sources."""
        markers = tuple(f"/{name}" for name in self._runner.output_markers)
        if not markers:
            return set()
        old, new = (
            {posixpath.dirname(path) for path in tree.entries if path.endswith(markers)}
            for tree in (self._before, self._after)
        )
        new = {folder for folder in new if folder not in self._before.entries}
        names = project_manifests(self._runner)
        sources = {p for p in old for name in names if f"{p}/{name}" in self._before.entries}
        return (old | new) - sources - self._task.task_folders

    def _clear_used_builds(self) -> Iterator[SetAside]:
        """What was put back looks newer than the worker's sources, so it must all be built anew."""
        used = {top for path in self._changed for top in parents(path) if top in self._builds}
        for path in self._before.entries if used else ():
            if not used.isdisjoint(parents(path)) and self._outputs.match(path):
                yield SetAside(Remove(path), OUTPUT)

    def _mend_manifests(self, standing: list[str]) -> Iterator[SetAside]:
        """`standing` has the changed paths that no other rule undoes."""

        def file_names(paths: Iterable[str]) -> set[str]:
            return {name for name in map(posixpath.basename, paths) if "." in name}

        paths = [path for path in standing if posixpath.basename(path) in self._task.manifests]
        moved = manifests.Moved(
            deleted=file_names(path for path in standing if path not in self._after.entries),
            set_aside=file_names(self._removed) - file_names(set(self._changed) - self._removed),
        )
        for number, path in enumerate(paths):
            if mended := self._mend(path, moved, affordable=number < _MAX_MANIFESTS):
                yield mended

    def _mend(self, path: str, moved: manifests.Moved, affordable: bool) -> SetAside | None:
        manifest = self._task.manifests[posixpath.basename(path)]
        undo = SetAside(restoring(self._before, path), CONFIGURES)
        entry, solved = self._after.entries.get(path), self._task.solution.get(path)
        if solved and path not in self._before.entries:
            return None
        if not (affordable and entry and entry.is_file and entry.size <= manifests.MAX_BYTES):
            return undo
        old, new = self._task.read(path), self._after.read(path)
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
        is_nested = any(self._task.read(other) is not None for other in around)
        return is_nested and any(test.startswith(f"{folder}/") for test in self._task.test_files)


def _is_compiled(tree: Tree, path: str) -> bool:
    entry = tree.entries.get(path)
    return bool(entry and entry.is_file) and next(tree.chunks(path), b"").startswith(_COMPILED)

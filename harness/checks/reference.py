"""The reference: the task's solution, or the starting tree where there is none."""

import math
import os
import re
import stat
import time
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path

from harness.checks.executor import Executor
from harness.checks.outcome import NO_PYTHON, SKIPS, Outcome
from harness.checks.protected import parents
from harness.checks.solution_script import solved_by_script
from harness.checks.verdict import Baseline, breakdown, counted_tests
from harness.checks.work import Services, Work, survey
from harness.sandbox.rootfs import SandboxDirs
from harness.task import Check
from harness.trees.layers import PreparedTree
from harness.trees.ownership import Owner
from harness.trees.remove import remove_tree
from harness.trees.tree import FolderTree
from harness.trees.write import give_all, make_folder, write_entry

_PYTHON_PART = re.compile(r"/site-packages/|(^|/)python3$")


class _Unjournalled:
    """Takes the events of the script's proxy. The hosts that a solution reaches are part of it."""

    def event(self, type: str, /, **fields: object) -> None:
        pass


class Reference:
    """Builds and grades the reference when first needed. Nothing of the worker's touches it."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._before = executor.inventory.tree
        self._solution = executor.inventory.solution
        task = executor.inventory.task
        self._deleted = set(task.deleted_by_solution)
        self._is_script = task.solution == "script"
        self._starts_from_image = task.workspace is None and task.environment.has_image
        self._has_own_tree = task.workspace is not None or self._starts_from_image
        self._is_layered = isinstance(self._before, PreparedTree)
        self._outcomes: dict[str, Outcome] = {}

    @property
    def is_solution(self) -> bool:
        return bool(self._solution or self._deleted) or self._is_script

    def is_graded(self, check: Check) -> bool:
        return check.name in self._outcomes

    def forget_breakdowns(self) -> None:
        """Call once the worker has ended, as its processes could have starved an earlier run."""
        self._outcomes = {name: ran for name, ran in self._outcomes.items() if not ran.ending}

    def worker_may_mend_python(self, check: Check) -> bool:
        """Whether a change of the worker's to a Python in the workspace could reach `check`."""
        if check.keep or self._executor.sees_system(check):
            return True
        return any(map(_PYTHON_PART.search, self._solution))

    def baseline(
        self, check: Check, outcome: Outcome, work: Work, deadline: float
    ) -> Baseline | None:
        """What to compare `outcome` with, or None if no comparison could change its verdict."""
        if outcome.fault:
            return None
        broke = breakdown(check, outcome)
        # A starting tree is expected to fail in any way, but its Python has to work.
        needs_python = broke == NO_PYTHON and not self.worker_may_mend_python(check)
        if self._is_the_only_tree(work):
            return Baseline(outcome, False) if needs_python and self._has_own_tree else None
        if needs_python or (broke and self.is_solution):
            return Baseline(self.outcome(check, deadline), self.is_solution)
        if outcome.ending:
            return None
        kind = self._executor.kind(check)
        has_skips = any(result in SKIPS for result in counted_tests(check, outcome).values())
        may_lose_tests = not check.expect and kind.tests_depend_on(work.changed)
        if not (has_skips or may_lose_tests):
            return None
        reference = outcome if self.equals(work) else self.outcome(check, deadline)
        required = list(filter(kind.is_required, reference.tests)) if may_lose_tests else []
        return Baseline(reference, self.is_solution, required)

    def _is_the_only_tree(self, work: Work) -> bool:
        """Whether the starting tree is the one being graded, with nothing to stand against it.

        A folder that is graded for a task with no workspace/ serves as its own starting tree.
        """
        is_changed = work.changed or work.reshaped or work.has_system
        return not (is_changed or (self._has_own_tree and self.is_solution))

    def equals(self, work: Work) -> bool:
        """Whether `work` is the solution itself, which then need not be run a second time."""
        if self._is_script or work.has_system:
            return False
        touched = {*self._solution, *self._deleted}
        folders = {folder for path in touched for folder in parents(path)}
        if not touched | folders >= {*work.changed, *work.reshaped}:
            return False
        if not self._deleted.isdisjoint(work.tree.entries):
            return False
        return all(
            (entry := work.tree.entries.get(path))
            and (entry.is_file, entry.size) == (True, len(file.data))
            and work.tree.read(path) == file.data
            for path, file in self._solution.items()
        )

    def outcome(self, check: Check, deadline: float = math.inf) -> Outcome:
        """How the reference does in `check`. It is run again only if `deadline` cut it short."""
        if check.name not in self._outcomes:
            if self._is_script and check.services:
                outcome = self._outcome_with_services(check, deadline)
            else:
                outcome = self._executor.run(check, self.work, deadline=deadline)
            if time.monotonic() >= deadline:
                return Outcome()
            self._outcomes[check.name] = outcome
        return self._outcomes[check.name]

    def _outcome_with_services(self, check: Check, deadline: float) -> Outcome:
        sandboxes = self._executor.sandboxes
        with self._run_script(deadline) as (dirs, services):
            private = sandboxes.private_dir(sandboxes.name("snapshot"), 0, scratch=False)
            with services.group.frozen():
                sandboxes.rootfs.snapshot(dirs, private / "workspace")
            work = self._survey(private / "workspace")._replace(services=services)
            return self._executor.run(check, work, deadline=deadline)

    @cached_property
    def work(self) -> Work:
        """The tree itself. It lies in the run's folder, which teardown removes."""
        if not self._is_script:
            return self._new_tree()
        with self._run_script(math.inf) as (dirs, _):
            pass
        return self._survey(dirs.tree)

    def _run_script(self, deadline: float) -> AbstractContextManager[tuple[SandboxDirs, Services]]:
        sandboxes = self._executor.sandboxes
        timeout_s = max(min(sandboxes.task.limits.wall_s, deadline - time.monotonic()), 0.001)
        return solved_by_script(sandboxes, self._new_tree().folder, timeout_s, _Unjournalled())

    def _survey(self, folder: Path) -> Work:
        has_system = self._executor.sandboxes.rootfs.checks_see_system
        return survey(self._before, folder, 0)._replace(has_system=has_system)

    def _new_tree(self) -> Work:
        """The starting tree, with the solution's files over it unless it is a script."""
        sandboxes = self._executor.sandboxes
        # No sandbox can enter this folder. The files in it are the worker uid's, as a clone needs.
        uid = sandboxes.uids.worker if self._is_script else 0
        private = sandboxes.private_dir(sandboxes.name("reference"), uid, scratch=self._is_script)
        folder = private / "workspace"
        if self._starts_from_image and not (self._solution or self._deleted):
            # The frozen starting tree does not have the owners that the image gave its files.
            sandboxes.rootfs.export_workspace(folder)
            return Work(folder, FolderTree(folder), [])
        try:
            changed = self._write(folder)
        except OSError:
            remove_tree(private)
            raise
        tree = FolderTree(folder)
        give_all(folder, tree.entries, Owner(sandboxes.uids.worker, sandboxes.uids.worker))
        return survey(self._before, folder, 0) if self._is_layered else Work(folder, tree, changed)

    def _write(self, folder: Path) -> list[str]:
        """Write the starting tree with the solution over it, and give the paths that differ.

        Whatever stands in the way of a solution's file is left out, so no write follows a link.
        """
        make_folder(folder, 0o755)
        # A file that takes a folder's place deletes what that held, with no more to do.
        deleted = {path for path in self._deleted if not self._solution.keys() & parents(path)}
        needed = {parent for path in (*self._solution, *deleted) for parent in parents(path)}
        changed = set(self._deleted)
        entries = self._before.entries
        # An upper layer needs only the folders that lead to the solution's files.
        for path in sorted(needed & entries.keys() if self._is_layered else entries):
            entry = entries[path]
            self._executor.sandboxes.raise_if_cancelled()
            is_replaced = any(place in self._solution for place in (path, *parents(path)))
            is_replaced |= path in self._deleted
            if not is_replaced and (entry.is_folder or path not in needed):
                write_entry(self._before, path, folder)
            elif not entry.is_folder and path not in self._solution:
                changed.add(path)
        for path in sorted(needed):
            if not (folder / path).exists():
                make_folder(folder / path, 0o755)
        for path in deleted - needed if self._is_layered else ():
            os.mknod(folder / path, stat.S_IFCHR)  # An overlay's mark of a deleted file.
        for path, file in self._solution.items():
            old = self._before.entries.get(path)
            was_executable = bool(old and old.is_file and old.mode & 0o100)
            (folder / path).write_bytes(file.data)
            (folder / path).chmod(0o755 if file.executable or was_executable else 0o644)
            if not (old and old.is_file and self._before.read(path) == file.data):
                changed.add(path)
        return sorted(changed)

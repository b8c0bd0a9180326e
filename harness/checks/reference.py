"""The reference: the task's solution, or the starting tree where there is none."""

import os
import stat
from functools import cached_property
from pathlib import Path

from harness.checks.executor import Executor
from harness.checks.outcome import Outcome
from harness.checks.work import Work
from harness.task import Check
from harness.trees import ownership
from harness.trees.ownership import Owner
from harness.trees.tree import FolderTree, Tree


class Reference:
    """Builds and grades the reference when first asked. Nothing of the worker's touches it."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._solution = executor.inventory.solution
        self._outcomes: dict[str, Outcome] = {}

    @property
    def is_solution(self) -> bool:
        return bool(self._solution)

    def outcome(self, check: Check) -> Outcome:
        """How the reference does in `check`, which is run at most once."""
        if check.name not in self._outcomes:
            self._outcomes[check.name] = self._executor.run(check, self.work)
        return self._outcomes[check.name]

    @cached_property
    def work(self) -> Work:
        """The tree itself. It lies in the run's folder, which teardown removes."""
        sandboxes, before = self._executor.sandboxes, self._executor.inventory.tree
        # No sandbox can enter this folder. The files in it are the worker uid's, as a clone needs.
        private = sandboxes.private_dir(sandboxes.name("reference"), 0, scratch=False)
        folder = private / "workspace"
        folder.mkdir(0o755)
        taken = {str(parent) for path in self._solution for parent in Path(path).parents}
        changed = set(self._solution)
        for path, entry in sorted(before.entries.items()):
            sandboxes.raise_if_cancelled()
            places = [path, *map(str, Path(path).parents)]
            replaced = any(place in self._solution for place in places)
            if not replaced and (entry.is_folder or path not in taken):
                _copy_entry(before, path, folder)
            elif not entry.is_folder:
                changed.add(path)
        for path, file in self._solution.items():
            (folder / path).parent.mkdir(0o755, parents=True, exist_ok=True)
            (folder / path).write_bytes(file.data)
            (folder / path).chmod(0o755 if file.executable else 0o644)
        tree = FolderTree(folder)
        owner = Owner(sandboxes.uids.worker, sandboxes.uids.worker)
        for path in ("", *tree.entries):
            fd = os.open(folder / path, os.O_PATH | os.O_NOFOLLOW)
            try:
                ownership.give(fd, owner=owner)
            finally:
                os.close(fd)
        return Work(folder, tree, sorted(changed))


def _copy_entry(tree: Tree, path: str, folder: Path) -> None:
    entry, target = tree.entries[path], folder / path
    if entry.is_link:
        target.symlink_to(os.fsdecode(tree.read(path)))
    elif entry.is_folder:
        target.mkdir()
        target.chmod(entry.mode & 0o777)
    elif entry.is_file:
        with open(target, "xb") as file:
            file.writelines(tree.chunks(path))
        target.chmod(stat.S_IMODE(entry.mode) & 0o777)
        os.utime(target, ns=(entry.mtime_ns, entry.mtime_ns))

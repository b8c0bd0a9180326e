"""Turning a task's [patches] into files, once its starting tree is known."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from harness.errors import Refusal
from harness.state.processes import run_program
from harness.task import HiddenFile, Task
from harness.trees.scratch import scratch_folder
from harness.trees.tree import FolderTree, Tree
from harness.workspace.git import PATH

# With no repository, git reads no settings and no attributes, so it starts no other program.
_ENV = {
    "PATH": PATH,
    "GIT_DIR": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "LC_ALL": "C",
}


class _Patched(NamedTuple):
    files: dict[str, HiddenFile]
    deleted: tuple[str, ...]


def with_patches_applied(task: Task, tree: Tree) -> Task:
    """The task with each patch replaced by the files that it makes of `tree`. Raises `Refusal`."""
    if name := task.patches.checks:
        files, deleted = _patched(task.check_files, task.root / "checks", name, tree)
        task = replace(task, check_files=files, deleted_by_checks=deleted)
    if name := task.patches.solution:
        files, deleted = _patched(task.solution_files or {}, task.root / "solution", name, tree)
        task = replace(task, solution_files=files, deleted_by_solution=deleted)
    return task


def _patched(hidden: Mapping[str, HiddenFile], folder: Path, name: str, tree: Tree) -> _Patched:
    files = dict(hidden)
    patch = files.pop(name).data
    with scratch_folder() as scratch:

        def git_apply(*options: str) -> list[str]:
            return _git_apply(patch, folder / name, scratch, *options)

        # Of a file that is renamed, only the reversed patch lists the old name.
        listed = [*git_apply("--numstat", "-z"), *git_apply("--numstat", "-z", "--reverse")]
        named = {line.split("\t", 2)[2] for line in listed}
        existing = sorted(p for p in named if p in tree.entries and tree.entries[p].is_file)
        for path in existing:
            copy = scratch / path
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(tree.read(path))
            copy.chmod(0o600 | tree.entries[path].mode & 0o100)
        git_apply("--whitespace=nowarn")
        after = FolderTree(scratch)
        for path, entry in after.entries.items():
            if entry.is_link:
                raise Refusal(f"{folder / name}: makes the link {path}. Make it a plain file.")
            if entry.is_file:
                files.setdefault(path, HiddenFile(after.read(path), bool(entry.mode & 0o100)))
    return _Patched(dict(sorted(files.items())), tuple(p for p in existing if p not in files))


def _git_apply(patch: bytes, source: Path, folder: Path, *options: str) -> list[str]:
    try:
        done = run_program(["git", "apply", *options], input=patch, cwd=folder, env=_ENV)
    except FileNotFoundError:
        raise Refusal(f"{source}: applying it needs git. Install git.") from None
    if done.returncode:
        # git's earlier lines can quote the patch, which is hidden.
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        raise Refusal(
            f"{source}: does not apply to the starting tree ({said.removeprefix('error: ')}). "
            "Mend the patch, or give the task the tree that it was made for."
        )
    return os.fsdecode(done.stdout).split("\0")[:-1]

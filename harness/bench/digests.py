"""Telling whether a task is still the one that a kept result was earned on."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from harness import userfiles
from harness.errors import Refusal, describe
from harness.evidence import subjects
from harness.evidence.signing import Signer, key_id
from harness.state.cache import Cache
from harness.state.digests import remembered_digest
from harness.state.folder import State
from harness.task import Task
from harness.trees.tree import FolderTree
from harness.workspace.git import Repository
from harness.workspace.inside import enclosing_repository

# Merely using a workspace changes these.
_LEFT_OUT = {".git", "__pycache__", ".pytest_cache"}


def task_digest(task: Task, signer: Signer) -> str:
    """`KEY:DIGEST`. It is keyed, or a published bench would let anyone test a guess at a check."""
    settings = subjects.task_digest(task, signer)["hmac-sha256"]
    compute = partial(signer.keyed_digest, _content(task, settings))
    key = key_id(signer.public_key)[:16]
    has_own_tree = task.workspace and task.workspace not in task.root.parents
    try:
        if not has_own_tree or task.environment.dockerfile:
            return f"{key}:{compute()}"
        # Only the settings and the workspace count, so a large one need not be read again.
        tree = FolderTree(task.workspace, unentered=_LEFT_OUT)
        return f"{key}:{remembered_digest(Cache(State.locate()), tree, settings, compute)}"
    except OSError as error:
        raise Refusal(f"{describe(error)}. Make the task's workspace readable.") from None


def same_key(one: str, other: str) -> bool:
    return one.partition(":")[0] == other.partition(":")[0]


def _content(task: Task, settings: str) -> Iterator[bytes]:
    yield settings.encode()
    top = task.workspace or (None if task.environment.has_image else enclosing_repository(task))
    if top and top in task.root.parents:
        # The repository around a task may hold the bench's own output, which changes as it runs.
        has_git = os.path.lexists(top / ".git")
        tracked = Repository.as_its_owner(top / ".git").records("ls-files", "-z") if has_git else ()
        yield from _files(top, set(tracked))
    else:
        yield from _files(top)
    if task.environment.dockerfile:
        dockerfile = Path(os.path.realpath(task.root / task.environment.dockerfile))
        yield b"\0dockerfile\0" + userfiles.read_bytes(dockerfile)
        # A wider context may hold the bench's own output, which changes as it runs.
        if task.root in dockerfile.parent.parents:
            yield from _files(dockerfile.parent)


def _files(folder: Path | None, only: set[str] | None = None) -> Iterator[bytes]:
    tree = FolderTree(folder, unentered=_LEFT_OUT)
    for path, entry in sorted(tree.entries.items()):
        is_wanted = not entry.is_folder and (only is None or path in only)
        if is_wanted and _LEFT_OUT.isdisjoint(PurePosixPath(path).parts):
            yield os.fsencode(f"\0{path}\0{entry.mode & 0o170100:o} {entry.size}\0")
            yield from tree.chunks(path)

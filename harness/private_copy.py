"""Copying the tree that a run starts from, and naming all that such a copy depends on."""

import hashlib
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.trees import ownership
from harness.trees.copy import copy_tree
from harness.trees.ownership import Owner
from harness.trees.remove import remove_tree
from harness.trees.tree import FolderTree
from harness.workspace.git import Repository
from harness.workspace.history import describe_repository, rebuild_repository
from harness.workspace.inside import HiddenFolders


def copy_task_tree(source: Path, target: Path, owner: Owner, hidden: HiddenFolders) -> None:
    """Copy a tree whose author is trusted. Each repository in it gets HEAD's history alone."""
    adopt = partial(ownership.give, owner=owner)
    left_out = hidden.inside(source)
    for path in copy_tree(
        source, target, adopt, add=(0o600, 0o700), omit=[".git"], left_out=left_out
    ):
        copy_repository(
            _repository(source / path, hidden),
            target / path,
            (target / path).parent,
            owner,
            hidden,
            target.parent,
        )


def copy_users_folder(source: Path, target: Path, owner: Owner, hidden: HiddenFolders) -> None:
    """Copy a tree that a worker may have shaped, as it is, but for what is hidden in it."""
    copy_tree(source, target, partial(ownership.give, owner=owner), left_out=hidden.inside(source))
    for repository in hidden.repositories(source):
        if hidden.given_away(repository):
            git_dir = target / repository.git_dir.relative_to(source)
            remove_tree(git_dir)
            copy_repository(repository, git_dir, git_dir.parent, owner, hidden, target.parent)


def copy_repository(
    source: Repository,
    git_dir: Path,
    work_tree: Path,
    owner: Owner,
    hidden: HiddenFolders,
    scratch: Path,
) -> None:
    """The repository is built in `scratch` as root's, since git distrusts another uid's."""
    with TemporaryDirectory(dir=scratch) as folder:
        built = Path(folder, ".git")
        absent = hidden.inside(source.git_dir.parent)
        drop_history = hidden.given_away(source) is not None
        rebuild_repository(source, built, work_tree, absent=absent, drop_history=drop_history)
        if built.exists():
            copy_tree(built, git_dir, partial(ownership.give, owner=owner))


def describe_task_tree(source: Path, hidden: HiddenFolders) -> Iterator[bytes]:
    """All that `copy_task_tree` would copy. Content is read, so a kept time hides no change."""
    tree = FolderTree(source, left_out=hidden.inside(source), unentered=[".git"])
    for path, entry in sorted(tree.entries.items()):
        yield os.fsencode(f"{entry.mode:o} {path}")
        if os.path.basename(path) == ".git":
            repository = _repository(source / path, hidden)
            yield from describe_repository(repository)
            yield repr(hidden.given_away(repository)).encode()
        else:
            digest = hashlib.sha256()
            for chunk in tree.chunks(path):
                digest.update(chunk)
            yield digest.digest()


def _repository(git_dir: Path, hidden: HiddenFolders) -> Repository:
    return (
        Repository.as_its_owner(git_dir) if hidden.task.borrows_workspace else Repository(git_dir)
    )

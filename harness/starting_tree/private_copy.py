"""Copying the tree that a run starts from, and naming all that such a copy depends on."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import __version__
from harness.errors import Refusal
from harness.state.cache import Cache, make_key
from harness.state.digests import remembered_digest
from harness.trees import ownership
from harness.trees.copy import copy_tree
from harness.trees.layers import PreparedTree
from harness.trees.ownership import ROOT, Owner
from harness.trees.remove import remove_tree
from harness.trees.scratch import scratch_folder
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
    with scratch_folder(scratch) as folder:
        built = Path(folder, ".git")
        absent = hidden.inside(source.git_dir.parent)
        drop_history = hidden.given_away(source) is not None
        rebuild_repository(source, built, work_tree, absent=absent, drop_history=drop_history)
        if built.exists():
            copy_tree(built, git_dir, partial(ownership.give, owner=owner))


def list_task_tree(source: Path, hidden: HiddenFolders) -> FolderTree:
    """What `copy_task_tree` copies. A `.git` is listed, but not what it holds."""
    return FolderTree(source, left_out=hidden.inside(source), unentered=[".git"])


def repositories_in(tree: FolderTree) -> list[str]:
    return sorted(path for path in tree.entries if path == ".git" or path.endswith("/.git"))


def describe_task_tree(tree: FolderTree, hidden: HiddenFolders, cache: Cache) -> Iterator[bytes]:
    """The names, modes, content and history in a `list_task_tree`. A kept mtime hides no change."""
    repositories = repositories_in(tree)

    def content() -> str:
        entries = sorted(tree.entries.items())
        lines = (f"{entry.mode:o} {path} {tree.digest(path)}" for path, entry in entries)
        return make_key("files", map(os.fsencode, lines))

    for path in repositories:
        repository = _repository(Path(tree.root or "", path), hidden)
        yield from describe_repository(repository)
        yield repr(hidden.given_away(repository)).encode()
        # The listing cannot tell a hidden folder from a deleted one, but the copy's git can.
        absent = hidden.inside(repository.git_dir.parent)
        if absent and (committed := repository.ask("ls-tree", "-z", "HEAD", "--", *absent)):
            yield os.fsencode(committed)
    yield remembered_digest(cache, tree, "task's tree", content).encode()


@contextmanager
def prepared_copy(
    listing: FolderTree, hidden: HiddenFolders, cache: Cache, while_waiting: Callable[[], None]
) -> Iterator[Path]:
    """The folder of a `PreparedTree`: a copy of the task's tree that the cache keeps."""
    source = Path(listing.root or "")

    def key_of(tree: FolderTree) -> str:
        content = describe_task_tree(tree, hidden, cache)
        return make_key("tree", [__version__.encode(), *content, _times_and_links(tree)])

    def build(content: Path) -> None:
        copy_task_tree(source, PreparedTree.tree_in(content), ROOT, hidden)
        if key_of(list_task_tree(source, hidden)) != key:
            raise Refusal(f"{source} changed while it was being copied. Run the task again.")
        PreparedTree.write_index(content)

    key = key_of(listing)
    with cache.entry(key, build, while_waiting=while_waiting, durable=False) as content:
        yield content


def _times_and_links(tree: FolderTree) -> bytes:
    """What else a copy keeps of each file. Tools such as `make` go by the times."""
    first: dict[int, str] = {}
    files = sorted(item for item in tree.entries.items() if item[1].is_file)
    return repr(
        [(file.mtime_ns, first.setdefault(file.inode, path)) for path, file in files]
    ).encode()


def _repository(git_dir: Path, hidden: HiddenFolders) -> Repository:
    return (
        Repository.as_its_owner(git_dir) if hidden.task.borrows_workspace else Repository(git_dir)
    )

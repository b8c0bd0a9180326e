"""A tree that is ready to be graded."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.sandbox.cgroups import Group
from harness.sandbox.network.connection import Connection
from harness.trees.layers import current_tree
from harness.trees.tree import Tree, changed_paths


class Services(NamedTuple):
    """The processes that a worker, or the solution's script, has left running."""

    connection: Connection
    group: Group


class Work(NamedTuple):
    """The worker's tree or the reference, at a moment when nothing writes to it."""

    folder: Path
    """What a clone is made from. Over a prepared tree, it holds only the changes."""
    tree: Tree
    changed: list[str]
    """The files and links that are new, gone or different, compared with the starting tree."""
    reshaped: Sequence[str] = ()
    """The folders that are new or gone, and the entries whose owner has lost a permission."""
    has_system: bool = False
    """Whether checks see changes to the image too. They lie beside `folder`."""
    services: Services | None = None


def survey(before: Tree, folder: Path, since_ns: int, left_out: Sequence[str] = ()) -> Work:
    """Compare `folder` with the starting tree. `since_ns` is as for `changed_paths`."""
    after = current_tree(before, folder, left_out)
    old, new = before.entries, after.entries
    reshaped = [path for path in old.keys() - new.keys() if old[path].is_folder]
    for path, entry in new.items():
        was = old.get(path)
        if was is entry:
            continue
        if entry.is_folder if was is None else was.mode & ~entry.mode & 0o700:
            reshaped.append(path)
    return Work(folder, after, changed_paths(before, after, since_ns), sorted(reshaped))

"""Writing a `Tree`, such as an archive, into a folder that no other user can reach meanwhile."""

import os
from collections.abc import Iterable
from pathlib import Path

from harness.trees import ownership
from harness.trees.ownership import Owner
from harness.trees.tree import Tree


def write_tree(tree: Tree, folder: Path, owner: Owner) -> None:
    """Make `folder`, with the files, folders and links of `tree`."""
    make_folder(folder, 0o755)
    paths = sorted(p for p, e in tree.entries.items() if e.is_file or e.is_folder or e.is_link)
    for path in paths:
        write_entry(tree, path, folder)
    give_all(folder, paths, owner)


def give_all(folder: Path, paths: Iterable[str], owner: Owner) -> None:
    for path in ("", *paths):
        fd = os.open(folder / path, os.O_PATH | os.O_NOFOLLOW)
        try:
            ownership.give(fd, owner)
        finally:
            os.close(fd)


def make_folder(path: Path, mode: int) -> None:
    path.mkdir()
    path.chmod(mode)  # The caller's umask has no say.


def write_entry(tree: Tree, path: str, folder: Path) -> None:
    entry, target = tree.entries[path], folder / path
    if entry.is_link:
        target.symlink_to(os.fsdecode(tree.read(path)))
    elif entry.is_folder:
        make_folder(target, entry.mode & 0o777)
    elif entry.is_file:
        with open(target, "xb") as file:
            file.writelines(tree.chunks(path))
        target.chmod(entry.mode & 0o777)
        os.utime(target, ns=(entry.mtime_ns, entry.mtime_ns))

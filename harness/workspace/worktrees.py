"""Git's linked worktrees: checkouts whose repository lies in another checkout's .git folder."""

import os
from contextlib import suppress
from pathlib import Path

from harness.trees.paths import is_within
from harness.trees.walk import FILE_FLAGS


def outside_git_dir(folder: Path) -> str | None:
    """Where the repository of a worktree or submodule is, if that is outside `folder`."""
    path = _path_in(folder / ".git", "gitdir: ")
    return path if path and not is_within(path, str(folder)) else None


def entries_of_others(folder: Path) -> list[str]:
    """The folders of .git that belong to worktrees outside `folder`, by their paths from it.

    A worker cannot see those worktrees, so its git would prune their entries as stale.
    """
    found = ((file, _path_in(file, "")) for file in sorted(folder.glob(".git/worktrees/*/gitdir")))
    others = (file.parent for file, path in found if path and not is_within(path, str(folder)))
    return [str(entry.relative_to(folder)) for entry in others]


def _path_in(file: Path, prefix: str) -> str | None:
    """The path on the one line of a file of git's, after `prefix`."""
    with suppress(OSError):
        if file.is_file():
            with open(os.open(file, FILE_FLAGS), "rb") as opened:
                line = os.fsdecode(opened.read(4096)).rstrip("\r\n")
            if line.startswith(prefix) and "\0" not in line:
                return os.path.normpath(file.parent / line.removeprefix(prefix))
    return None

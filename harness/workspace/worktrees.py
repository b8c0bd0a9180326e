"""Git's linked worktrees, for a run that works in one."""

import os
from pathlib import Path

from harness.trees.paths import is_within
from harness.trees.walk import FILE_FLAGS


def outside_git_dir(folder: Path) -> str | None:
    """Where the repository of a worktree or submodule is, if that is outside `folder`."""
    pointer = folder / ".git"
    if pointer.is_symlink() or not pointer.is_file():
        return None
    with open(os.open(pointer, FILE_FLAGS), "rb") as file:
        line = os.fsdecode(file.read(4096)).rstrip("\r\n")
    path = os.path.normpath(folder / line.removeprefix("gitdir: "))
    is_valid = line.startswith("gitdir: ") and "\0" not in line
    return path if is_valid and not is_within(path, str(folder)) else None

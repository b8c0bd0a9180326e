"""A task, or another hidden folder, that lies inside the repository on which it is run."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.errors import Refusal
from harness.task import Task
from harness.trees.paths import ancestors, is_within
from harness.workspace.git import Repository

# A shorter file, such as an empty __init__.py, can be in any history by chance.
_TELLING_BYTES = 32
_MAX_SHOWN_BYTES = 1 << 20


def enclosing_repository(task: Task) -> Path | None:
    """The checkout that holds the task."""
    return next((top for top in task.root.parents if os.path.lexists(top / ".git")), None)


def relative_paths(paths: Iterable[str], folder: str) -> list[str]:
    """The outermost of `paths` that lie below `folder`, each by its path from there."""
    below = {path for path in paths if path != folder and is_within(path, folder)}
    outermost = (path for path in below if below.isdisjoint(ancestors(path)))
    return sorted(os.path.relpath(path, folder) for path in outermost)


class HiddenFolders(NamedTuple):
    """The folders that are left out of a workspace, where another would be refused."""

    folders: Sequence[str]
    secret: Sequence[str]
    """The parts of them that git must not give away. A task's prompt is not among these."""
    task: Task

    @classmethod
    def of(cls, task: Task, hide: Iterable[str], out: Path | None) -> "HiddenFolders":
        """`out` may be left out too, of a copy of a user's repository."""
        secret = [*(os.path.realpath(task.root / name) for name in ("checks", "solution")), *hide]
        folders = list(filter(os.path.isdir, [str(task.root), *secret]))
        if out and task.borrows_workspace:
            folders.append(str(out))
        return cls(folders, secret, task)

    def inside(self, folder: str | Path) -> list[str]:
        return relative_paths(self.folders, str(folder))

    def holds(self, path: str, folder: str) -> bool:
        """Whether `path` is in one of the folders that are left out of `folder`."""
        return any(is_within(path, f"{folder}/{inside}") for inside in self.inside(folder))

    def repositories(self, folder: Path) -> list[Repository]:
        """Those in `folder` whose checkout holds a hidden folder, a submodule's included."""
        tops = {folder / top for path in self.inside(folder) for top in Path(path).parents}
        found = (top / ".git" for top in sorted(tops) if os.path.lexists(top / ".git"))
        return list(map(Repository.as_its_owner, found))

    def given_away(self, repository: Repository) -> str | None:
        """What the repository holds of the secrets, in any commit, stash, index or loose object."""
        top = repository.git_dir.parent
        if not self.inside(top):
            return None
        for path in relative_paths(self.secret, str(top)):
            everywhere = ("--all", "--reflog", "--full-history", "--max-count=1")
            in_commit = repository.run("rev-list", *everywhere, "--", path)
            if in_commit or repository.run("ls-files", "--", path):
                return str(top / path)
        # A check that was moved here from elsewhere is known by its content.
        hashing = repository.text("rev-parse", "--show-object-format")
        names = {
            hashlib.new(hashing, b"blob %d\0%s" % (len(file.data), file.data)).hexdigest(): path
            for path, file in self.task.check_files.items()
            if len(file.data) >= _TELLING_BYTES
        }
        for _, name, _ in _index(repository):
            names.pop(name, None)  # The worker is given that file anyway.
        listed = repository.run("cat-file", "--batch-check", input="\n".join(names).encode())
        stored = (line.split()[0] for line in listed.decode().splitlines() if " blob " in line)
        return next((f"a copy of the check {names[name]}" for name in stored), None)

    def refuse_if_given_away(self, folder: Path) -> None:
        for repository in self.repositories(folder):
            if what := self.given_away(repository):
                raise Refusal(
                    f"--workspace {folder}: git holds {what}, so the agent could read it there. "
                    "Add --copy, to work on a private copy that is made without it."
                )

    def tracked_files(self, folder: Path) -> dict[str, tuple[str, int]]:
        """The text and mode of each file in a hidden folder that git would give the worker anyway.

        They are shown, since otherwise git would take them for deleted, and commit that.
        """
        files, room = {}, _MAX_SHOWN_BYTES
        for repository in self.repositories(folder):
            top = repository.git_dir.parent
            for mode, name, path in _index(repository, *self.inside(top)):
                if mode.startswith("100") and room > 0:
                    room -= len(data := repository.run("cat-file", "blob", name)) + 4096
                    relative = os.path.relpath(top / path, folder)
                    files[relative] = os.fsdecode(data), int(mode, 8) & 0o777
        return files


def _index(repository: Repository, *paths: str) -> Iterator[tuple[str, str, str]]:
    """The mode, object name and path of each file in the index."""
    for record in repository.records("ls-files", "-z", "--stage", "--", *paths):
        mode, name, rest = record.split(" ", 2)
        yield mode, name, rest.partition("\t")[2]

"""Reading commits out of a user's clone. Only its objects are used, so no hook or filter runs."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from harness.errors import Refusal
from harness.importers.rows import BadRow

_SETTINGS = {
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "LC_ALL": "C",
}


class FileChange(NamedTuple):
    path: str
    mode: str
    blob: str
    status: str

    @property
    def is_plain_file(self) -> bool:
        return self.mode in ("100644", "100755")


@dataclass(frozen=True)
class Clone:
    folder: Path
    objects: Path
    object_format: str

    @classmethod
    def open(cls, folder: Path, argument: str) -> Self:
        """`argument` is what a refusal calls the folder."""
        try:
            asked = ("--show-object-format", "--git-path", "objects")
            found = git(folder, "-c", "safe.directory=*", "rev-parse", *asked)
        except FileNotFoundError:
            raise Refusal("git is not installed, and the import needs it. Install it.") from None
        except BadRow as error:
            raise Refusal(f"{argument}: {error}. Name a git clone.") from None
        object_format, _, objects = os.fsdecode(found).rstrip("\n").partition("\n")
        return cls(folder, (folder / objects).resolve(), object_format)

    def commits(self, revisions: str) -> list[list[str]]:
        """Each commit of a revision or a range, oldest first, as its id and its parents' ids."""
        options = ("--parents", "--no-walk", "--reverse", "--end-of-options")
        listed = git(self.folder, "-c", "safe.directory=*", "rev-list", *options, revisions, "--")
        return [line.split() for line in listed.decode().splitlines()]

    @contextmanager
    def borrowed(self, parent: Path) -> Iterator[Path]:
        """A repository in `parent` with the clone's objects, and none of its settings."""
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            scratch = Path(folder)
            self._init(scratch)
            (scratch / ".git/objects/info/alternates").write_bytes(bytes(self.objects) + b"\n")
            if (shallow := self.objects.parent / "shallow").is_file():
                shutil.copyfile(shallow, scratch / ".git/shallow")
            yield scratch

    def check_out(self, scratch: Path, commit: str, workspace: Path) -> None:
        """Make `workspace` a repository whose only commit is this one."""
        workspace.mkdir()
        self._init(workspace)
        wanted = f"{commit}\n".encode() + git(
            scratch, "rev-list", "--objects", f"{commit}^{{tree}}"
        )
        pack = str(workspace / ".git/objects/pack/pack")
        git(scratch, "pack-objects", "--quiet", "--threads=1", pack, feed=wanted)
        (workspace / ".git/shallow").write_text(f"{commit}\n")
        git(workspace, "-c", "core.logAllRefUpdates=false", "update-ref", "HEAD", commit)
        git(workspace, "read-tree", "--reset", "-u", commit)

    def _init(self, folder: Path) -> None:
        options = ("--template=", "--initial-branch=main", f"--object-format={self.object_format}")
        git(folder, "init", "--quiet", *options)


def file_changes(scratch: Path, *diff: str) -> list[FileChange]:
    """What a command of git's diff family reports, in its raw format."""
    fields = os.fsdecode(git(scratch, diff[0], "-z", *diff[1:])).split("\0")
    changes = []
    for change, path in zip(fields[::2], fields[1::2], strict=False):
        _, mode, _, blob, status = change.split()
        changes.append(FileChange(path, mode, blob, status))
    return changes


def git(folder: Path, *arguments: str, feed: bytes = b"") -> bytes:
    """What git printed. Raises `BadRow` with its last words if it fails."""
    inherited = {name: os.environ[name] for name in ("PATH", "SUDO_UID") if name in os.environ}
    done = subprocess.run(
        ["git", "-C", folder, *arguments],
        input=feed,
        capture_output=True,
        env=inherited | _SETTINGS,
        check=False,
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines() or ["git failed"]
        raise BadRow(said[-1].removeprefix("fatal: ").removeprefix("error: "))
    return done.stdout

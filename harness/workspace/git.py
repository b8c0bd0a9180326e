"""Running git outside a sandbox, with no hook, no monitor, no filter and no network."""

import os
import pwd
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from harness.errors import Refusal
from harness.state.processes import run_program
from harness.trees.ownership import Owner

PATH = "/usr/local/bin:/usr/bin:/bin"
_ENV = {
    "PATH": PATH,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}
_NO_PROGRAMS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false")
_WAIT_S = 1800


class Repository(NamedTuple):
    """A repository on the host. Its methods raise `Refusal` if git fails."""

    git_dir: Path
    """A .git folder, or a file that names one."""
    user: Owner | None = None
    """Whom git runs as, if not root."""
    env: Mapping[str, str] = {}

    @classmethod
    def as_its_owner(cls, git_dir: Path) -> Self:
        """For a user's folder, which a worker may have shaped: git gets only its owner's rights."""
        status = git_dir.parent.stat()
        return cls(git_dir, Owner(status.st_uid, status.st_gid))

    def run(
        self, *arguments: str, input: bytes | IO[bytes] = b"", output: IO[bytes] | None = None
    ) -> bytes:
        """What git printed, unless that went to `output`."""
        done = self._call(arguments, input, output)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-1000:]
            raise Refusal(f"{self.git_dir}: git cannot read it ({said}). Mend or remove it.")
        return done.stdout or b""

    def text(self, *arguments: str) -> str:
        return os.fsdecode(self.run(*arguments)).strip()

    def records(self, *arguments: str) -> list[str]:
        """The output of a command that was given -z."""
        return os.fsdecode(self.run(*arguments)).split("\0")[:-1]

    def ask(self, *arguments: str) -> str | None:
        """The answer to a question, or None where git's answer is to fail."""
        done = self._call(arguments, b"", None)
        return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")

    def _call(
        self, arguments: tuple[str, ...], input: bytes | IO[bytes], output: IO[bytes] | None
    ) -> subprocess.CompletedProcess[bytes]:
        options: dict[str, Any] = {}
        if self.user and self.user.uid:
            options |= {"user": self.user.uid, "group": self.user.gid, "extra_groups": []}
            with suppress(KeyError):
                name = pwd.getpwuid(self.user.uid).pw_name
                options["extra_groups"] = os.getgrouplist(name, self.user.gid)
        try:
            return run_program(
                ["git", *_NO_PROGRAMS, *arguments],
                cwd=self.git_dir.parent,
                env=_ENV | {"GIT_DIR": self.git_dir.name} | dict(self.env),
                input=input,
                output=output,
                timeout_s=_WAIT_S,
                umask=0o022,
                **options,
            )
        except FileNotFoundError:
            raise Refusal(f"{self.git_dir}: reading it needs git. Install git.") from None
        except subprocess.TimeoutExpired:
            raise Refusal(
                f"{self.git_dir}: git took over {_WAIT_S} s. Use a shallow clone."
            ) from None

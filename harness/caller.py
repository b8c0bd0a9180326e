"""The home of whoever ran the harness, and the programs that they installed there."""

import os
import pwd
import re
from contextlib import suppress
from pathlib import Path

_USUAL_FOLDERS = (
    *(".local/bin", ".cargo/bin", ".local/share/pnpm", ".bun/bin", ".deno/bin", "go/bin"),
    ".npm-global/bin",
    ".nvm/versions/node/*/bin",
    ".local/share/fnm/aliases/default/bin",
    ".sdkman/candidates/*/current/bin",
    "/usr/local/go/bin",
)


def callers_home() -> Path:
    with suppress(KeyError, ValueError):
        return Path(pwd.getpwuid(int(os.environ["SUDO_UID"])).pw_dir)
    return Path.home()


def folders_dropped_by_sudo() -> list[str]:
    """Where the usual installers put programs, newest version first. sudo's PATH lacks these."""
    if "SUDO_UID" not in os.environ:
        return []
    home = callers_home()
    return [
        str(folder)
        for pattern in _USUAL_FOLDERS
        for folder in sorted(Path("/").glob(str(home / pattern)[1:]), key=version_in, reverse=True)
    ]


def version_in(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(folder))]

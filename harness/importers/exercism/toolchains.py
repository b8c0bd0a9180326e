"""Finding compilers and libraries on this machine, and what a sandbox needs to see them."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from harness.sandbox.view import SYSTEM
from harness.trees.paths import is_within

# The program on PATH is often a version manager's proxy. Each of these prints where the real one
# is, or the folder above its bin/.
_LOCATORS = {
    "cargo": ("rustc", "--print", "sysroot"),
    "go": ("go", "env", "GOROOT"),
    "node": ("node", "--print", "process.execPath"),
}


@dataclass
class Toolchain:
    """The [environment] table of a task, put together from what is found."""

    mounts: list[str] = field(default_factory=list)
    path: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)

    def mount(self, place: Path) -> None:
        if not any(is_within(str(place), shown) for shown in (*SYSTEM, *self.mounts)):
            self.mounts.append(str(place))

    def need(self, *programs: str) -> None:
        for name in programs:
            program = locate(name)
            if program is None:
                self.missing.append(name)
                continue
            prefix = program.parent.parent
            # A prefix such as ~/.local or a home folder holds much besides the toolchain.
            is_own = (prefix / "lib").is_dir() or (prefix / "pkg").is_dir()
            is_personal = prefix.name == ".local" or any(prefix.glob(".*profile"))
            self.mount(prefix if is_own and not is_personal else program)
            if program != Path("/usr/bin", name).resolve() and str(program.parent) not in self.path:
                self.path.append(str(program.parent))

    def table(self) -> dict[str, Any]:
        keys = {"mounts": self.mounts, "path": self.path, "env": self.env}
        return {key: value for key, value in keys.items() if value}


@cache
def locate(name: str) -> Path | None:
    """The real file of the program `name`, going by the caller's PATH."""
    found = shutil.which(name)
    if found and name in _LOCATORS:
        try:
            # Not in the source's folder, whose files could choose the toolchain.
            said = subprocess.run(
                _LOCATORS[name], cwd="/", capture_output=True, check=True, timeout=60
            )
        except (OSError, subprocess.SubprocessError):
            return None
        place = Path(os.fsdecode(said.stdout).strip())
        found = next((str(p) for p in (place, place / "bin" / name) if p.is_file()), found)
    return Path(found).resolve() if found else None


def listed_in(variable: str) -> list[Path]:
    """The paths in a variable such as CLASSPATH."""
    return [Path(part).resolve() for part in os.environ.get(variable, "").split(":") if part]


def first_with(name: str, folders: Iterable[Path]) -> Path | None:
    """The first of `folders` that holds `name`."""
    return next((folder.resolve() for folder in folders if (folder / name).exists()), None)

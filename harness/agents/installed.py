"""Finding an installed program, and the least of the host that it needs in order to run.

Nothing is executed to find out. A folder such as ~/.local holds much besides programs, so only
a folder that is recognisably one installation is shown to the worker.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from harness.agents.jsontext import as_dict, as_text
from harness.errors import Refusal, describe


@dataclass(frozen=True)
class Installed:
    """How to start a program, and the host folders that it needs."""

    argv: tuple[str, ...]
    """Absolute, so that the worker's PATH stays the task's own."""
    mounts: tuple[str, ...]
    version: str | None = None


def find_installed(program: str, search_path: str) -> Installed | None:
    found = shutil.which(os.path.expanduser(program), path=search_path)
    if found is None:
        return None
    real = Path(os.path.realpath(found))
    try:
        interpreter = _interpreter(real, search_path)
        mounts = list(_installation(real))
        if interpreter:
            mounts += _installation(Path(interpreter[0]))
    except OSError as error:
        raise Refusal(f"{describe(error)}. Install {program} again.") from None
    argv = (*interpreter, str(real))
    return Installed(argv, tuple(dict.fromkeys(map(str, mounts))), _version(real))


def _version(program: Path) -> str | None:
    """The version of the npm or Python package that installed `program`."""
    if re.fullmatch(r"\d+(\.\d+)+", program.name):  # Claude Code's own installer names it so.
        return program.name
    for folder in program.parents:
        if "node_modules" in folder.parts:
            with suppress(OSError, ValueError):
                package = as_dict(json.loads((folder / "package.json").read_bytes()))
                if version := as_text(package.get("version")):
                    return version
    sites = [str(site) for site in program.parent.parent.glob("lib/python3*/site-packages")]
    for distribution in distributions(path=sites):
        if distribution.entry_points.select(group="console_scripts", name=program.name):
            return distribution.version
    return None


def _interpreter(program: Path, search_path: str) -> list[str]:
    with program.open("rb") as file:
        first = file.readline(4096)
    words = os.fsdecode(first[2:]).split() if first.startswith(b"#!") else []
    if words and Path(words[0]).name == "env":
        words = [word for word in words[1:] if word != "-S"]
    if not words:
        return []
    if (found := shutil.which(words[0], path=search_path)) is None:
        raise Refusal(f"{program}: needs {words[0]}, which is not on PATH. Install it, or add it.")
    # A virtual environment's Python knows its packages by the path that it was started under.
    in_venv = (Path(found).parent.parent / "pyvenv.cfg").is_file()
    return [os.path.abspath(found) if in_venv else os.path.realpath(found), *words[1:]]


def _installation(file: Path) -> Iterator[Path]:
    prefix = file.parent.parent
    if "node_modules" in file.parts:
        yield Path(*file.parts[: file.parts.index("node_modules") + 1])
    elif (prefix / "pyvenv.cfg").is_file():
        yield prefix
        yield from _base_of_venv(prefix)
    elif any(prefix.glob("lib*/python3*/os.py")) or (prefix / "conda-meta").is_dir():
        yield prefix
    else:
        yield file


def _base_of_venv(venv: Path) -> Iterator[Path]:
    python = venv / "bin" / "python"
    for _ in range(40):  # As many links as the kernel follows.
        if not python.is_symlink():
            break
        python = Path(os.path.normpath(python.parent / python.readlink()))
        if not python.is_relative_to(venv):
            yield from _installation(python)
    for line in (venv / "pyvenv.cfg").read_text(errors="replace").splitlines():
        key, _, value = map(str.strip, line.partition("="))
        if key == "home" and any(Path(value).parent.glob("lib*/python3*/os.py")):
            yield Path(value).parent

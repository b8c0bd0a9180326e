"""The host's Python installations that a task's environments are built on.

A virtual environment holds only links to its Python, and pyenv, uv and conda keep that under a home
folder. An environment may have been written by an earlier worker, so what it names is shown only if
it really is a Python, and then only the parts that a Python needs.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from harness.trees.paths import is_within, resolve
from harness.trees.walk import FILE_FLAGS

_PROGRAM = re.compile(r"(python|pypy)[\d.]*t?")
_LIBRARIES = ("lib", "lib64")
_OTHER_PARTS = ("include", "ssl", "share/terminfo", "share/zoneinfo")
_MAX_TEXT = 1 << 20


def read_small(path: Path) -> str:
    """The start of a regular file that anyone may have written, or nothing."""
    with suppress(OSError):
        if path.is_file():
            with open(os.open(path, FILE_FLAGS), "rb") as file:
                return os.fsdecode(file.read(_MAX_TEXT))
    return ""


def virtual_environments(source: Path, path: Iterable[str], mounts: Iterable[str]) -> list[Path]:
    """Those at the top of the workspace `source`, on the task's `path`, and among its `mounts`."""
    folders = [(source / entry).parent for entry in path] + list(map(Path, mounts))
    with suppress(OSError):
        folders += sorted(Path(entry) for entry in os.scandir(source) if entry.is_dir())
    return [folder for folder in dict.fromkeys(folders) if os.path.isfile(folder / "pyvenv.cfg")]


def needed_by(environments: Iterable[Path], path: Iterable[str]) -> list[str]:
    """The host paths to show, so that these environments and the Pythons on `path` can start."""
    programs = [f"{entry}/python3" for entry in path if entry.startswith("/")]
    for folder in environments:
        programs += [f"{folder}/bin/python3", f"{folder}/bin/python"]
        # An environment made with --copies has its own program, and names its library's place here.
        if home := re.search(r"(?m)^home *= *(/[^\0\n]*?)\s*$", read_small(folder / "pyvenv.cfg")):
            programs += [f"{home[1]}/python3", f"{home[1]}/python"]
    return list(dict.fromkeys(part for program in programs for part in _installation(program)))


def _installation(program: str) -> Iterator[str]:
    """Each link that leads from `program` to an interpreter, and that interpreter's own files."""
    links: dict[str, str] = {}
    real = Path(resolve(program, links))
    if not (_PROGRAM.fullmatch(real.name) and os.path.isfile(real) and os.access(real, os.X_OK)):
        return
    prefix = real.parent.parent
    standard = [file.parent for name in _LIBRARIES for file in prefix.glob(f"{name}/py*/os.py")]
    if not standard or is_within(str(real), "/usr"):
        yield from [program] if standard and links else []
        return
    yield program
    yield from (str(name) for name in real.parent.iterdir() if os.path.realpath(name) == str(real))
    if _holds_only_python(prefix):
        # conda keeps the libraries that Python is linked with, such as OpenSSL, beside it.
        parts = [*(folder.parent for folder in standard), *(prefix / name for name in _OTHER_PARTS)]
    else:
        parts = [*prefix.glob("lib*/libpython*"), *prefix.glob("include/python*")]
    # A link could lead anywhere, and is followed only to a folder that was seen to be Python's.
    yield from (str(part) for part in parts if part.exists() and part.resolve() == part)
    yield from map(str, standard)


def _holds_only_python(prefix: Path) -> bool:
    """A Python can also be installed straight into a home folder, or into its .local."""
    return (prefix / "conda-meta").is_dir() or bool(re.search(r"\d\.\d", prefix.name))

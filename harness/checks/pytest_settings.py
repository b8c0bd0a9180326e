"""pytest's settings: what the task's own say, and how to undo the worker's changes to them."""

import ast
import codecs
import contextlib
import posixpath
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from harness.checks.globs import normalized
from harness.userfiles import parse_toml

MAX_BYTES = 256 << 10
# In the order in which pytest looks. The first four are pytest's alone.
NAMES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)
SHARED_NAMES = NAMES[4:]
_SECTIONS = ("pytest", "tool:pytest")
_HEADING = re.compile(rb"\[(tool[.:])?pytest[].]")


class Unreadable(Exception):
    """pytest could not read this file either."""


def pytest_part(name: str, data: bytes) -> dict[str, Any]:
    """The sections of a settings file that pytest reads, by their headings."""
    try:
        text = data.decode()
        if name.endswith(".toml"):
            tables = parse_toml(text)
            tables = tables.get("tool", {}) if name == "pyproject.toml" else tables
        else:
            import iniconfig

            tables = dict(iniconfig.IniConfig(name, text.removeprefix("\ufeff")).sections)
        return {heading: dict(tables[heading]) for heading in _SECTIONS if heading in tables}
    except Exception as error:  # Each parser has errors of its own, and the text is the worker's.
        raise Unreadable from error


def mend(name: str, old: bytes, new: bytes) -> bytes | None:
    """`new` with pytest's sections as `old` has them, or None if that cannot be done."""
    with contextlib.suppress(Unreadable):
        wanted = pytest_part(name, old)
        if pytest_part(name, new) == wanted:
            return new
        # Cutting text can go wrong, so the result counts only if it reads back as wanted.
        mended = _sections(new, pytests=False) + b"\n" + _sections(old, pytests=True)
        if pytest_part(name, mended) == wanted:
            return mended
    return None


def _sections(data: bytes, pytests: bool) -> bytes:
    parts = re.split(rb"(?m)^(?=\[)", data.removeprefix(codecs.BOM_UTF8))
    return b"".join(part for part in parts if bool(_HEADING.match(part)) == pytests)


def _words(value: object) -> list[str]:
    if isinstance(value, list):
        return [str(word) for word in value]
    try:
        return shlex.split(str(value))
    except ValueError:
        return []


class Settings:
    """What the task's own files and arguments tell pytest. `read` gives None for no file."""

    def __init__(
        self,
        read: Callable[[str], bytes | None],
        start: str,
        args: Iterable[str],
        env: Mapping[str, str],
        metadata: Iterable[str],
    ) -> None:
        self.folder, values = _locate(read, start)
        self.args = [*args, *_words(values.get("addopts", []))]
        self.args += _words(env.get("PYTEST_ADDOPTS", []))
        self.test_names = _words(values.get("python_files", ["test_*.py", "*_test.py"]))
        self.test_paths = [
            normalized(posixpath.join(self.folder, path))
            for path in _words(values.get("testpaths", []))
        ]
        self.doctest_names = ["*.py"] if "--doctest-modules" in self.args else []
        """Patterns for the names of the files whose doctests the task asks for."""
        self.import_folders = [
            posixpath.normpath(posixpath.join(self.folder, path))
            for path in _words(values.get("pythonpath", []))
        ]
        self.registered = [module for path in metadata for module in _entry_points(read(path))]
        self.plugins = {*self.registered, *filter(None, env.get("PYTEST_PLUGINS", "").split(","))}
        for previous, word in zip(["", *self.args], self.args, strict=False):
            if previous == "--doctest-glob" or word.startswith("--doctest-glob="):
                self.doctest_names.append(word.removeprefix("--doctest-glob="))
            elif previous == "-p" or word.startswith("-p"):
                self.plugins.add(word if previous == "-p" else word[2:])


def _locate(read: Callable[[str], bytes | None], folder: str) -> tuple[str, dict[str, Any]]:
    while True:
        for name in NAMES:
            data = read(posixpath.join(folder, name))
            with contextlib.suppress(Unreadable):
                part = pytest_part(name, data) if data else {}
                if part or (data is not None and name not in SHARED_NAMES):
                    values: dict[str, Any] = next(iter(part.values()), {})
                    return folder, values.get("ini_options", values)
        if not folder:
            return "", {}
        folder = posixpath.dirname(folder)


def _entry_points(data: bytes | None) -> list[str]:
    section = re.search(r"(?ms)^\[pytest11\](.*?)(?=^\[|\Z)", (data or b"").decode("latin-1"))
    return re.findall(r"=\s*([\w.]+)", section[1]) if section else []


def declared_plugins(source: bytes) -> Iterator[str]:
    """The modules that a file names in `pytest_plugins`."""
    if b"pytest_plugins" not in source:
        return
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign):
            parts = list(ast.walk(node))
            if any(isinstance(part, ast.Name) and part.id == "pytest_plugins" for part in parts):
                for part in parts:
                    if isinstance(part, ast.Constant) and isinstance(part.value, str):
                        yield from part.value.split(",")

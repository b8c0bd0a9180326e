"""The folder of one exercise, in any language."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from harness import userfiles
from harness.errors import Refusal
from harness.importers.rows import BadRow

_DOCUMENTS = ("introduction.md", "instructions.md", "instructions.append.md")
_BUILT = {"node_modules", "target", "build"}


class Exercise:
    """Raises `BadRow` unless .meta/config.json lists stubs, tests and examples."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        try:
            files = json.loads(self.text(".meta/config.json"))["files"]
            lists = [files.get(key, []) for key in ("solution", "test", "example", "editor")]
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            lists = []
        named = all(isinstance(x, list) and all(isinstance(n, str) for n in x) for x in lists)
        if not (lists and named and all(lists[:3])):
            raise BadRow(
                ".meta/config.json must list the solution, test and example files. Add them"
            )
        self.stubs: list[str] = lists[0]
        self.tests: list[str] = lists[1]
        self.examples: list[str] = lists[2]
        self.helpers: list[str] = lists[3]

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def read(self, name: str) -> bytes:
        if "\0" in name or not (self.folder / name).resolve().is_relative_to(self.folder.resolve()):
            raise BadRow(
                f"{name!r} leaves the exercise. Replace it with a file of the exercise's own"
            )
        return (self.folder / name).read_bytes()

    def text(self, name: str) -> str:
        try:
            return userfiles.decode(self.read(name), name)
        except Refusal as refusal:
            raise BadRow(str(refusal).rstrip(".")) from None

    def is_executable(self, name: str) -> bool:
        return bool((self.folder / name).stat().st_mode & 0o100)

    def files(self, top: str = ".") -> Iterator[str]:
        """The files under `top`. Examples, approaches and hints lie in hidden folders."""
        for folder, below, names in os.walk(self.folder / top):
            below[:] = sorted(name for name in below if name[0] != "." and name not in _BUILT)
            for name in sorted(names):
                if name[0] != ".":
                    yield os.path.relpath(os.path.join(folder, name), self.folder)

    def prompt(self) -> str:
        names = [f".docs/{name}" for name in _DOCUMENTS if self.has(f".docs/{name}")]
        if not names:
            raise BadRow(".docs/instructions.md is missing. Add it")
        ending = (
            f"# Your task\n\nWrite the solution in `{'`, `'.join(self.stubs)}`, with the standard "
            "library only. Keep the names that are there: the tests import them."
        )
        return "\n\n".join([*(self.text(name).strip() for name in names), ending]) + "\n"

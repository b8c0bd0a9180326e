"""Which of the worker's changes the starting tree's ignore rules ignore."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from harness.evidence.patch import MAX_PATH_BYTES
from harness.trees.gitindex import tracked_paths
from harness.trees.tree import Tree

MAX_RULES_BYTES = 1 << 20

# pytest, ruff, mypy and uv put one of these in a folder of their own, beside a rule to ignore it.
_TOOL_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")


def ignored_paths(before: Tree, after: Tree, changed: Iterable[str]) -> dict[str, str]:
    """Map each ignored path to the highest ignored folder above it, or else to itself.

    A folder is named with a slash at its end. A file that git tracks is never ignored.
    """
    folders = _Folders(before, after)
    ignored = {}
    for path in changed:
        if len(path) > MAX_PATH_BYTES or path.startswith(".git/"):
            continue
        folder = folders.at(path[: path.rfind("/") + 1])
        if not (folder.ignored_at or folder.ignores(path, is_folder=False)):
            continue
        if path in before.entries:
            tracked = folder.repository.tracked
            # With no index to ask, an edit stays in the patch unless its whole folder is ignored.
            if not folder.ignored_at if tracked is None else path in tracked:
                continue
        ignored[path] = folder.ignored_at or path
    return ignored


class _Pattern:
    """One line of an ignore file.

    pathspec lets a pattern match all that lies under a matching folder. Git judges each folder and
    file by itself, which matters once a rule begins with `!`. So the last name and the depth must
    match too.
    """

    def __init__(self, line: str) -> None:
        from pathspec import GitIgnoreSpec

        self.ignores = not line.startswith("!")
        glob = line.removeprefix("!")
        self._folders_only = glob.rstrip(" ").endswith("/")
        glob = glob.rstrip(" ")[:-1] if self._folders_only else glob
        self._depth = None if "**" in glob or "/" not in glob else glob.lstrip("/").count("/")
        globs = ["/" + glob.rpartition("/")[2], *["/" + glob.lstrip("/")] * ("/" in glob)]
        self._name, *self._whole = GitIgnoreSpec.from_lines(globs).patterns

    def matches(self, path: str, name: str, is_folder: bool) -> bool:
        return bool(
            (is_folder or not self._folders_only)
            and self._name.match_file(name)
            and self._depth in (None, path.count("/"))
            and all(pattern.match_file(path) for pattern in self._whole)
        )


class _Rules:
    """The patterns of one ignore file. They apply to the paths under `prefix`."""

    def __init__(self, prefix: str, text: bytes) -> None:
        self._prefix = prefix
        self._last_first = []
        for line in reversed(_lines(text)):
            # Git passes over a pattern that it cannot read.
            with suppress(ValueError, re.error):
                self._last_first.append(_Pattern(line))

    def decide(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches ignores the path. None if no pattern matches."""
        path, name = path.removeprefix(self._prefix), path.rpartition("/")[2]
        matching = (p for p in self._last_first if p.matches(path, name, is_folder))
        return next((pattern.ignores for pattern in matching), None)


class _Repository:
    def __init__(self, tree: Tree, prefix: str) -> None:
        self._tree = tree
        self._prefix = prefix

    @cached_property
    def tracked(self) -> set[str] | None:
        return tracked_paths(self._tree, self._prefix)


class _Folder(NamedTuple):
    repository: _Repository
    rules: tuple[_Rules, ...]
    """The rules that hold here, nearest first."""
    ignored_at: str = ""
    """The highest ignored folder that this is or lies in."""

    def ignores(self, path: str, is_folder: bool) -> bool:
        decisions = (rules.decide(path, is_folder) for rules in self.rules)
        return next((decision for decision in decisions if decision is not None), False)


class _Folders:
    """Goes down from the top as git does, so that nothing under an ignored folder comes back."""

    def __init__(self, before: Tree, after: Tree) -> None:
        self._before = before
        self._after = after
        self._known: dict[str, _Folder] = {}

    def at(self, prefix: str) -> _Folder:
        unknown = []
        while prefix and prefix not in self._known:
            unknown.append(prefix)
            prefix = prefix[: prefix.rfind("/", 0, -1) + 1]
        if prefix not in self._known:
            self._known[prefix] = self._top_of_repository(prefix)
        folder = self._known[prefix]
        for prefix in reversed(unknown):
            folder = self._known[prefix] = self._inside(folder, prefix)
        return folder

    def _inside(self, parent: _Folder, prefix: str) -> _Folder:
        if parent.ignored_at:
            return parent
        nested = f"{prefix}.git" in self._before.entries
        if parent.ignores(prefix[:-1], is_folder=True) or self._is_a_tools_own(prefix):
            submodule = nested and prefix[:-1] in (parent.repository.tracked or ())
            if not submodule:
                return parent._replace(ignored_at=prefix)
        if nested:
            return self._top_of_repository(prefix)
        return parent._replace(rules=self._rules(prefix, ".gitignore") + parent.rules)

    def _top_of_repository(self, prefix: str) -> _Folder:
        rules = self._rules(prefix, ".gitignore") + self._rules(prefix, ".git/info/exclude")
        return _Folder(_Repository(self._before, prefix), rules)

    def _rules(self, prefix: str, name: str) -> tuple[_Rules, ...]:
        text = _small_file(self._before, prefix + name)
        return (_Rules(prefix, text),) if _lines(text) else ()

    def _is_a_tools_own(self, prefix: str) -> bool:
        """Projects have no rule for such a folder, because it brings its own."""
        return (
            any(prefix + mark in self._after.entries for mark in _TOOL_MARKS)
            and _lines(_small_file(self._after, f"{prefix}.gitignore")) == ["*"]
            and (prefix[:-1] not in self._before.entries or self._was_a_tools_own(prefix))
        )

    def _was_a_tools_own(self, prefix: str) -> bool:
        return _lines(_small_file(self._before, f"{prefix}.gitignore")) == ["*"]


def _small_file(tree: Tree, path: str) -> bytes:
    entry = tree.entries.get(path)
    return tree.read(path) if entry and entry.is_file and entry.size <= MAX_RULES_BYTES else b""


def _lines(text: bytes) -> list[str]:
    lines = os.fsdecode(text).removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    return [line for line in lines if line.strip(" ") and not line.startswith("#")]

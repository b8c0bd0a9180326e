"""From a source's entries to task folders. A task appears whole, or not at all."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from harness.bench.folder import Folder
from harness.bench.output import folder_name
from harness.errors import Refusal, describe
from harness.importers.rows import BadRow, Row, read_rows
from harness.task import load_task
from harness.trees.remove import remove_tree
from harness.trees.tree import FolderTree, changed_paths

_ARRIVING = ".importing"


class Dropped(BadRow):
    """An entry that makes no task, with nothing wrong in the source. `reason` is tallied."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = reason


class Draft:
    """A task being put together in a private folder."""

    def __init__(self, root: Path, name: str) -> None:
        self.root = root
        self.name = name
        self.notes: list[str] = []

    def put(self, path: str, content: str | bytes, *, executable: bool = False) -> None:
        if path.startswith("/") or ".." in PurePosixPath(path).parts:
            raise BadRow(f"the path {path!r} leaves the task. Remove it")
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.encode() if isinstance(content, str) else content)
        target.chmod(0o755 if executable else 0o644)

    def put_patch(self, folder: str, patch: str) -> str:
        """Write a patch to checks/ or solution/. Returns its name, for [patches]."""
        self.put(f"{folder}/{folder}.patch", patch if patch.endswith("\n") else patch + "\n")
        return f"{folder}.patch"

    def describe(self, check: Mapping[str, Any], **tables: Mapping[str, Any]) -> None:
        """Write task.toml, with one check. Under shared trust it has a control."""
        if check.get("trust") == "shared" and "control" not in check:
            check = {**check, "control": True}
        table = tomlkit.table()
        for key, value in check.items():
            long = isinstance(value, list) and len(value) > 2
            table[key] = tomlkit.item(value).multiline(True) if long else value
        checks = tomlkit.aot()
        checks.append(table)
        document = {"schema": 1, "name": self.name, **tables, "check": checks}
        self.put("task.toml", tomlkit.dumps(document))


@dataclass(frozen=True)
class Entry:
    """One row or exercise. Either function may raise `BadRow`."""

    place: str
    name: Callable[[], str]
    fill: Callable[[Draft], None] | None
    """None stands for a task that is in the suite already, and is not to be made again."""


@dataclass(frozen=True)
class Imported:
    place: str
    name: str = ""
    trust: str = ""
    notes: Sequence[str] = ()
    problem: str = ""
    """Why there is no task, or empty if there is one."""
    dropped: str = ""
    """The kind of `problem`, if it is a normal one, such as a commit that changes no test."""


def row_entries(
    source: Path, name: Callable[[Row], str], fill: Callable[[Row, Draft], None]
) -> Iterator[Entry]:
    def entry(row: Row) -> Entry:
        return Entry(f"{source}: {row.place}", lambda: name(row), lambda d: fill(row, d))

    return map(entry, read_rows(source))


def write_tasks(entries: Iterable[Entry], dest: Path, only: Sequence[str]) -> Iterator[Imported]:
    taken: dict[str, str] = {}
    folders: set[str] = set()
    unmatched = dict.fromkeys(only)
    with Folder.create(dest) as suite, tempfile.TemporaryDirectory(prefix="harness-") as private:
        if not suite.lock():
            raise Refusal(f"{dest}: another import is writing there. Wait for it to end.")
        for entry in entries:
            name = ""
            try:
                name = entry.name()
                folder = folder_name(name)
                matched = [p for p in only if fnmatchcase(name, p) or fnmatchcase(folder, p)]
                if only and not matched:
                    continue
                for pattern in matched:
                    unmatched.pop(pattern, None)
                if name in taken:
                    raise BadRow(f"has the same id as {taken[name]}. Give it one of its own")
                if folder in folders or not name.isascii():
                    folder += "-" + hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
                result = _write(entry, Draft(Path(private, folder), name), suite)
            except (BadRow, OSError) as error:
                problem = describe(error) if isinstance(error, OSError) else str(error)
                dropped = error.reason if isinstance(error, Dropped) else ""
                yield Imported(entry.place, name, problem=problem, dropped=dropped)
            else:
                taken[name] = entry.place
                folders.add(folder)
                yield result
    for pattern in unmatched:
        yield Imported(f"--task {pattern!r}", problem="matches no task. Correct it")


def _write(entry: Entry, draft: Draft, suite: Folder) -> Imported:
    if entry.fill is None:
        check = load_task(suite.path / draft.root.name).checks[0]
        return Imported(entry.place, draft.name, check.trust, ["already there"])
    draft.root.mkdir()
    try:
        entry.fill(draft)
        try:
            check = load_task(draft.root).checks[0]
        except Refusal as refusal:
            raise BadRow(str(refusal).replace(f"{draft.root}/", "").rstrip(".")) from None
        tree = FolderTree(draft.root)
        if suite.has(draft.root.name):
            _require_same(tree, suite.path / draft.root.name)
            draft.notes.append("already there")
        else:
            _publish(tree, draft.root.name, suite)
    finally:
        remove_tree(draft.root)
    trust = check.trust + (" with objects" if check.objects else "")
    return Imported(entry.place, draft.name, trust, draft.notes)


def _require_same(tree: FolderTree, existing: Path) -> None:
    # Git's index holds times, so it differs on every import.
    if set(changed_paths(tree, FolderTree(existing))) - {"workspace/.git/index"}:
        raise BadRow(f"{existing} holds a different task, which is left as it is. Move it away")


def _publish(tree: FolderTree, name: str, suite: Folder) -> None:
    arriving = suite.pinned / _ARRIVING
    if os.path.lexists(arriving):
        remove_tree(arriving)
    try:
        with suite.below(_ARRIVING, make=True) as top:
            for path, entry in tree.entries.items():
                if entry.is_folder:
                    with top.below(path, make=True):
                        continue
                parent, _, leaf = f"{_ARRIVING}/{path}".rpartition("/")
                with suite.below(parent) as folder:
                    if entry.is_link:
                        folder.link(leaf, os.fsdecode(tree.read(path)))
                    else:
                        mode = 0o755 if entry.mode & stat.S_IXUSR else 0o644
                        folder.write(leaf, tree.chunks(path), mode)
        suite.rename(_ARRIVING, name)
    finally:
        if os.path.lexists(arriving):
            remove_tree(arriving)

"""Saved work: the worker's exact changes to the starting tree, as one plain tar archive.

The first member is `manifest.json`, which has the format's version and what a tar archive cannot
say: removals, new modes for entries that are otherwise unchanged, what was left out, and a digest
of each source file as it was before. Each other member is a folder, a file or a link under `tree/`.
"""

import hashlib
import json
import os
import stat
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

from harness.errors import Refusal, describe
from harness.trees.tree import CHUNK, Tree

SCHEMA = 1
MAX_BYTES = 512 << 20
MAX_ENTRIES = 100_000
MAX_NAMED = 200

_MANIFEST = "manifest.json"
_TOP = "tree/"
# Set-id bits are never kept.
_MODE = 0o1777
TOO_LARGE = f"saved work holds at most {MAX_BYTES >> 20} MiB, in {MAX_ENTRIES:,} entries"


class Removal(NamedTuple):
    """Remove a file, a link or a whole folder."""

    path: str


class Folder(NamedTuple):
    """Make a folder. Its mode comes later, as a `Mode`."""

    path: str


class File(NamedTuple):
    """Write a file. Its content is `size` bytes of the archive, from `offset`."""

    path: str
    offset: int
    size: int
    mode: int
    mtime: int


class Link(NamedTuple):
    path: str
    target: str


class Mode(NamedTuple):
    """Set the mode of a file or a folder."""

    path: str
    mode: int


Change = Removal | Folder | File | Link | Mode


class Omission(NamedTuple):
    path: str
    reason: str


class SavedWork(NamedTuple):
    """A stored run's changes. Applied in order to its starting tree, they give its last tree."""

    archive: Path
    changes: list[Change]
    omitted: int
    """How many changed paths were left out. If none were, the changes are exact."""
    omissions: list[Omission]
    """The first of those. An ignored folder is left out whole, and is named once."""
    bases: Mapping[str, str | None]
    """The `digest` that each changed path had before, unless it is ignored or is git's own."""


def load(archive: Path) -> SavedWork:
    try:
        with tarfile.open(archive, "r:", encoding="utf-8") as tar:
            manifest = json.load(tar.extractfile(_MANIFEST))  # type: ignore[arg-type]
            if manifest["schema"] != SCHEMA:
                raise Refusal(f"{archive}: has a schema other than {SCHEMA}. Upgrade the harness.")
            members = tar.getmembers()[1:]
        if len(members) != manifest["members"]:
            raise ValueError("it was cut short")
        omissions = [Omission(*omission) for omission in manifest["omissions"]]
        bases = {_relative(path): base for path, base in dict(manifest["bases"]).items()}
        changes = list(_changes(manifest, members))
        return SavedWork(archive, changes, manifest["omitted"], omissions, bases)
    except (OSError, tarfile.TarError, ValueError, LookupError, TypeError) as error:
        raise Refusal(
            f"{archive}: is not whole saved work ({describe(error)}). Use the run's patch instead."
        ) from None


def _changes(manifest: Mapping[str, Any], members: list[tarfile.TarInfo]) -> Iterator[Change]:
    modes = dict(manifest["modes"])
    yield from (Removal(_relative(path)) for path in manifest["removed"])
    for member in members:
        path = _relative(member.name.removeprefix(_TOP))
        if member.isdir():
            modes[path] = member.mode
            yield Folder(path)
        elif member.issym():
            yield Link(path, member.linkname)
        elif member.isfile() and not member.issparse() and member.size <= MAX_BYTES:
            yield File(path, member.offset_data, member.size, member.mode, int(member.mtime))
        else:
            raise ValueError(f"{path!r} is not a plain file, a folder or a link")
    # Children come first, because a folder's new mode may close it.
    yield from (Mode(_relative(path), modes[path]) for path in sorted(modes, reverse=True))


def _relative(path: str) -> str:
    if {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} is not a path inside a workspace")
    return path


def save(
    file: IO[bytes], before: Tree, after: Tree, changed: list[str], ignored: Mapping[str, str]
) -> tuple[int, list[Omission]]:
    """Write the archive. Returns how many paths it leaves out, and the first of them.

    `ignored` maps each ignored path of `changed` to the folder that it is counted under.
    """
    old, new = before.entries, after.entries
    kept = {path for path in changed if path in new and (new[path].is_file or new[path].is_link)}
    special = [path for path in changed if path in new and not new[path].is_folder]
    omissions = [Omission(path, "it lies too deep") for path in after.too_deep]
    omissions += [
        Omission(path, "it is a FIFO, a socket or a device") for path in special if path not in kept
    ]
    omitted = len(omissions)
    folders = (path for path, entry in new.items() if stat.S_ISDIR(entry.mode))
    kept.update(path for path in folders if not (path in old and old[path].is_folder))
    members: list[str] = []
    room, places = MAX_BYTES, MAX_ENTRIES
    for name, paths, size in _by_worth(after, kept, ignored):
        if size <= room and len(paths) <= places:
            room, places = room - size, places - len(paths)
            members += paths
        else:
            omitted += len(paths)
            omissions.append(Omission(name, TOO_LARGE))
    del omissions[MAX_NAMED:]
    covered = {
        *members,
        *(path for path in changed if path in old and is_gone(path, before, after)),
    }
    source = (p for p in changed if p not in ignored and p.partition("/")[0] != ".git")
    manifest = {
        "schema": SCHEMA,
        "members": len(members),
        "removed": _removed(before, after, changed),
        "modes": {p: mode for p, _, mode in changed_modes(before, after) if p not in kept},
        "bases": {path: digest(before, path) for path in source if path in covered},
        "omitted": omitted,
        "omissions": omissions,
    }
    header = tarfile.TarInfo(_MANIFEST)
    header.size = len(text := json.dumps(manifest).encode())
    _add(file, header, iter([text]))
    for path in sorted(members):
        _add(file, _header(after, path), after.chunks(path) if new[path].is_file else iter(()))
    file.write(bytes(2 * tarfile.BLOCKSIZE))
    return omitted, omissions


def digest(tree: Tree, path: str) -> str | None:
    """The SHA-256 of a file's content or a link's target, or None if neither is at `path`."""
    entry = tree.entries.get(path)
    if entry is None or not (entry.is_file or entry.is_link):
        return None
    whole = hashlib.sha256()
    for chunk in tree.chunks(path):
        whole.update(chunk)
    return whole.hexdigest()


def is_gone(path: str, before: Tree, after: Tree) -> bool:
    """Whether an entry of `before` was removed, or replaced by one of another kind."""
    new = after.entries.get(path)
    return new is None or bool((before.entries[path].mode ^ new.mode) & 0o170000)


def changed_modes(before: Tree, after: Tree) -> Iterator[tuple[str, int, int]]:
    """Each file or folder that both trees have with different modes, and its old and new mode."""
    for path, new in after.entries.items():
        old = before.entries.get(path)
        if old and (old.mode ^ new.mode) & _MODE and not (old.mode ^ new.mode) & 0o170000:
            yield path, old.mode & _MODE, new.mode & _MODE


def _removed(before: Tree, after: Tree, changed: list[str]) -> list[str]:
    """What is gone or has changed its kind. A removed folder stands for all that it held."""
    gone = before.entries.keys() - after.entries.keys()
    gone.update(path for path in changed if path in before.entries and is_gone(path, before, after))
    return sorted(path for path in gone if path.rpartition("/")[0] not in gone)


def _by_worth(
    tree: Tree, paths: set[str], ignored: Mapping[str, str]
) -> Iterator[tuple[str, list[str], int]]:
    """Groups of paths that are saved whole or not at all, each with its name and its size.

    Source comes first, then git's folder, then each ignored folder, and the small before the
    large. Half of a repository or of an installed package would be worse than none.
    """
    folders = {folder for folder in ignored.values() if folder.endswith("/")}
    groups: dict[tuple[int, str], list[str]] = {}
    for path in paths:
        key = (0, path)
        if path.partition("/")[0] == ".git":
            key = (1, ".git/")
        elif path in ignored:
            key = (2, ignored[path] if ignored[path] in folders else path)
        elif folders and tree.entries[path].is_folder:
            names = path.split("/", 32)
            above = ("/".join(names[:end]) + "/" for end in range(1, len(names) + 1))
            key = next(((2, folder) for folder in above if folder in folders), key)
        groups.setdefault(key, []).append(path)
    sizes = {key: sum(_size(tree, path) for path in group) for key, group in groups.items()}
    for key in sorted(groups, key=lambda key: (key[0], sizes[key], key[1])):
        yield key[1], groups[key], sizes[key]


def _size(tree: Tree, path: str) -> int:
    """The most that an entry adds to the archive, with its headers and padding."""
    entry = tree.entries[path]
    headers = 2 if len(path) < 90 and path.isascii() and not entry.is_link else 4
    content = 0 if entry.is_folder else entry.size
    return headers * tarfile.BLOCKSIZE + len(os.fsencode(path)) + content


def _header(tree: Tree, path: str) -> tarfile.TarInfo:
    entry = tree.entries[path]
    header = tarfile.TarInfo(_TOP + path)
    header.mode = entry.mode & _MODE
    header.mtime = min(max(entry.mtime_ns // 10**9, 0), 8**11 - 1)
    if entry.is_folder:
        header.type = tarfile.DIRTYPE
    elif entry.is_link:
        header.type, header.linkname = tarfile.SYMTYPE, os.fsdecode(tree.read(path))
    else:
        header.size = entry.size
    return header


def _add(file: IO[bytes], header: tarfile.TarInfo, chunks: Iterator[bytes]) -> None:
    file.write(header.tobuf(tarfile.PAX_FORMAT, "utf-8"))
    left = header.size
    for chunk in chunks:
        chunk = chunk[:left]
        left -= len(chunk)
        if chunk.count(0) == CHUNK:  # A sparse file stays sparse.
            file.seek(CHUNK, os.SEEK_CUR)
        else:
            file.write(chunk)
    file.write(bytes(left + -header.size % tarfile.BLOCKSIZE))

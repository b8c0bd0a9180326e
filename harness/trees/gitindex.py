"""The paths that a repository tracks, read from its index. No git is run on a worker's tree.

The format is that of git's `Documentation/gitformat-index`.
"""

import os
import re

from harness.trees.tree import Tree

MAX_INDEX_BYTES = 256 << 20

_STAT_BYTES = 40
_EXTENDED = 0x4000


def tracked_paths(tree: Tree, prefix: str) -> set[str] | None:
    """The paths in the index of the repository at `prefix`, or None if that cannot be read."""
    entry = tree.entries.get(f"{prefix}.git/index")
    if not entry or not entry.is_file or entry.size > MAX_INDEX_BYTES:
        return None
    config = f"{prefix}.git/config"
    settings = next(tree.chunks(config), b"") if config in tree.entries else b""
    id_bytes = 32 if re.search(rb"(?i)objectformat\s*=\s*sha256", settings) else 20
    try:
        names = _names(tree.read(f"{prefix}.git/index"), id_bytes)
    except (ValueError, IndexError):
        return None
    return {prefix + os.fsdecode(name) for name in names}


def _names(data: bytes, id_bytes: int) -> list[bytes]:
    version = int.from_bytes(data[4:8])
    if data[:4] != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("this is not an index of a known version")
    names, name, at = [], b"", 12
    for _ in range(int.from_bytes(data[8:12])):
        start = at
        at += _STAT_BYTES + id_bytes + 2
        at += 2 * bool(int.from_bytes(data[at - 2 : at]) & _EXTENDED)
        if version == 4:
            # Each name is the one before it, less this many bytes, with a new ending.
            dropped, at = _varint(data, at)
            end = data.index(0, at)
            name, at = name[: len(name) - dropped] + data[at:end], end + 1
        else:
            end = data.index(0, at)
            name, at = data[at:end], start + (end - start + 8) // 8 * 8
        names.append(name)
    while at < len(data) - id_bytes:
        if data[at : at + 4] == b"link":
            raise ValueError("a split index keeps its entries in another file")
        at += 8 + int.from_bytes(data[at + 4 : at + 8])
    return names


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = -1
    for end in range(at, at + 4):
        value = (value + 1) << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise ValueError("no name is this long")

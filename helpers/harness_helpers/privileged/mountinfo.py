"""The mount table of the calling process."""

import os
import re
from functools import lru_cache
from typing import NamedTuple


class Mount(NamedTuple):
    root: str
    """The folder of the filesystem that is mounted."""
    path: str
    read_only: bool
    kind: str
    options: list[str]


def read() -> list[Mount]:
    """The mounts in the order that they were made. A later one covers an earlier at its path."""
    with open("/proc/self/mountinfo", "rb") as file:
        return _parse(file.read())


@lru_cache(maxsize=1)
def _parse(table: bytes) -> list[Mount]:
    rows = [line.split(" ") for line in os.fsdecode(table).split("\n") if line]
    mounts = []
    for row in rows:
        kind, options = row[row.index("-", 6) + 1], row[-1].split(",")
        read_only = "ro" in row[5].split(",") or "ro" in options
        mounts.append(Mount(_unescape(row[3]), _unescape(row[4]), read_only, kind, options))
    return mounts


def holding(path: str) -> Mount | None:
    """The mount that a real path lies on. In a chroot the table may not have it."""
    above = [m for m in reversed(read()) if (path + "/").startswith(m.path.rstrip("/") + "/")]
    return max(above, key=lambda mount: len(mount.path), default=None)


def _unescape(text: str) -> str:
    if "\\" not in text:
        return text
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)

"""The ownership ledger: what each entry was, synced to disk before it is changed.

JSON lines. Entries go by device and inode, not by path, since the worker may rename them.

    {"schema": 1, "workspace": ...}   the folder, its owner and the leased uids
    {"git": ...}                      git's settings and hooks, as they were
    {"plain": {DEVICE: [INODE]}, "special": [...]}   one batch
    {"worker_from": NANOSECONDS}      handing over is complete; anything born later is the worker's

An entry is plain if it has the workspace's owner and nothing that a chown would lose.
"""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from harness.state import log
from harness.trees.ownership import Owner

SET_ID = 0o6000


class Special(NamedTuple):
    """An entry with another owner than the workspace's, or with something that a chown loses."""

    device: int
    inode: int
    uid: int
    gid: int
    mode: int
    attributes: dict[str, str]
    """The entry's ACLs and capabilities, by attribute name, in hexadecimal."""
    digest: str | None
    """The digest of its content, if it is a file with set-id bits or capabilities."""


class Header(NamedTuple):
    """The first line of a ledger: the workspace, and how to find it again."""

    workspace: str
    boot: str
    device: int
    inode: int
    born_ns: int | None
    handle: str | None
    """The kernel's file handle, which finds the folder if it is moved, or shows it was deleted."""
    uid: int
    gid: int
    leased: list[int]
    spare_name: str
    """The prefix of the copies that replace hard links, until they are renamed."""
    mounts: dict[str, int]
    """The device of each nested mount that is handed over and outlasts a reboot."""

    @property
    def owner(self) -> Owner:
        return Owner(self.uid, self.gid)


@dataclass
class Ledger:
    """A ledger as it was read back from disk."""

    header: Header
    plain: dict[int, set[int]] = field(default_factory=dict)
    special: dict[tuple[int, int], Special] = field(default_factory=dict)
    git: log.Line | None = None
    worker_from: int | None = None

    @property
    def handed(self) -> int:
        return sum(map(len, self.plain.values())) + len(self.special)


def load(path: Path) -> Ledger | None:
    """The ledger, or None if it ends within its first line, in which case nothing was changed."""
    lines = log.read(path)
    first = next(lines, None)
    if first is None:
        return None
    ledger = Ledger(Header(**{key: value for key, value in first.items() if key != "schema"}))
    for line in lines:
        for device, inodes in line.get("plain", {}).items():
            ledger.plain.setdefault(int(device), set()).update(inodes)
        for fields in line.get("special", ()):
            entry = Special(*fields)
            ledger.special[entry.device, entry.inode] = entry
        ledger.git = line.get("git", ledger.git)
        ledger.worker_from = line.get("worker_from", ledger.worker_from)
    return ledger


def content_digest(fd: int) -> str:
    """The file's size and hash. With the size, `has_content` need not read a file that grew."""
    with open(fd, "rb", closefd=False) as file:
        file.seek(0)
        return f"{os.fstat(fd).st_size}:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def has_content(fd: int, digest: str) -> bool:
    return digest.startswith(f"{os.fstat(fd).st_size}:") and content_digest(fd) == digest

"""The accounts of an image, and acting as one. This runs inside the sandbox's user namespace.

The files are read directly, because the C library would load the image's own modules to do it.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from harness_helpers.privileged.image_root import RANGE_SIZE

MAX_FILE_BYTES = 4 << 20


class Account(NamedTuple):
    uid: int
    gid: int
    groups: Sequence[int] = ()
    name: str = ""
    home: str = "/"

    @property
    def variables(self) -> dict[str, str]:
        name = self.name or str(self.uid)
        return {"HOME": self.home, "USER": name, "LOGNAME": name}


ROOT = Account(0, 0, (0,), "root", "/root")


def _read_here(path: str) -> bytes:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(MAX_FILE_BYTES) or b""
    except OSError:
        return b""


def find(user: str, read: Callable[[str], bytes] = _read_here) -> Account:
    """The account for `user`, which is NAME or UID, then perhaps :GROUP or :GID, as in Docker.

    `read` gives the content of a file of the image. Raises `ValueError` if there is no such user.
    """
    name, _, group = user.partition(":")
    users = [row for row in _rows(read("/etc/passwd"), 7) if _is_id(row[3])]
    groups = _rows(read("/etc/group"), 4)
    if row := next((row for row in users if name in (row[0], row[2])), None):
        member_of = [int(entry[2]) for entry in groups if row[0] in entry[3].split(",")]
        found = Account(int(row[2]), int(row[3]), member_of, row[0], row[5] or "/")
    elif name in ("root", "0"):
        found = ROOT
    elif _is_id(name):
        found = Account(int(name), 0)
    else:
        raise ValueError(f"the image has no user {name!r} with an id below {RANGE_SIZE}")
    if not group:
        return found._replace(groups=sorted({found.gid, *found.groups}))
    gid = next((row[2] for row in groups if row[0] == group), group)
    if not _is_id(gid):
        raise ValueError(f"the image has no group {group!r} with an id below {RANGE_SIZE}")
    return found._replace(gid=int(gid), groups=[int(gid)])


def _rows(content: bytes, width: int) -> list[list[str]]:
    rows = (line.split(":") for line in os.fsdecode(content).replace("\0", "").splitlines())
    return [row for row in rows if len(row) == width and _is_id(row[2])]


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 10 and int(text) < RANGE_SIZE


def switch_to(account: Account, *, for_good: bool) -> None:
    """Unless it is `for_good`, root stays as the saved uid, which no program inherits."""
    os.setresuid(0, 0, 0)
    os.setgroups(account.groups)
    os.setresgid(account.gid, account.gid, account.gid)
    os.setresuid(account.uid, account.uid, account.uid if for_good else 0)


@contextmanager
def acting_as(account: Account | None) -> Iterator[None]:
    """Take another account for the block. This does nothing outside an image."""
    if account is None or os.getresuid()[2] != 0:
        yield
        return
    before = Account(os.getuid(), os.getgid(), os.getgroups())
    try:
        switch_to(account, for_good=False)
        yield
    finally:
        switch_to(before, for_good=False)

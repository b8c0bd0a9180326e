"""The owners, modes and extended attributes of an image's files, moved between ranges of ids.

In the cache a file has the ids that its image gives it. What a sandbox writes has the host's ids
from that sandbox's range. Every range starts at a multiple of its size.
"""

import errno
import os
import stat
import struct
from collections.abc import Callable
from pathlib import Path

from harness_helpers.privileged.image_root import RANGE_SIZE

from harness.trees import ownership
from harness.trees.ownership import Owner, pinned
from harness.trees.walk import FOLDER_FLAGS, PIN_FLAGS, walk

_NOBODY = 65534
_CAPABILITY = "security.capability"
_ACLS = ("system.posix_acl_access", "system.posix_acl_default")
_KEPT = (_CAPABILITY, *_ACLS, "user.", "trusted.overlay.")
# From the kernel's posix_acl_xattr.h: a version, then entries. Two of the tags carry an id.
_ACL_ENTRY = struct.Struct("<HHI")
_NAMED_TAGS = (0x02, 0x08)


class Renumbering:
    """Gives files the ids of the range from `new`. They have an image's, or those from `old`."""

    def __init__(self, old: int, new: int) -> None:
        self._old, self._new = old, new

    def __call__(self, number: int) -> int:
        is_known = number - number % RANGE_SIZE in (0, self._old)
        return self._new + (number % RANGE_SIZE if is_known else _NOBODY)

    def apply(self, source: int, target: int) -> None:
        """Make the entry open as `target` like the one open as `source`, which may be the same."""
        status = os.fstat(source)
        is_link = stat.S_ISLNK(os.fstat(target).st_mode)
        # These are read first, because a change of owner clears capabilities and set-id bits.
        attributes = {} if is_link else _read_attributes(pinned(source))
        ownership.give(target, Owner(self(status.st_uid), self(status.st_gid)))
        if not is_link:
            # A new entry inherits its folder's default ACL, which the original may not have.
            for name in _attribute_names(pinned(target)):
                if name in _ACLS:
                    os.removexattr(pinned(target), name)
            os.chmod(pinned(target), stat.S_IMODE(status.st_mode))
        for name, value in attributes.items():
            if name == _CAPABILITY:
                value = _capability_for(value, self._new)
            elif name in _ACLS:
                value = _renumber_acl(value, self)
            os.setxattr(pinned(target), name, value)
        os.utime(pinned(target), ns=(status.st_atime_ns, status.st_mtime_ns))


def renumber_tree(top: Path, first: int) -> None:
    """Give each entry that has ids from `first` up the ids that they stand for."""
    renumbering = Renumbering(first, 0)
    folder = os.open(top, FOLDER_FLAGS)
    try:
        for visit in walk(folder):
            for name in (".", *visit.files, *visit.others):
                fd = os.open(name, PIN_FLAGS, dir_fd=visit.fd)
                try:
                    renumbering.apply(fd, fd)
                finally:
                    os.close(fd)
    finally:
        os.close(folder)


def _read_attributes(path: str) -> dict[str, bytes]:
    return {n: os.getxattr(path, n) for n in _attribute_names(path) if n.startswith(_KEPT)}


def _attribute_names(path: str) -> list[str]:
    try:
        return os.listxattr(path)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return []


def _capability_for(value: bytes, root: int) -> bytes:
    """From capabilities(7): revision 3 is revision 2, then the uid of the namespace's root."""
    if len(value) < 20:
        return value
    if root == 0:
        return value[:3] + b"\x02" + value[4:20]
    return value[:3] + b"\x03" + value[4:20] + struct.pack("<I", root)


def _renumber_acl(value: bytes, renumber: Callable[[int], int]) -> bytes:
    return value[:4] + b"".join(
        _ACL_ENTRY.pack(tag, permissions, renumber(number) if tag in _NAMED_TAGS else number)
        for tag, permissions, number in _ACL_ENTRY.iter_unpack(value[4:])
    )

"""POSIX access control lists, as the kernel stores them in extended attributes."""

import errno
import os
import struct
from collections.abc import Collection
from typing import NamedTuple

ACCESS = "system.posix_acl_access"
DEFAULT = "system.posix_acl_default"
CAPABILITY = "security.capability"
GUARDED = (ACCESS, DEFAULT, CAPABILITY)

_USER, _OWNING_GROUP, _GROUP, _MASK = 0x02, 0x04, 0x08, 0x10
_HEADER = struct.pack("<I", 2)


class Rule(NamedTuple):
    tag: int
    rights: int
    who: int


def guarded_attributes(file: int | str) -> dict[str, bytes]:
    """A file's ACLs and capabilities, which are the attributes that grant access or privilege."""
    try:
        names = os.listxattr(file)
        return {name: os.getxattr(file, name) for name in names if name in GUARDED} if names else {}
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:
            return {}
        raise


def named_rules(acl: bytes) -> set[Rule]:
    return {rule for rule in _rules(acl) if rule.tag in (_USER, _GROUP)}


def restricted_to(acl: bytes, allowed: Collection[Rule]) -> bytes | None:
    """The ACL without the users and groups that are not `allowed`, or None if it names nobody."""
    dropped = named_rules(acl).difference(allowed)
    kept = _HEADER + b"".join(struct.pack("<HHI", *r) for r in _rules(acl) if r not in dropped)
    return kept if named_rules(kept) else None


def mode_without(acl: bytes, mode: int) -> int:
    """With an ACL, a mode's group bits are its mask. This gives the owning group's own bits."""
    rights = next(rule.rights for rule in _rules(acl) if rule.tag == _OWNING_GROUP)
    return mode & ~0o070 | mode & rights << 3


def _rules(acl: bytes) -> list[Rule]:
    return [Rule(*fields) for fields in struct.iter_unpack("<HHI", acl[len(_HEADER) :])]

"""The ranges of host ids that stand for an image's users. Each is named by its first id."""

import grp
import os
import pwd
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from harness_helpers.privileged.image_root import RANGE_SIZE

from harness.errors import Refusal

# systemd's table of uids leaves this span unused, and useradd gives out subordinate ids below it.
DEFAULT = "1879048192-2147352575"
SUBORDINATE_IDS = ("/etc/subuid", "/etc/subgid")


def first_ids() -> range:
    """The first id of each range that HARNESS_IMAGE_UIDS holds."""
    text = os.environ.get("HARNESS_IMAGE_UIDS") or DEFAULT
    match = re.fullmatch(r"\s*([0-9]{1,10})\s*-\s*([0-9]{1,10})\s*", text)
    low, high = map(int, match.groups()) if match else (0, 0)
    # Ranges start at multiples of their size, so two settings never give ranges that half overlap.
    firsts = range(-(-low // RANGE_SIZE) * RANGE_SIZE, high + 2 - RANGE_SIZE, RANGE_SIZE)
    if len(firsts) < 2 or low < RANGE_SIZE or high >= 2**31:
        raise Refusal(
            f"HARNESS_IMAGE_UIDS={text!r} does not hold two ranges of {RANGE_SIZE} ids, each from "
            f"a multiple of {RANGE_SIZE} and below 2147483648. Write it like {DEFAULT}."
        )
    return firsts


def given_to_others() -> Iterator[range]:
    """The ids of this machine's accounts and groups, and those that its users may map."""
    yield from (range(user.pw_uid, user.pw_uid + 1) for user in pwd.getpwall())
    yield from (range(group.gr_gid, group.gr_gid + 1) for group in grp.getgrall())
    for path in SUBORDINATE_IDS:
        with suppress(FileNotFoundError):
            for first, count in re.findall(rb":(\d+):(\d+)\s*$", Path(path).read_bytes(), re.M):
                yield range(int(first), int(first) + int(count))

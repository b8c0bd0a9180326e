"""Leasing uids. A lease is a link, leases/UID, to the name of the run that holds it."""

import grp
import os
import pwd
import re
import socket
from collections.abc import Iterator
from contextlib import suppress

from harness.errors import Refusal
from harness.state import census
from harness.state.folder import State

# Between systemd's ranges, and below 65536, where a container's user namespace may end.
DEFAULT = "60706-61183"
_last_leased: list[int] = []


def uid_range() -> range:
    text = os.environ.get("HARNESS_UIDS") or DEFAULT
    match = re.fullmatch(r"\s*([0-9]{1,10})\s*-\s*([0-9]{1,10})\s*", text)
    if not match or not 0 < int(match[1]) < int(match[2]) < 2**31:
        raise Refusal(
            f"HARNESS_UIDS={text!r} is not a range of two or more uids between 1 and 2147483647. "
            f"Write it like {DEFAULT}."
        )
    return range(int(match[1]), int(match[2]) + 1)


class Claims:
    """Keeps runs of other state folders off a uid too, for as long as this process lives."""

    def __init__(self) -> None:
        self._held: dict[int, socket.socket] = {}

    def take(self, uid: int) -> bool:
        if uid not in self._held:
            claim = socket.socket(socket.AF_UNIX)
            try:
                claim.bind(f"\0privsep-harness/uid/{uid}")
            except OSError:
                claim.close()
                return False
            self._held[uid] = claim
        return True

    def give_up(self, uid: int) -> None:
        self._held.pop(uid).close()

    def close(self) -> None:
        for uid in list(self._held):
            self.give_up(uid)


def lease(state: State, run_id: str, claims: Claims) -> tuple[int, int]:
    """A worker uid and a check uid."""
    uids = uid_range()
    busy = census.uids_in_use()
    leased: list[int] = []
    for uid in _candidates(uids):
        if uid in busy or uid in leased or not _is_free(uid) or not claims.take(uid):
            continue
        try:
            os.symlink(run_id, state.leases / str(uid))
        except FileExistsError:
            claims.give_up(uid)
            continue
        leased.append(uid)
        if len(leased) == 2:
            _last_leased[:] = leased
            return leased[0], leased[1]
    raise Refusal(
        f"no two uids are free in {uids[0]}-{uids[-1]}: the others are leased, have an account or "
        "a process, or do not exist in this user namespace. Wait for a run to end, try "
        "`harness recover`, or set a wider HARNESS_UIDS."
    )


def _candidates(uids: range) -> Iterator[int]:
    # The same pair again spares the launcher a new idmap.
    yield from [uid for uid in _last_leased if uid in uids]
    # A random start, because containers on one host share uids and cannot see each other's leases.
    start = int.from_bytes(os.urandom(4)) % len(uids)
    for step in range(min(len(uids), 100_000)):
        yield uids[(start + step) % len(uids)]


def has_account(uid: int) -> bool:
    for lookup in (pwd.getpwuid, grp.getgrgid):
        with suppress(KeyError):
            lookup(uid)
            return True
    return uid in (65534, 65535)


def _is_free(uid: int) -> bool:
    return not has_account(uid) and _is_mapped(uid, "uid") and _is_mapped(uid, "gid")


def _is_mapped(number: int, kind: str) -> bool:
    try:
        with open(f"/proc/self/{kind}_map") as file:
            spans = [[int(word) for word in line.split()] for line in file]
    except FileNotFoundError:
        return True
    return any(first <= number < first + count for first, _, count in spans)


def held_by(state: State, run_id: str) -> list[int]:
    held = []
    for name in os.listdir(state.leases):
        with suppress(OSError):
            if os.readlink(state.leases / name) == run_id:
                held.append(int(name))
    return held


def release(state: State, run_id: str) -> None:
    for uid in held_by(state, run_id):
        os.unlink(state.leases / str(uid))

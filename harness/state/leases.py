"""Leasing uids. A lease is a link, leases/UID, to the name of the run that holds it.

A run in an image leases two ranges of ids in the same way, each by its first id.
"""

import errno
import grp
import os
import pwd
import random
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from harness_helpers.privileged.image_root import RANGE_SIZE

from harness.errors import Refusal
from harness.forks import PerProcess, Unshared
from harness.sandbox.rootfs import Uids
from harness.state import census, id_ranges, signals
from harness.state.cancellation import Cancellation
from harness.state.folder import State
from harness.state.record import Record

# These lie between systemd's ranges, and below 65536, where a container's ids may end.
DEFAULT = "60706-61183"
_RETRY_S = 0.1
_last_leased: list[int] = []
_claiming_thread = PerProcess(dict[int, threading.Thread])


def uid_range() -> range:
    text = os.environ.get("HARNESS_UIDS") or DEFAULT
    match = re.fullmatch(r"\s*([0-9]{1,10})\s*-\s*([0-9]{1,10})\s*", text)
    if not match or not 0 < int(match[1]) < int(match[2]) < 2**31:
        raise Refusal(
            f"HARNESS_UIDS={text!r} is not a range of two or more uids between 1 and 2147483647. "
            f"Write it like {DEFAULT}."
        )
    return range(int(match[1]), int(match[2]) + 1)


class Pool:
    """What a run leases from: single uids."""

    size = 1
    """How many ids one lease covers."""
    what, variable = "uids", "HARNESS_UIDS"

    def __init__(self) -> None:
        self.ids = uid_range()

    def is_usable(self, uid: int) -> bool:
        return not has_account(uid) and _is_mapped(range(uid, uid + 1))


class RangePool(Pool):
    """What a run in an image leases from: ranges of ids."""

    size = RANGE_SIZE
    what, variable = "ranges of ids", "HARNESS_IMAGE_UIDS"

    def __init__(self) -> None:
        self.ids = id_ranges.first_ids()
        self._taken = [uid_range(), *id_ranges.given_to_others()]

    def is_usable(self, uid: int) -> bool:
        ids = range(uid, uid + self.size)
        overlaps = (other.start < ids.stop and ids.start < other.stop for other in self._taken)
        return not any(overlaps) and _is_mapped(ids)


class Claims:
    """Keeps runs of other state folders off a uid too, for as long as this process lives.

    A claim is a bound abstract socket, which the kernel frees when its process dies.
    """

    def __init__(self) -> None:
        self._held: dict[int, Unshared] = {}

    def take(self, uid: int) -> bool:
        if uid not in self._held:
            if not (claim := _bind(f"uid/{uid}")):
                return False
            self._held[uid] = claim
            _claiming_thread.value[uid] = threading.current_thread()
        return True

    def give_up(self, uid: int) -> None:
        _claiming_thread.value.pop(uid, None)
        self._held.pop(uid).close()

    def close(self) -> None:
        for uid in list(self._held):
            self.give_up(uid)


def _bind(name: str) -> Unshared | None:
    def bound() -> int:
        with socket.socket(socket.AF_UNIX) as claim:
            claim.bind(f"\0privsep-harness/{name}")
            return claim.detach()

    try:
        return Unshared(bound)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return None


class Lease(NamedTuple):
    """The two uids of a run, and the claims that keep other state folders off them."""

    uids: Uids
    claims: Claims


@contextmanager
def lease_uids(
    record: Record, cancellation: Cancellation, pool: Pool | None = None
) -> Iterator[Lease]:
    """Lease two uids, waiting if live runs hold the rest. `teardown.release` ends the lease."""
    with closing(Claims()) as claims:
        uids = _wait_for_uids(record, claims, cancellation, pool or Pool())
        record.record_uids(uids)
        yield Lease(uids, claims)


@contextmanager
def claim_range() -> Iterator[int]:
    """The first id of a range for a build or a trial. These need no lease, and so no recovery.

    Their processes end with this one, and their files are where no other uid can reach them.
    """
    pool = RangePool()
    busy = _in_use(pool)
    with closing(Claims()) as claims:
        for first in _candidates(pool.ids):
            if first not in busy and pool.is_usable(first) and claims.take(first):
                yield first
                return
    raise _none_free(pool)


def _wait_for_uids(record: Record, claims: Claims, cancellation: Cancellation, pool: Pool) -> Uids:
    waiting = f"waiting/{pool.ids.start}"
    with ExitStack() as stack:
        if probe := _bind(waiting):
            probe.close()
        else:
            # Another run is already waiting. It retries during this pause, and so is served first.
            cancellation.wait(2 * _RETRY_S)
        while not (uids := try_lease(record.state, record.run_id, claims, pool)):
            if waiting_marker := _bind(waiting):
                stack.enter_context(waiting_marker)
            with signals.allowed():
                cancellation.wait(_RETRY_S * random.uniform(0.5, 1))
            cancellation.raise_if_set()
        return uids


def try_lease(state: State, run_id: str, claims: Claims, pool: Pool | None = None) -> Uids | None:
    """Two uids, or None if live runs must end first. Refuses if waiting would not help."""
    pool = pool or Pool()
    busy = _in_use(pool)
    leased: list[int] = []
    soon_free = 0
    for uid in _candidates(pool.ids):
        if uid not in _claiming_thread.value and not pool.is_usable(uid):
            continue
        if not claims.take(uid):
            # A thread that waited for a run of its own to end would wait for ever.
            soon_free += _claiming_thread.value.get(uid) is not threading.current_thread()
        elif uid not in busy and _link(state, uid, run_id):
            leased.append(uid)
            if len(leased) == 2:
                _last_leased[:] = leased
                return Uids(*leased)
        else:
            claims.give_up(uid)
            soon_free += _is_being_released(state, uid, pool)
    # One uid is given back, or two runs that each held one would wait for each other.
    release(state, run_id)
    claims.close()
    if len(leased) + soon_free >= 2:
        return None
    raise _none_free(pool)


def _none_free(pool: Pool) -> Refusal:
    return Refusal(
        f"no two {pool.what} are free in {pool.ids[0]}-{pool.ids[-1] + pool.size - 1}: the others "
        "are leased, have an account or a process, or do not exist in this user namespace. Finish "
        f"an open run, try `harness recover`, or set a wider {pool.variable}."
    )


def _in_use(pool: Pool) -> set[int]:
    """The first id of each lease that would cover the uid of a running process."""
    return {uid - uid % pool.size for uid in census.uids_in_use()}


def _link(state: State, uid: int, run_id: str) -> bool:
    try:
        os.symlink(run_id, state.leases / str(uid))
    except FileExistsError:
        return False
    return True


def _is_being_released(state: State, uid: int, pool: Pool) -> bool:
    """Whether the run that leases an unclaimed uid is live, as it is while it writes a receipt."""
    try:
        holder = os.readlink(state.leases / str(uid))
    except FileNotFoundError:
        return uid not in _in_use(pool)
    if dead := Record.take(state, holder):
        dead.close()
        return False
    return state.live(holder).exists() or not os.path.lexists(state.leases / str(uid))


def _candidates(uids: range) -> Iterator[int]:
    # The last run's pair comes first, since the launcher still has an idmap for it.
    recent = [uid for uid in _last_leased.copy() if uid in uids]
    yield from recent
    # The start is random, since containers on one host share uids and see no leases but their own.
    start = int.from_bytes(os.urandom(4)) % len(uids)
    for step in range(min(len(uids), 100_000)):
        if (uid := uids[(start + step) % len(uids)]) not in recent:
            yield uid


def has_account(uid: int) -> bool:
    for lookup in (pwd.getpwuid, grp.getgrgid):
        with suppress(KeyError):
            lookup(uid)
            return True
    return uid in (65534, 65535)


def _is_mapped(ids: range) -> bool:
    """Whether they all exist, as uids and as gids, in the harness's own user namespace."""
    for kind in ("uid", "gid"):
        with suppress(FileNotFoundError), open(f"/proc/self/{kind}_map") as file:
            spans = [[int(word) for word in line.split()] for line in file]
            if not any(low <= ids.start and ids.stop <= low + count for low, _, count in spans):
                return False
    return True


def held_by(state: State, run_id: str) -> list[int]:
    held = []
    for name in os.listdir(state.leases):
        with suppress(OSError):
            if os.readlink(state.leases / name) == run_id:
                held.append(int(name))
    return held


def covered_by(record: Record) -> set[int]:
    """Every id that the run's leases cover."""
    size = RANGE_SIZE if record.header.image else 1
    firsts = held_by(record.state, record.run_id)
    return {first + step for first in firsts for step in range(size)}


def release(state: State, run_id: str) -> None:
    for uid in held_by(state, run_id):
        os.unlink(state.leases / str(uid))

"""Releasing what a run's record lists. A run that ends and `harness recover` both come here.

The order is: end processes, prove it, restore ownership, remove the root. A step that fails keeps
whatever depends on it, and can be tried again.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from harness.errors import HarnessError, describe
from harness.sandbox import cgroups
from harness.state import census, leases, processes
from harness.state.record import Record
from harness.trees.remove import remove_tree
from harness.workspace.restored import Restored
from harness.workspace.vetting import LockedWorkspace

if TYPE_CHECKING:
    from harness.workspace.ledger import Ledger

GRACE_S = 3


class Teardown:
    """What a teardown did, and what it could not do."""

    def __init__(self) -> None:
        self.reaped: list[tuple[census.ProcessInfo, processes.Outcome]] = []
        self.ownership = Restored()
        self.not_observed: list[str] = []
        self.errors: list[str] = []
        self.retained_root: str | None = None

    @property
    def complete(self) -> bool:
        return not self.errors


@contextmanager
def torn_down(
    record: Record, claims: leases.Claims, locked: LockedWorkspace | None, done: Teardown
) -> Iterator[None]:
    """However the block ends, tear the run down, and say in `done` how that went."""
    try:
        yield
    finally:
        if locked:
            locked.release_space()
        tear_down(record, claims, locked.fd if locked else None, done)


def tear_down(
    record: Record,
    claims: leases.Claims,
    workspace: int | None,
    done: Teardown,
    save_work: Callable[[], None] = lambda: None,
) -> None:
    """`workspace` is the open folder of an in-place run. Recovery finds it from the ledger.

    `save_work` is called once no process can write to the worker's tree, and before that changes.
    """
    record.drop_ballast()
    if not _attempt(done, "ending its processes", lambda: _end_processes(record, claims, done)):
        with suppress(HarnessError, OSError):
            if held := _ledger_of(record):
                done.ownership = Restored(held.handed, 0, held.handed, [held.header.workspace])
        done.retained_root = str(record.root)
    else:
        save_work()
        _attempt(done, "restoring the workspace", lambda: _restore(record, workspace, done))
        if not _attempt(done, "removing its root", lambda: _remove(record, done)):
            done.retained_root = str(record.root)
    if done.retained_root:
        done.errors.append(f"{done.retained_root} is retained. `harness recover` tries again.")


def _attempt(done: Teardown, step: str, action: Callable[[], None]) -> bool:
    before = len(done.errors)
    try:
        action()
    except (HarnessError, OSError) as error:
        done.errors.append(f"{step} failed: {describe(error).rstrip('.')}.")
    return len(done.errors) == before


def _end_processes(record: Record, claims: leases.Claims, done: Teardown) -> None:
    inits = [init for init in record.unproven_inits() if init.boot == processes.this_boot()]
    if inits:
        cgroups.thaw(record.cgroups)
        uids = leases.held_by(record.state, record.run_id)
        # Without the claim, a run of another state folder has the uid, and its processes.
        ours = all(claims.take(uid) for uid in uids)
        found = census.of_uids(leases.covered_by(record)) if ours else []
        outcomes = processes.stop(inits, GRACE_S)
        proven = record.header.level == "full" and set(outcomes) == {"stopped"}
        # A sweep is of one uid, so it proves nothing about the ranges of a run in an image.
        if not proven and "survived" not in outcomes and not record.header.image:
            proven = ours and all([processes.sweep(uid) for uid in uids])  # noqa: C419
        if not proven:
            alive = {process.pid for process in census.of_uids(leases.covered_by(record))}
            done.reaped = [(p, "survived" if p.pid in alive else "unconfirmed") for p in found]
            left = ", ".join(f"{i.pid} {o}" for i, o in zip(inits, outcomes, strict=True))
            raise HarnessError(
                f"processes of uids {uids} may be left (inits: {left}). End them, or wait for "
                "the kernel to let them go"
            )
        done.reaped = [(process, "stopped") for process in found]
    for init in record.unproven_inits():
        record.record_ended(init.pid)


def _ledger_of(record: Record) -> "Ledger | None":
    """Only a run in place has one, so no other run loads the code that reads it."""
    try:
        os.lstat(record.ledger)
    except FileNotFoundError:
        return None
    from harness.workspace import ledger

    return ledger.load(record.ledger)


def _restore(record: Record, workspace: int | None, done: Teardown) -> None:
    if counts := record.restored:
        done.ownership = Restored(**counts)
    elif held := _ledger_of(record):
        from harness.workspace.restore import restore

        done.ownership = restore(held, workspace, record.state.sealed(record.run_id) / "git-undone")
        done.errors += done.ownership.errors
        if done.ownership.unrestored:
            done.errors.append("Mend that, and run `harness recover`. Its uids stay leased.")
            return
        record.record_restored(vars(done.ownership))
    record.ledger.unlink(missing_ok=True)


def _remove(record: Record, done: Teardown) -> None:
    for folder in record.cgroups:
        cgroups.remove(folder)
    if not os.path.lexists(record.root):
        return
    # In /var/tmp anyone can take a name that has been freed.
    if os.lstat(record.root).st_uid != 0:
        return
    users, unreadable = census.working_in(record.root)
    if unreadable:
        done.not_observed.append(f"the working folders of {unreadable} other processes")
    own_uids = leases.covered_by(record) if users else set()
    # The run's own come first, so that they are ended even if a bystander then retains the root.
    for process in sorted(users, key=lambda user: user.uid not in own_uids):
        outcome: processes.Outcome = "survived"
        if process.uid in own_uids:
            outcome = _stop(process)
            done.reaped.append((process, outcome))
        if outcome != "stopped":
            done.errors.append(
                f"process {process.pid} ({process.name}, uid {process.uid}) still works in the "
                "run's root. End it, or have it change folder."
            )
            return
    remove_tree(record.root)


def _stop(process: census.ProcessInfo) -> processes.Outcome:
    try:
        identity = processes.identify(process.pid)
    except (ProcessLookupError, FileNotFoundError):
        return "stopped"
    # The uid is read again now that the identity is pinned: the PID may have changed hands.
    if [found.uid for found in census.describe([process.pid])] != [process.uid]:
        return "stopped"
    return processes.stop([identity], GRACE_S)[0]


def release_uids(record: Record) -> None:
    """Call this only after a complete teardown, so that a uid which owns files stays leased."""
    leases.release(record.state, record.run_id)


def release(record: Record) -> None:
    """Release the uids and remove the record. This comes last, after the receipt."""
    release_uids(record)
    record.discard()

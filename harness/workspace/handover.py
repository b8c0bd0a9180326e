"""Handing a workspace to the worker: record a batch of entries, sync, and only then change them."""

import errno
import os
import resource
import stat
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness_helpers.privileged import mountinfo, syscalls

from harness.descriptors import MAX_BATCH
from harness.errors import Refusal, describe
from harness.forks import PerProcess
from harness.state import log, processes
from harness.trees import ownership
from harness.trees.ownership import Owner
from harness.trees.walk import FOLDER_FLAGS, open_parent, walk
from harness.workspace import acl, gitguard, hardlinks, pins, worktrees
from harness.workspace.ledger import SET_ID, Header, Special, content_digest

_DEVICES = (stat.S_IFCHR, stat.S_IFBLK)
# A batch holds up to half of the process's descriptors, so only one run hands over at a time.
_one_at_a_time = PerProcess(threading.Lock)


def hand_over(
    top: int, workspace: str, leased: Sequence[int], ledger: Path, covered: Sequence[str] = ()
) -> int:
    """Give the folder `top` to the first leased uid, but for the folders at the paths `covered`.

    Returns the filesystem's time from which any change is the worker's, or 0 if there is none that
    holds for the whole tree.
    """
    mounts = pins.nested_mounts(workspace)
    left_alone = {
        path for path, mount in mounts.items() if mount.read_only or not os.path.isdir(mount.path)
    }
    persistent = [p for p in mounts if p not in left_alone and mounts[p].kind != "tmpfs"]
    header = _header(top, workspace, leased, persistent)
    worker = Owner(leased[0], leased[0])
    try:
        log.append(ledger, {"schema": log.SCHEMA, **header._asdict()})
        log.append(ledger, {"git": gitguard.remember(top)}, durable=True)
        log.sync_folder(ledger.parent)
        with _one_at_a_time.value, _Batch(ledger, header.owner, worker) as batch:
            holders = [mountinfo.holding(workspace), *mounts.values()]
            on_overlay = any(mount and mount.kind == "overlay" for mount in holders)
            kept = {*left_alone, *covered, *worktrees.entries_of_others(Path(workspace))}
            _hand_tree(top, batch, kept, header.spare_name, on_overlay)
        if os.fstat(top).st_uid != worker.uid:
            raise OSError(errno.EPERM, "its filesystem does not let root change owners")
        worker_from = _time_after_changes(top, worker)
        log.append(ledger, {"worker_from": worker_from}, durable=True)
    except OSError as error:
        raise Refusal(
            f"{workspace} cannot be handed to the worker: {describe(error)}. Mend that, or run "
            "without --workspace."
        ) from None
    return 0 if mounts else worker_from


def _header(top: int, workspace: str, leased: Sequence[int], mounts: list[str]) -> Header:
    status = os.fstat(top)
    handle = None
    with suppress(OSError):
        handle = syscalls.name_to_handle(top).hex()
    return Header(
        workspace=workspace,
        boot=processes.this_boot(),
        device=status.st_dev,
        inode=status.st_ino,
        born_ns=syscalls.birth_time_ns(top),
        handle=handle,
        uid=status.st_uid,
        gid=status.st_gid,
        leased=list(leased),
        spare_name=f".harness-{os.urandom(8).hex()}-",
        mounts={path: os.lstat(path, dir_fd=top).st_dev for path in mounts},
    )


def _hand_tree(
    top: int, batch: "_Batch", left_alone: set[str], spare_name: str, on_overlay: bool
) -> None:
    linked: dict[tuple[int, int], list[str]] = {}
    seen_folders = set()
    for visit in walk(top):
        status = os.fstat(visit.fd)
        # A folder that is bound at two places would count each of its links twice.
        if (status.st_dev, status.st_ino) in seen_folders:
            visit.folders.clear()
            continue
        seen_folders.add((status.st_dev, status.st_ino))
        batch.add(os.open(".", FOLDER_FLAGS, dir_fd=visit.fd), status)
        if left_alone:
            prefix = visit.prefix
            for names in (visit.files, visit.others, visit.folders):
                names[:] = [name for name in names if prefix + name not in left_alone]
        for names, regular in ((visit.files, True), (visit.others, False)):
            for name in names:
                fd = pins.pin(name, visit.fd, regular)
                if fd is None:
                    continue
                status = os.fstat(fd)
                if stat.S_IFMT(status.st_mode) in _DEVICES:
                    os.close(fd)
                elif status.st_nlink > 1:
                    os.close(fd)
                    linked.setdefault((status.st_dev, status.st_ino), []).append(
                        visit.prefix + name
                    )
                else:
                    batch.add(fd, status)
    groups = list(linked.values())
    # On an overlay a chown copies one name up, and so splits it from the others.
    hardlinks.detach(top, groups, spare_name, every=on_overlay)
    for paths in groups:
        _hand_linked(top, paths, batch)


def _hand_linked(top: int, paths: list[str], batch: "_Batch") -> None:
    folder, name = open_parent(top, paths[0])
    try:
        fd = pins.pin(name, folder, stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode))
    finally:
        os.close(folder)
    if fd is not None:
        status = os.fstat(fd)
        if status.st_nlink > len(paths):
            os.close(fd)
            raise OSError(errno.EMLINK, "gained a hard link while it was handed over", paths[0])
        batch.add(fd, status)


def _time_after_changes(top: int, worker: Owner) -> int:
    """A time on the filesystem's own clock that is later than every change made so far."""
    ownership.give(top, worker)
    last = os.fstat(top).st_ctime_ns
    deadline = time.monotonic() + 3
    while time.monotonic() < deadline:
        ownership.give(top, worker)
        if (now := os.fstat(top).st_ctime_ns) > last:
            return now
        time.sleep(0.001)
    raise OSError(errno.ETIME, "its filesystem keeps no change times")


class _Batch:
    """Open entries that wait to be written to the ledger, and only then to change owner."""

    def __init__(self, ledger: Path, owner: Owner, worker: Owner) -> None:
        self._ledger = ledger
        self._owner = owner
        self._worker = worker
        self._size = min(MAX_BATCH, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self._fds: list[int] = []
        self._plain: dict[int, list[int]] = {}
        self._special: list[Special] = []

    def add(self, fd: int, status: os.stat_result) -> None:
        """Add an entry to the batch, which then owns its descriptor."""
        self._fds.append(fd)
        mode = status.st_mode
        link = stat.S_ISLNK(mode)
        attributes = {} if link else acl.guarded_attributes(pins.target(fd, status))
        odd_mode = mode & (SET_ID | 0o002) or (stat.S_ISDIR(mode) and mode & 0o700 != 0o700)
        if attributes or (odd_mode and not link) or (status.st_uid, status.st_gid) != self._owner:
            privileged = stat.S_ISREG(mode) and (mode & SET_ID or acl.CAPABILITY in attributes)
            self._special.append(
                Special(
                    *(status.st_dev, status.st_ino, status.st_uid, status.st_gid, mode),
                    {name: value.hex() for name, value in attributes.items()},
                    content_digest(fd) if privileged else None,
                )
            )
        else:
            self._plain.setdefault(status.st_dev, []).append(status.st_ino)
        if len(self._fds) >= self._size:
            self._commit()

    def _commit(self) -> None:
        log.append(self._ledger, {"plain": self._plain, "special": self._special}, durable=True)
        self._plain, self._special = {}, []
        for fd in self._fds:
            try:
                ownership.give(fd, self._worker)
            except PermissionError:
                # Only an immutable file refuses root, and it stays as it is.
                continue
        self._close()

    def _close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())

    def __enter__(self) -> "_Batch":
        return self

    def __exit__(self, kind: object, *rest: object) -> None:
        try:
            if kind is None:
                self._commit()
        finally:
            self._close()

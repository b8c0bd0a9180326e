"""Handing a workspace back, from its ledger alone. Safe to repeat, from any point."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness_helpers.privileged import syscalls

from harness.errors import describe
from harness.state import processes
from harness.trees import ownership
from harness.trees.ownership import Owner
from harness.trees.walk import FOLDER_FLAGS, Visit, walk
from harness.workspace import acl, gitguard, pins
from harness.workspace.ledger import SET_ID, Header, Ledger, Special, has_content
from harness.workspace.restored import Restored


def restore(ledger: Ledger, held: int | None, undone: Path) -> Restored:
    """Give the workspace back. Call it only once the leased uids are proven to have no process.

    `held` is the open workspace. Changes to git's settings that are undone are kept in `undone`.
    """
    result = Restored(handed=ledger.handed)
    try:
        with _open_workspace(ledger.header, held) as top:
            if top is not None:
                _Restorer(ledger, top, result).run(undone)
    except OSError as error:
        result.fail(ledger.header.workspace, describe(error))
        result.left = result.handed
    return result


@contextmanager
def _open_workspace(header: Header, held: int | None) -> Iterator[int | None]:
    """The folder, wherever it is now, or None if it is known to have been deleted."""
    top = os.dup(held) if held is not None else _by_path(header)
    if top is None:
        top = _by_handle(header)
    try:
        yield top
    finally:
        if top is not None:
            os.close(top)


def _by_path(header: Header) -> int | None:
    try:
        top = os.open(header.workspace, FOLDER_FLAGS)
    except OSError:
        return None
    status = os.fstat(top)
    same = (status.st_ino, syscalls.birth_time_ns(top)) == (header.inode, header.born_ns)
    if same or status.st_uid in header.leased:
        return top
    os.close(top)
    return None


def _by_handle(header: Header) -> int | None:
    above = os.path.dirname(header.workspace)
    while not os.path.isdir(above):
        above = os.path.dirname(above)
    filesystem = os.open(above, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if header.handle and os.fstat(filesystem).st_dev == header.device:
            return syscalls.open_by_handle(filesystem, bytes.fromhex(header.handle), FOLDER_FLAGS)
    except OSError as error:
        if error.errno == errno.ESTALE:
            return None
    finally:
        os.close(filesystem)
    raise OSError(
        errno.ENOENT,
        "it is no longer there. Put it back, or if it is gone for good, use "
        "`harness recover --forget`",
    )


class _Restorer:
    """One walk over a workspace, which gives each entry its owner, mode and attributes back."""

    def __init__(self, ledger: Ledger, top: int, result: Restored) -> None:
        self._ledger = ledger
        self._top = top
        self._result = result
        self._leased = set(ledger.header.leased)
        self._owner = ledger.header.owner
        self._recorded_device = self._devices()
        defaults = [e.attributes.get(acl.DEFAULT) for e in ledger.special.values()]
        self._inheritable = {bytes.fromhex(value) for value in defaults if value}
        self._inherited_rules = {r for value in self._inheritable for r in acl.named_rules(value)}
        self._filesystems: dict[int, int] = {}

    def _devices(self) -> dict[int, int]:
        """The ledger's number for each of today's devices. The two can differ after a reboot."""
        header = self._ledger.header
        devices = {}
        if header.boot != processes.this_boot():
            for path, device in header.mounts.items():
                with suppress(OSError):
                    devices[os.lstat(path, dir_fd=self._top).st_dev] = device
        return devices | {os.fstat(self._top).st_dev: header.device}

    def run(self, undone: Path) -> None:
        ledger, header = self._ledger, self._ledger.header
        guard = None
        if ledger.git and ledger.worker_from:
            guard = gitguard.Guard(ledger.git, self._owner, undone)
        try:
            for visit in walk(self._top):
                if guard:
                    try:
                        guard.visit(visit)
                    except OSError as error:
                        self._result.fail(visit.prefix or ".", describe(error))
                self._visit(visit)
            for fd in self._filesystems.values():
                syscalls.syncfs(fd)
        finally:
            for fd in self._filesystems.values():
                os.close(fd)
        if guard:
            self._result.git_put_back = guard.put_back
            for path, cause in guard.failures:
                self._result.fail(path, cause)
        seen = {self._recorded_device.get(device, device) for device in self._filesystems}
        still_mounted = pins.nested_mounts(os.readlink(ownership.pinned(self._top)))
        for path, device in header.mounts.items():
            if device not in seen or len(still_mounted) < len(header.mounts):
                self._result.fail(path, "it is no longer mounted. Mount it again")

    def _visit(self, visit: Visit) -> None:
        device = os.fstat(visit.fd).st_dev
        if device not in self._filesystems:
            self._filesystems[device] = os.dup(visit.fd)
        self._try_entry(visit, ".", True)
        for names, regular in ((visit.files, True), (visit.others, False)):
            for name in names:
                self._try_entry(visit, name, regular)

    def _try_entry(self, visit: Visit, name: str, regular: bool) -> None:
        try:
            if not self._ledger.worker_from and name.startswith(self._ledger.header.spare_name):
                os.unlink(name, dir_fd=visit.fd)
            elif (fd := pins.pin(name, visit.fd, regular)) is not None:
                try:
                    self._restore_entry(fd, visit.fd)
                finally:
                    os.close(fd)
        except OSError as error:
            self._result.fail(os.path.normpath(visit.prefix + name), error.strerror or str(error))

    def _restore_entry(self, fd: int, folder: int) -> None:
        status = os.fstat(fd)
        device = self._recorded_device.get(status.st_dev, status.st_dev)
        was = self._ledger.special.get((device, status.st_ino))
        # A special entry is looked at even with its owner back: a restore may have died halfway.
        if was and self._is_original(fd, status, was):
            self._restore_recorded(fd, status, was)
        elif status.st_uid in self._leased or status.st_gid in self._leased:
            self._result.created += status.st_ino not in self._ledger.plain.get(device, ())
            self._give_to_owner(fd, status, folder)

    def _is_original(self, fd: int, status: os.stat_result, was: Special) -> bool:
        """Whether this is the recorded entry, and not a new one that got its inode number."""
        if stat.S_IFMT(status.st_mode) != stat.S_IFMT(was.mode):
            return False
        born, worker_from = syscalls.birth_time_ns(fd), self._ledger.worker_from
        return born is None or worker_from is None or born < worker_from

    def _give_to_owner(self, fd: int, status: os.stat_result, folder: int) -> None:
        """Give an entry to the workspace's owner, without any access that the worker granted."""
        ordinary_file = status.st_mode & (0o170000 | SET_ID | 0o002) == stat.S_IFREG
        if ordinary_file and status.st_uid in self._leased and not acl.guarded_attributes(fd):
            ownership.give(fd, self._owner)
            return
        mode = now = stat.S_IMODE(status.st_mode)
        if not stat.S_ISLNK(status.st_mode):
            file = pins.target(fd, status)
            for name, value in acl.guarded_attributes(file).items():
                if name == acl.ACCESS and (kept := acl.restricted_to(value, self._inherited_rules)):
                    os.setxattr(file, name, kept)
                elif name != acl.DEFAULT or value not in self._inheritable:
                    mode = acl.mode_without(value, mode) if name == acl.ACCESS else mode
                    os.removexattr(file, name)
            mode &= ~(SET_ID | 0o002)
            if stat.S_ISDIR(status.st_mode):
                mode |= 0o700
                if now & stat.S_ISGID:
                    mode |= os.stat("..", dir_fd=folder).st_mode & stat.S_ISGID
            if mode != now:
                os.chmod(file, mode)
        # The chown comes last, since the owner is how a repeated restore knows what is left to do.
        uid = self._owner.uid if status.st_uid in self._leased else status.st_uid
        ownership.give(fd, Owner(uid, self._owner.gid))

    def _restore_recorded(self, fd: int, status: os.stat_result, was: Special) -> None:
        """Give an entry the owner, privileges and attributes that the ledger has for it."""
        owner = Owner(was.uid, was.gid)
        handed = (status.st_uid, status.st_gid) != owner
        if stat.S_ISLNK(status.st_mode):
            if handed:
                ownership.give(fd, owner)
            return
        file = pins.target(fd, status)
        wanted = {name: bytes.fromhex(value) for name, value in was.attributes.items()}
        found = acl.guarded_attributes(file)
        mode = stat.S_IMODE(status.st_mode) & ~SET_ID & (was.mode | ~0o002)
        if acl.ACCESS in found and acl.ACCESS not in wanted:
            mode = acl.mode_without(found[acl.ACCESS], mode)
        if handed:
            # Before the chown, or the worker's set-id bit would for a moment be the owner's.
            os.chmod(file, mode)
            ownership.give(fd, owner)
            found = acl.guarded_attributes(file)
        if stat.S_ISDIR(was.mode):
            mode |= was.mode & (SET_ID | 0o700 | (stat.S_ISVTX if mode & 0o002 else 0))
        # Privilege does not return to a file that more people can now run, or write to.
        elif not mode & ~was.mode and (was.digest is None or has_content(fd, was.digest)):
            mode |= was.mode & SET_ID
        else:
            wanted.pop(acl.CAPABILITY, None)
        for name in found.keys() - wanted.keys():
            os.removexattr(file, name)
        for name, value in wanted.items():
            if found.get(name) != value:
                os.setxattr(file, name, value)
        if stat.S_IMODE(os.fstat(fd).st_mode) != mode:
            os.chmod(file, mode)

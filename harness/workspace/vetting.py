"""Which folders may be handed over, and keeping each to one run at a time."""

import fcntl
import os
import pwd
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from harness_helpers.privileged import mountinfo

import harness
from harness.errors import Refusal
from harness.forks import Unshared
from harness.sandbox.launcher import LIB
from harness.sandbox.view import python_folders
from harness.state import leases, record
from harness.state.folder import State
from harness.trees.paths import ancestors, is_within
from harness.trees.tree import Tree
from harness.trees.walk import FOLDER_FLAGS
from harness.workspace import pins

_SYSTEM_TREES = "/bin /boot /dev /etc /lib /lib32 /lib64 /libx32 /proc /sbin /sys /var/lib/dpkg "
_SYSTEM_TREES += "/var/spool /usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/libexec /usr/include "
_SYSTEM_TREES += "/usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/etc /run/harness"
_SYSTEM_FOLDERS = "/ /home /media /mnt /opt /root /run /srv /tmp /usr /usr/local /usr/local/share "
_SYSTEM_FOLDERS += "/usr/share /usr/src /var /var/cache /var/lib /var/log /var/mail /var/tmp"
_KERNEL_FILESYSTEMS = ("proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2", "debugfs")
_EPHEMERAL_FILESYSTEMS = ("overlay", "fuse.fuse-overlayfs", "aufs", "tmpfs", "ramfs")
# This matches a Kubernetes emptyDir, and an anonymous volume of Docker or Podman.
_EPHEMERAL_VOLUME = re.compile(r"kubernetes\.io~empty-dir|/volumes/[0-9a-f]{64}/_data$")
_RESERVED_FILES = 32
_RESERVED_BYTES = 1 << 20


def own_folders() -> dict[str, str]:
    """The harness's own folders, which a worker must never own because root runs their code."""
    found = dict.fromkeys(python_folders(), "the harness's interpreter")
    found[sys.executable] = "the harness's interpreter"
    found |= {path or ".": "the harness's import path" for path in sys.path}
    found |= dict.fromkeys([harness.__path__[0], f"{LIB}/harness_helpers"], "the harness's code")
    return {os.path.realpath(path): what for path, what in found.items()}


def vet(workspace: str, apart: Mapping[str, str], outside: Mapping[str, str], handed: bool) -> None:
    """Refuse a folder that holds one of `apart` or `outside`, or lies in one of `outside`."""
    if not os.path.isdir(workspace):
        raise Refusal(f"--workspace {workspace}: is not a folder. Name one that exists.")
    system = [*_SYSTEM_FOLDERS.split(), *_SYSTEM_TREES.split(), *_homes()]
    system_ids = _identities(system)
    if _identity(workspace) in system_ids or any(
        is_within(workspace, os.path.realpath(tree)) for tree in _SYSTEM_TREES.split()
    ):
        raise Refusal(
            f"--workspace {workspace}: is a system or home folder, or holds one. "
            "Name the project's own folder."
        )
    own = own_folders() if handed else {}
    for path, what in {**apart, **outside, **own}.items():
        # Inodes are compared as well as paths, since a bind mount gives a folder a second path.
        if is_within(path, workspace) or _identity(workspace) in _identities([path]):
            _refuse_holding(workspace, what, path)
    code = {path: what for path, what in own.items() if what.endswith("code")}
    interpreter = dict.fromkeys({sys.prefix} - {"/usr", "/usr/local"}, "the harness's interpreter")
    for path, what in {**outside, **code, **interpreter}.items():
        if is_within(workspace, os.path.realpath(path)):
            raise Refusal(f"--workspace {workspace}: lies in {what}, {path}. Move it out.")
    protected = system_ids | _identities([*apart, *outside, *own])
    for mount in pins.nested_mounts(workspace).values():
        if mount.kind in _KERNEL_FILESYSTEMS or _identity(mount.path) in protected:
            raise Refusal(
                f"--workspace {workspace}: {mount.path} is a mount of a system folder, or of one "
                "that the harness must keep. Unmount it."
            )


def vet_contents(workspace: str, tree: Tree, hidden: Mapping[str, str]) -> None:
    """Refuse a tree that holds a hidden folder under another path, as a container can show it."""
    wanted = {found: path for path in hidden if (found := _identity(path))}
    inodes = {inode for _, inode in wanted}
    for path, entry in tree.entries.items():
        if entry.inode in inodes and (found := _identity(f"{workspace}/{path}")) in wanted:
            _refuse_holding(workspace, hidden[wanted[found]], wanted[found])


def _refuse_holding(workspace: str, what: str, path: str) -> None:
    raise Refusal(
        f"--workspace {workspace}: holds {what}, {path}, which must stay out of the tested "
        "code's reach. Move one of them."
    )


def _homes() -> Iterator[str]:
    """The homes of people. A service's home, such as /app, is often the project itself."""
    for account in pwd.getpwall():
        if account.pw_uid == 0 or not account.pw_shell.endswith(("nologin", "false")):
            yield account.pw_dir
    if home := os.environ.get("HOME"):
        yield home
    with suppress(OSError):
        yield from [entry.path for entry in os.scandir("/home")]


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _identities(paths: Iterable[str]) -> set[tuple[int, int] | None]:
    """The device and inode of these paths, and of every folder above them."""
    reals = {os.path.realpath(path) for path in paths if path}
    return {_identity(place) for path in reals for place in (path, *ancestors(path))} - {None}


def outlasts(state: State, workspace: str) -> bool:
    """Whether the ledger would still be there after the container, or a reboot."""
    home = mountinfo.holding(str(state.root))
    if home is None:
        return True
    in_container = os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv")
    # Some storage drivers give a container an ordinary filesystem for its root.
    in_its_root = in_container and home.path == "/" and mountinfo.holding(workspace) != home
    ephemeral = home.kind in _EPHEMERAL_FILESYSTEMS or _EPHEMERAL_VOLUME.search(home.root)
    return not (ephemeral or in_its_root)


class LockedWorkspace:
    """The open, locked folder of an in-place run."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._reserve = ExitStack()

    def reserve_space(self) -> None:
        """Hold blocks and inodes, so that git's settings can be put back on a full disk."""
        with suppress(OSError):
            for _ in range(_RESERVED_FILES):
                fd = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=self.fd)
                self._reserve.callback(os.close, fd)
                os.posix_fallocate(fd, 0, _RESERVED_BYTES // _RESERVED_FILES)

    def release_space(self) -> None:
        self._reserve.close()


@contextmanager
def lock(workspace: str, state: State, run_id: str) -> Iterator[LockedWorkspace]:
    """Lock the folder, and share a lock on each one above it, so that nested runs meet too."""
    with ExitStack() as stack:
        for path in reversed([workspace, *ancestors(workspace)]):
            fd = stack.enter_context(Unshared.open(path, FOLDER_FLAGS))
            if not _lock(fd, exclusive=path == workspace):
                raise Refusal(_why_in_use(workspace, state, run_id) or _why_locked(path))
        if taken := _why_in_use(workspace, state, run_id, handed_only=True):
            raise Refusal(taken)
        if (uid := os.fstat(fd).st_uid) in leases.uid_range() and not leases.has_account(uid):
            raise Refusal(
                f"{workspace} belongs to uid {uid}, one of HARNESS_UIDS, so an earlier run has "
                "not handed it back. Run `harness recover` with that run's HARNESS_STATE."
            )
        locked = LockedWorkspace(fd)
        stack.callback(locked.release_space)
        yield locked


def _lock(fd: int, exclusive: bool) -> bool:
    try:
        fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        # This filesystem cannot lock folders. The records still keep one state's runs apart.
        return True
    return True


def _why_locked(path: str) -> str:
    return (
        f"{path} is locked by a run of another state folder, or by another program. "
        "Wait for it to end; `lslocks` names it."
    )


def _why_in_use(workspace: str, state: State, run_id: str, handed_only: bool = False) -> str | None:
    for other, header in record.headers(state).items():
        held = header.workspace or ""
        overlaps = bool(held) and (is_within(held, workspace) or is_within(workspace, held))
        if other == run_id or not overlaps:
            continue
        # Containers that share a state folder can have different folders at one path.
        if header.workspace_inode != (_identity(held) or (0, header.workspace_inode))[1]:
            continue
        if not handed_only or (state.live(other) / "ledger").exists():
            return (
                f"{workspace} is in use: run {other} (PID {header.holder['pid']}) holds {held}. "
                "Wait for it to end, or if it has died, run `harness recover`."
            )
    return None

"""Folders that are costly to make, kept for later runs. Only root can enter the cache.

    cache/KEY/           locked with flock: shared while in use, exclusive to build or remove it
    cache/KEY/content/   what was built; it never changes afterwards
    cache/KEY/complete   written last and removed first; its time is that of the last use
    live/RUN/cached      a link to content that stays until the run is finished or recovered

An entry with no `complete` was cut short, and whoever locks it next builds it again or removes it.
"""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness_helpers.privileged import syscalls

from harness.errors import DISK_FULL, Refusal
from harness.forks import Unshared
from harness.sandbox.disk import Room
from harness.state import processes
from harness.state.folder import State
from harness.trees.remove import empty
from harness.trees.usage import disk_usage
from harness.trees.walk import FOLDER_FLAGS

SCHEMA = 1
DEFAULT_LIMIT_MB = 20_480
_POLL_S = 0.05
_KEPT = "cached"


def make_key(kind: str, parts: Iterable[bytes]) -> str:
    """The name of an entry. `parts` must hold everything on which its content depends."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return f"{kind}-{digest.hexdigest()[:40]}"


def size_limit() -> int:
    """How many bytes the cache may hold, not counting what live runs are using."""
    text = os.environ.get("HARNESS_CACHE_MB") or str(DEFAULT_LIMIT_MB)
    if not (text.isascii() and text.isdigit() and len(text) < 13):
        raise Refusal(f"HARNESS_CACHE_MB: {text!r} is not a number. Give MiB, such as 20480.")
    return int(text) << 20


class Stored(NamedTuple):
    key: str
    used: float
    """When it was last used. It is 0 for an entry that is not complete."""
    size: int


class Cache:
    """The cache of one state folder. Any number of threads and processes may use it at once."""

    def __init__(self, state: State) -> None:
        self._root, self._live = state.cache, state.live()

    @contextmanager
    def entry(
        self,
        key: str,
        build: Callable[[Path], None],
        *,
        while_waiting: Callable[[], None] = lambda: None,
        durable: bool = True,
    ) -> Iterator[Path]:
        """The content of `key`, which stays until the block ends. `build` fills it if it is new.

        While another run builds it, this one waits, and `while_waiting` can raise to stop that.
        An entry that is not `durable` is not synced to disk, and so is built again after a reboot.
        If `build` finds the disk full, the unused entries are removed and it is called once more.
        """
        limit, folder = size_limit(), self._root / key
        was_built = was_emptied = False
        try:
            while True:
                # `exist_ok` would raise if another process removed the folder just afterwards.
                with suppress(FileExistsError):
                    folder.mkdir(0o700)
                with _locked(folder, fcntl.LOCK_SH) as fd:
                    if fd is not None and _read_marker(folder):
                        os.utime(folder / "complete")
                        if was_built:
                            self.trim(limit, share_disk=True)
                        yield folder / "content"
                        return
                with _locked(folder, fcntl.LOCK_EX) as fd:
                    if fd is not None and not _read_marker(folder):
                        self.trim(limit, share_disk=True)
                        try:
                            _build(folder, fd, build, durable)
                            was_built = True
                        except OSError as error:
                            if was_emptied or error.errno not in DISK_FULL or not self.prune(0):
                                raise
                            was_emptied = True
                if fd is None:
                    while_waiting()
                    time.sleep(_POLL_S)
        finally:
            if was_built:
                self.trim(limit)

    def keep_for(self, run_id: str, content: Path) -> None:
        """Call while `content` is in use. A lock ends with a run that dies, and this does not."""
        (self._live / run_id / _KEPT).symlink_to(content)

    def entries(self) -> list[Stored]:
        """All entries, the least recently used first."""
        found = []
        for folder in self._root.iterdir():
            with suppress(FileNotFoundError):
                marker = _read_marker(folder)
                used = (folder / "complete").stat().st_mtime if marker else 0
                found.append(Stored(folder.name, used, marker.get("size", 0)))
        return sorted(found, key=lambda stored: stored.used)

    def trim(self, limit: int, *, share_disk: bool = False) -> None:
        """Remove what was cut short, then the least recently used, until `limit` bytes are left.

        With `share_disk`, it goes on until the disk has as much free as the cache holds.
        """
        with suppress(OSError):  # The run that asked has what it needs, and `prune` says more.
            entries = self.entries()
            total = sum(stored.size for stored in entries)
            if share_disk and (disk := os.statvfs(self._root)).f_blocks:
                limit = min(limit, (total + Room.of(disk).least) // 2)
            for stored in entries:
                if (total > limit or not stored.used) and self.remove(stored.key):
                    total -= stored.size

    def prune(self, older_than_s: float, *, dry_run: bool = False) -> list[Stored]:
        """Remove the entries that were last used before that age, and are not in use now."""
        old = [stored for stored in self.entries() if stored.used <= time.time() - older_than_s]
        return [stored for stored in old if self.remove(stored.key, dry_run=dry_run)]

    def remove(self, key: str, *, dry_run: bool = False) -> bool:
        """Remove an entry, unless a run or its recovery needs it. Returns whether it was free."""
        with _locked(self._root / key, fcntl.LOCK_EX) as fd:
            if fd is None or self._is_kept(key):
                return False
            if not dry_run:
                _clear(fd)
                os.rmdir(self._root / key)
            return True

    def _is_kept(self, key: str) -> bool:
        for run in self._live.iterdir():
            with suppress(FileNotFoundError, NotADirectoryError):
                if (run / _KEPT).readlink().parent.name == key:
                    return True
        return False


@contextmanager
def _locked(folder: Path, mode: int) -> Iterator[int | None]:
    """A locked descriptor of `folder`, or None if it is locked by another, or has been removed."""
    with ExitStack() as stack:
        is_held = False
        with suppress(FileNotFoundError, BlockingIOError):
            fd = stack.enter_context(Unshared.open(folder, FOLDER_FLAGS))
            fcntl.flock(fd, mode | fcntl.LOCK_NB)
            is_held = os.path.samestat(os.fstat(fd), os.stat(folder))
        yield fd if is_held else None


def _read_marker(folder: Path) -> dict[str, Any]:
    """What `complete` says, or nothing if the entry cannot be used."""
    try:
        marker: dict[str, Any] = json.loads((folder / "complete").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    is_valid = marker["schema"] == SCHEMA and marker["boot"] in (None, processes.this_boot())
    return marker if is_valid else {}


def _build(folder: Path, fd: int, build: Callable[[Path], None], durable: bool) -> None:
    _clear(fd)
    try:
        content = folder / "content"
        content.mkdir(0o700)
        build(content)
        boot = None if durable else processes.this_boot()
        marker = {"schema": SCHEMA, "size": disk_usage([content]), "boot": boot}
        if durable:
            syscalls.syncfs(fd)
        (folder / "complete").write_text(json.dumps(marker))
    except BaseException:
        with suppress(OSError):
            _clear(fd)
            folder.rmdir()
        raise


def _clear(fd: int) -> None:
    # The marker goes first, and for good, so that no half-removed entry is ever used.
    with suppress(FileNotFoundError):
        os.unlink("complete", dir_fd=fd)
        os.fsync(fd)
    empty(fd)

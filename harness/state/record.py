"""A run's record: everything that it holds, written down before it exists.

    live/RUN/          locked with flock for as long as the run lives
    live/RUN/record    JSON lines; each has one key that says what it is
    live/RUN/ledger    the ownership ledger
    live/RUN/ballast   disk space to give back if the disk fills
    live/RUN/root/     private copies, homes and clones

Processes and cgroups do not outlast a reboot, so only the lines that must are synced.
"""

import fcntl
import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from harness.errors import Refusal, describe
from harness.forks import PerProcess, Unshared
from harness.state import log, processes
from harness.state.folder import State
from harness.trees.ownership import Owner, make_private
from harness.trees.paths import closed_to_others
from harness.trees.remove import remove_tree
from harness.trees.walk import FOLDER_FLAGS

_BALLAST = 4 << 20
_BALLAST_FILES = 64


def utc_now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class RunHeader(NamedTuple):
    """The first line of a record. It is enough for a receipt, however early the run dies."""

    task: str
    agent: str
    level: Literal["full", "reduced"]
    strict: bool
    workspace: str | None
    """The folder of an in-place run."""
    workspace_inode: int
    out: str | None
    owner: Owner
    """Who gets the output files."""
    started: str
    holder: Mapping[str, Any] = {}
    """The identity of the harness's process."""
    image: dict[str, str] | None = None
    """The source and the digest of the run's image. Each of its leases is then a range of ids."""

    @classmethod
    def parse(cls, line: dict[str, Any]) -> Self:
        known = {name: line[name] for name in cls._fields if name in line}
        return cls(**known)._replace(owner=Owner(*line["owner"]))


_locked_here = PerProcess(set[tuple[Path, str]])
"""The records that this process holds. With hundreds open, asking the kernel of each is slow."""


class Record:
    """A run's record, open and locked. A `record_` method adds a line; a property reads one."""

    def __init__(self, state: State, run_id: str, lock: Unshared) -> None:
        self.state = state
        self.run_id = run_id
        self.folder = state.live(run_id)
        self.ledger = self.folder / "ledger"
        self._file = self.folder / "record"
        self._usual_root = self.folder / "root"
        self.opened = time.monotonic()
        self._lock = lock
        self._writing = threading.Lock()
        self._lines: list[log.Line] = []
        _locked_here.value.add((state.root, run_id))

    @classmethod
    def begin(cls, state: State, header: RunHeader) -> Self:
        try:
            record = None
            # Recovery may take the folder for a dead run's in the moment before it is locked.
            while record is None:
                now = time.time_ns()
                stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now // 10**9))
                run_id = f"{stamp}-{now % 10**9 // 10**6:03}{os.urandom(4).hex()}"
                os.mkdir(state.live(run_id), 0o700)
                record = cls.take(state, run_id)
            try:
                holder = processes.identify(os.getpid())._asdict()
                record._add("run", header._replace(holder=holder)._asdict())
                record._take_ballast()
            except BaseException:
                record.discard()
                record.close()
                raise
        except OSError as error:
            raise Refusal(
                f"the run cannot be recorded in {state.root}: {describe(error)}. "
                "Free some space there, or set HARNESS_STATE."
            ) from None
        return record

    @classmethod
    def take(cls, state: State, run_id: str) -> Self | None:
        """The record, locked, or None if its run is live or finished."""
        if (state.root, run_id) in _locked_here.value:
            return None
        try:
            lock = Unshared.open(state.live(run_id), FOLDER_FLAGS)
        except (FileNotFoundError, NotADirectoryError):
            return None
        with suppress(BlockingIOError):
            fcntl.flock(lock.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if state.live(run_id).exists():
                return cls(state, run_id, lock)
        lock.close()
        return None

    def load(self) -> None:
        self._lines = list(log.read(self._file))

    def _add(self, key: str, value: object, *, durable: bool = False) -> None:
        """Raises `OSError` if it cannot be written, and then the thing must not be started."""
        line = {key: value} if self._lines else {"schema": log.SCHEMA, key: value}
        with self._writing:
            log.append(self._file, line, durable=durable)
            self._lines.append(line)
        if durable:
            log.sync_folder(self.folder)
            log.sync_folder(self.state.live())

    def _note(self, key: str, value: object, *, durable: bool = False) -> None:
        """Add a line about what has already happened. A full disk does not make this fail."""
        try:
            self._add(key, value, durable=durable)
        except OSError:
            self.drop_ballast()
            try:
                self._add(key, value, durable=durable)
            except OSError:
                self._lines.append({key: value})

    def _last(self, key: str) -> Any:
        return next((line[key] for line in reversed(self._lines) if key in line), None)

    @property
    def is_empty(self) -> bool:
        """Whether the run died before its first line, or while its record was being removed."""
        return self._last("run") is None

    @cached_property
    def header(self) -> RunHeader:
        return RunHeader.parse(self._last("run"))

    @property
    def uids(self) -> tuple[int, int] | None:
        return (uids[0], uids[1]) if (uids := self._last("uids")) else None

    def record_uids(self, uids: tuple[int, int]) -> None:
        self._add("uids", list(uids))

    @property
    def out(self) -> Path:
        return Path(self._last("out") or self.header.out or self.state.runs(self.run_id))

    def record_new_out(self, out: Path) -> None:
        self._note("out", str(out))

    def record_handing_over(self, workspace: Path) -> None:
        """This makes the record and the leases outlast a reboot, as the chown will."""
        self._add("handing_over", str(workspace), durable=True)
        log.sync_folder(self.state.leases)

    @property
    def trees(self) -> tuple[Path, Path] | None:
        """The starting tree's archive and the worker's folder, once the work has begun."""
        return (Path(paths[0]), Path(paths[1])) if (paths := self._last("trees")) else None

    def record_trees(self, archive: Path, folder: Path) -> None:
        self._note("trees", [str(archive), str(folder)])

    @property
    def restored(self) -> dict[str, Any] | None:
        """The counts of a restore that was completed."""
        return self._last("restored")  # type: ignore[no-any-return]

    def record_restored(self, counts: dict[str, Any]) -> None:
        self._note("restored", counts, durable=True)

    @property
    def draft(self) -> dict[str, Any] | None:
        """The latest receipt that was drafted for recovery."""
        return self._last("draft")  # type: ignore[no-any-return]

    def record_draft(self, receipt: dict[str, Any], *, durable: bool) -> None:
        self._note("draft", receipt, durable=durable)

    @property
    def journal_resumed(self) -> bool:
        return bool(self._last("resumed"))

    def record_journal_resumed(self) -> None:
        self._note("resumed", True)

    @property
    def receipt_written(self) -> bool:
        return bool(self._last("receipted"))

    def record_receipt_written(self) -> None:
        self._note("receipted", True)

    @property
    def cgroups(self) -> list[str]:
        return [folder for line in self._lines for folder in line.get("cgroups", ())]

    @property
    def root(self) -> Path:
        return Path(elsewhere) if (elsewhere := self._last("root")) else self._usual_root

    def make_root(self, *, reached_by_path: bool) -> Path:
        """Make the run's root folder. With `reached_by_path`, the leased uids can get to it."""
        if reached_by_path:
            if closed_to_others(str(self.folder)):
                elsewhere = os.path.realpath("/var/tmp")
                self._add("root", f"{elsewhere}/harness-{os.urandom(12).hex()}", durable=True)
            os.chmod(self.folder, 0o711)
        return make_private(self.root, Owner(0, 0), 0o711 if reached_by_path else 0o700)

    def record_cgroups(self, folders: list[str]) -> None:
        self._add("cgroups", folders)

    def record_started(self, pid: int, pidfd: int) -> None:
        self._add("init", processes.identify(pid, pidfd)._asdict())

    def record_ended(self, pid: int) -> None:
        self._note("ended", pid)

    def unproven_inits(self) -> list[processes.Identity]:
        found = {}
        for line in self._lines:
            if "init" in line:
                found[line["init"]["pid"]] = line["init"]
            found.pop(line.get("ended"), None)
        return [processes.Identity(**init) for init in found.values()]

    def _take_ballast(self) -> None:
        with open(self.folder / "ballast", "xb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, _BALLAST)
        # Where inodes are many, the disk watchdog stops a worker well before the last one.
        status = os.statvfs(self.folder)
        for number in range(_BALLAST_FILES if status.f_files and status.f_ffree < 200_000 else 0):
            (self.folder / f"ballast-{number}").touch()

    def halve_ballast(self) -> None:
        """Half makes room for grading. The rest is kept for teardown and the receipt."""
        with suppress(OSError):
            os.truncate(self.folder / "ballast", _BALLAST // 2)
            for number in range(_BALLAST_FILES // 2):
                os.unlink(self.folder / f"ballast-{number}")

    def drop_ballast(self) -> None:
        for name in os.listdir(self.folder):
            if name.startswith("ballast"):
                os.unlink(self.folder / name)

    def discard(self) -> None:
        remove_tree(self.folder)

    def close(self) -> None:
        _locked_here.value.discard((self.state.root, self.run_id))
        self._lock.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def headers(state: State) -> dict[str, RunHeader]:
    """The first line of every run that has not finished its teardown, live or dead."""
    found = {}
    for run_id in sorted(os.listdir(state.live())):
        with suppress(NotADirectoryError):
            for line in log.read(state.live(run_id) / "record"):
                found[run_id] = RunHeader.parse(line["run"])
                break
    return found

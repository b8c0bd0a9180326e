"""One run of one check: new clones, new sandboxes, and what came out of them."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness_helpers.excerpt import Excerpt

from harness.checks.edits import encode
from harness.checks.kinds.base import Kind, Places
from harness.checks.opens import OpenWatch
from harness.checks.plan import ClonePlan
from harness.checks.report import MAX_REPORT
from harness.errors import HarnessFault, describe
from harness.sandbox.disk import RESERVE, DiskWatch, Room
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.network.connection import Connection
from harness.sandbox.rootfs import SandboxDirs
from harness.sandbox.sandbox import END_S, Pipe, Sandbox, SetupFailed, memory_file, readable
from harness.trees import ownership
from harness.trees.ownership import Owner
from harness.trees.remove import remove_tree

OUTPUT_SIDE = 1 << 20
_DISK_KILL = -9

_Sinks = dict[Pipe, Callable[[bytes], None]]


class RawResult:
    """What the sandboxes of one run sent, before any of it is parsed."""

    def __init__(self, token: str) -> None:
        self.token = token
        """The secret with which each genuine record of `report` begins."""
        self.status: int | None = None
        """How the check's first process ended: negative for a signal, and None for a time-out."""
        self.report = bytearray()
        self.output = Excerpt(OUTPUT_SIDE)
        self.opened: str | None = None
        """A watched file of the worker's that a program in the check's sandbox opened."""
        self.all_opens_seen = True

    def add_report(self, data: bytes) -> None:
        self.report += data[: MAX_REPORT - len(self.report)]


@dataclass(eq=False, repr=False)
class CheckRun:
    """Clones a tree, and runs a check on the clone, beside its subject if the trust is split."""

    sandboxes: SandboxFactory
    kind: Kind
    tree: Path
    """The folder to clone. Its files belong to the worker uid, and nothing is writing to it."""
    plan: ClonePlan
    connection: Connection
    overlay: bool
    dry_run: bool = False
    """Whether to stop at the point where the tests or the command would start."""
    _folders: list[Path] = field(default_factory=list)

    def run(self, deadline: float) -> RawResult:
        running = self.sandboxes.record.unproven_inits()
        try:
            return self._run(deadline)
        finally:
            # Otherwise the folders wait for teardown, which ends the processes first.
            if self.sandboxes.record.unproven_inits() == running:
                for folder in self._folders:
                    remove_tree(folder)

    def _run(self, deadline: float) -> RawResult:
        rootfs = self.sandboxes.rootfs
        check_dirs = self._clone("check", rootfs.uids.check)
        subject_dirs = None
        if self.kind.check.trust == "split":
            exchange = self._make_exchange()
            check_dirs = check_dirs._replace(exchange=exchange)
            subject_dirs = self._clone("subject", rootfs.uids.worker)._replace(exchange=exchange)
        places = Places(
            rootfs.workspace_of(check_dirs),
            rootfs.workspace_of(subject_dirs or check_dirs),
            rootfs.exchange_of(check_dirs),
            rootfs.lib,
            rootfs.bin,
        )
        config = self.kind.config(places)
        config |= {"watched": self.plan.watched, "marker": f"{places.exchange}/reading"}
        config["dry_run"] = self.dry_run
        raw = RawResult(config["token"])
        with ExitStack() as held:
            report = held.enter_context(Pipe(reopenable=False))
            # The subject has a pipe of its own, so that it holds no descriptor of the check's.
            output, subject_output = (held.enter_context(Pipe(reopenable=True)) for _ in range(2))
            sinks: _Sinks = {
                report: raw.add_report,
                output: raw.output.add,
                subject_output: raw.output.add,
            }
            opens = held.enter_context(OpenWatch(self.plan.watched)) if self.plan.watched else None
            with ExitStack() as running:
                started = []
                if subject_dirs:
                    started.append(
                        running.enter_context(self._subject(subject_dirs, places, subject_output))
                    )
                fds = {"link": report.far_end, "output": output.far_end}
                fds |= {"watch": opens.far_end.fd} if opens else {}
                started.append(running.enter_context(self._start("check", check_dirs, config, fds)))
                for pipe in sinks:
                    pipe.handed_over()
                self._await_ready(started, opens)
                disk = self._watch_disk(running)
                raw.status = self._wait(started[-1], sinks, opens, disk, deadline)
                if subject_dirs and started[0].was_ended_from_outside(0):
                    raise HarnessFault("a sandbox was ended from outside. Run the task again.")
                for sandbox in started:
                    sandbox.abort()
            if disk and disk.was_filled_by_others():
                raise HarnessFault(
                    "something else filled the disk during a check. Free some space."
                )
            _drain(sinks, opens, raw)
        return raw

    def _clone(self, role: str, uid: int) -> SandboxDirs:
        dirs = self._clone_workspace(role, uid)
        if role == "check":
            dirs = dirs._replace(empty_folders=self.kind.empty_folders())
        rootfs = self.sandboxes.rootfs
        files = self.plan.placed if role == "check" else {}
        try:
            return rootfs.check_dirs(dirs, self.kind.check, self.tree, self._new_folder, files)
        except OSError as error:
            raise self._not_cloned(error) from None

    def _not_cloned(self, error: OSError) -> SetupFailed:
        """A copy in an image keeps extended attributes, and ext4 has little room for each file's.

        It reports that as a full disk, for which the worker would not be blamed.
        """
        is_of_one_file = (
            error.errno == errno.ENOSPC
            and self.sandboxes.task.environment.has_image
            and Room.of(os.statvfs(self.sandboxes.record.root)).least > RESERVE
        )
        cause = "a file's extended attributes do not fit" if is_of_one_file else describe(error)
        return SetupFailed(cause, "clone")

    def _new_folder(self) -> Path:
        folder = self.sandboxes.private_dir(self.sandboxes.name("layers"), 0, scratch=False)
        self._folders.append(folder)
        return folder

    def _clone_workspace(self, role: str, uid: int) -> SandboxDirs:
        if self.overlay:
            return SandboxDirs(uid, self.tree, None, overlay=True)
        scratch = not self.sandboxes.rootfs.has_namespaces
        folder = self.sandboxes.private_dir(self.sandboxes.name(role), uid, scratch=scratch)
        self._folders.append(folder)
        try:
            return SandboxDirs(
                uid, self.sandboxes.copy(self.tree, folder, uid), folder if scratch else None
            )
        except OSError as error:
            raise self._not_cloned(error) from None

    def _make_exchange(self) -> Path:
        """Both uids must reach this folder, so at the reduced level only its name is a secret."""
        uid = self.sandboxes.rootfs.uids.check
        exchange = self.sandboxes.record.root / f"exchange-{os.urandom(12).hex()}"
        self._folders.append(ownership.make_private(exchange, Owner(uid, uid), 0o711))
        os.mkfifo(exchange / "request")
        os.chmod(exchange / "request", 0o666)
        return exchange

    @contextmanager
    def _subject(self, dirs: SandboxDirs, places: Places, output: Pipe) -> Iterator[Sandbox]:
        with ExitStack() as stack:
            with open(f"{dirs.exchange}/request", "r+b", buffering=0) as requests:
                fds = {"link": requests.fileno(), "output": output.far_end}
                config = self.kind.subject_config(places)
                subject = stack.enter_context(self._start("subject", dirs, config, fds))
            yield subject

    @contextmanager
    def _start(
        self, role: str, dirs: SandboxDirs, config: dict[str, Any], fds: dict[str, int]
    ) -> Iterator[Sandbox]:
        rootfs = self.sandboxes.rootfs
        spec = rootfs.spec(role, dirs, self.connection.host, self.connection.env)
        spec.config = config
        spec.edits, contents = encode(self.plan.check if role == "check" else self.plan.subject)
        spec.env = {**spec.env, **(self.kind.check.env if role == "check" else {})}
        group = self.sandboxes.group(self.sandboxes.name(role))
        with memory_file(*contents) as blob:
            fds = {**fds, "blob": blob}
            with self.sandboxes.sandbox(spec, group, fds, rootfs.idmap(dirs)) as sandbox:
                yield sandbox

    def _await_ready(self, started: list[Sandbox], opens: OpenWatch | None) -> None:
        for sandbox in started:
            self.connection.plug_in(sandbox)
        if opens:
            opens.receive()
        for sandbox in started:
            sandbox.await_ready()

    def _watch_disk(self, stack: ExitStack) -> DiskWatch | None:
        # An overlay's changes are in a tmpfs, whose size is the limit. An image's are on disk.
        if self.overlay and not self.sandboxes.task.environment.has_image:
            return None
        limit = self.sandboxes.task.limits.disk_mb << 20
        return stack.enter_context(DiskWatch(self._folders, limit, lambda: None))

    def _wait(
        self,
        check: Sandbox,
        sinks: _Sinks,
        opens: OpenWatch | None,
        disk: DiskWatch | None,
        deadline: float,
    ) -> int | None:
        deadline = min(deadline, time.monotonic() + self.kind.check.timeout_s)
        pipes = {pipe.fd: pipe for pipe in sinks}
        others = [check.channel.fileno(), *([opens.fd] if opens and opens.fd is not None else [])]
        while (left := deadline - time.monotonic()) > 0:
            ready = readable([*others, *pipes], min(left, 0.1))
            self.sandboxes.raise_if_cancelled()
            if disk and disk.exceeded:
                return _DISK_KILL
            if opens and opens.fd in ready:
                opens.read()
            for fd in ready.intersection(pipes):
                if data := pipes[fd].read():
                    sinks[pipes[fd]](data)
                elif data is not None:
                    del pipes[fd]
            if check.channel.fileno() in ready:
                return check.status(time.monotonic() + END_S)
        return None


def _drain(sinks: _Sinks, opens: OpenWatch | None, raw: RawResult) -> None:
    """Take what is left once the sandboxes are empty, and so can add nothing more."""
    for pipe, sink in sinks.items():
        while data := pipe.read():
            sink(data)
    if opens:
        while opens.read():
            pass
        raw.opened, raw.all_opens_seen = opens.opened, opens.complete

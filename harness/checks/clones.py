"""One run of one check: new clones, new sandboxes, and what came out of them."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness_helpers.excerpt import Excerpt

from harness.checks.edits import Edit, PutFile, PutLink, Remove
from harness.checks.kinds.base import Kind, Places
from harness.checks.plan import Plan
from harness.errors import describe
from harness.sandbox.disk import DiskWatch
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.network.connection import Connection
from harness.sandbox.rootfs import SandboxDirs
from harness.sandbox.sandbox import END_S, Pipe, Sandbox, SetupFailed, memory_file, readable
from harness.trees import ownership
from harness.trees.ownership import Owner
from harness.trees.remove import remove_tree

MAX_REPORT = 64 << 20
OUTPUT_SIDE = 1 << 20
_DISK_KILL = -9


@dataclass
class Ending:
    config: dict[str, Any] = field(default_factory=dict)
    status: int | None = None
    """None for a time-out."""
    report: bytearray = field(default_factory=bytearray)
    output: Excerpt = field(default_factory=lambda: Excerpt(OUTPUT_SIDE))

    def add_report(self, data: bytes) -> None:
        self.report += data[: MAX_REPORT - len(self.report)]


@dataclass
class CheckRun:
    sandboxes: SandboxFactory
    kind: Kind
    tree: Path
    """Still, and the worker's."""
    plan: Plan
    connection: Connection
    overlay: bool
    _folders: list[Path] = field(default_factory=list)

    def run(self, deadline: float) -> Ending:
        running = self.sandboxes.record.unproven_inits()
        try:
            return self._run(deadline)
        finally:
            # Otherwise the folders wait for teardown, which ends the processes first.
            if self.sandboxes.record.unproven_inits() == running:
                for folder in self._folders:
                    remove_tree(folder)

    def _run(self, deadline: float) -> Ending:
        rootfs = self.sandboxes.rootfs
        ours = self._dirs("check", rootfs.uids.check)
        theirs = None
        if self.kind.check.trust == "split":
            ours = replace(ours, exchange=self._make_exchange())
            theirs = replace(self._dirs("subject", rootfs.uids.worker), exchange=ours.exchange)
        places = Places(
            rootfs.workspace_of(ours),
            rootfs.workspace_of(theirs or ours),
            rootfs.exchange_of(ours),
            rootfs.lib,
            rootfs.bin,
        )
        config, subject_config = self.kind.config(places), self.kind.subject_config(places)
        ending = Ending(config)
        with ExitStack() as pipes:
            report = pipes.enter_context(Pipe(reopenable=False))
            # The subject has a pipe of its own, so that it holds no descriptor of the check's.
            output, noise = (pipes.enter_context(Pipe(reopenable=True)) for _ in range(2))
            sinks: dict[Pipe, Callable[[bytes], None]]
            sinks = {report: ending.add_report, output: ending.output.add, noise: ending.output.add}
            with ExitStack() as stack:
                started = []
                if theirs:
                    with open(f"{theirs.exchange}/request", "r+b", buffering=0) as requests:
                        fds = {"link": requests.fileno(), "output": noise.far_end}
                        subject = self._start("subject", theirs, subject_config, fds)
                        started.append(stack.enter_context(subject))
                fds = {"link": report.far_end, "output": output.far_end}
                started.append(stack.enter_context(self._start("check", ours, config, fds)))
                for pipe in sinks:
                    pipe.handed_over()
                for sandbox in started:
                    self.connection.plug_in(sandbox)
                for sandbox in started:
                    sandbox.await_ready()
                ending.status = self._wait(started[-1], sinks, stack, deadline)
                for sandbox in started:
                    sandbox.abort()
            for pipe, sink in sinks.items():
                while data := pipe.read():
                    sink(data)
        return ending

    def _dirs(self, role: str, uid: int) -> SandboxDirs:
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
            raise SetupFailed(describe(error), "clone") from None

    def _make_exchange(self) -> Path:
        """Both uids must reach it, so at the reduced level only its name keeps others out."""
        uid = self.sandboxes.rootfs.uids.check
        exchange = self.sandboxes.record.root / f"exchange-{os.urandom(12).hex()}"
        self._folders.append(ownership.make_private(exchange, Owner(uid, uid), 0o711))
        os.mkfifo(exchange / "request")
        os.chmod(exchange / "request", 0o666)
        return exchange

    @contextmanager
    def _start(
        self, role: str, dirs: SandboxDirs, config: dict[str, Any], fds: dict[str, int]
    ) -> Iterator[Sandbox]:
        rootfs = self.sandboxes.rootfs
        spec = rootfs.spec(role, dirs, self.connection.host, self.connection.env)
        spec.config = config
        spec.edits, content = _encode(self.plan.check if role == "check" else self.plan.subject)
        shifted = dirs.overlay and dirs.uid != rootfs.uids.worker
        idmap = (rootfs.uids.worker, dirs.uid) if shifted else None
        group = self.sandboxes.group(self.sandboxes.name(role))
        with memory_file(content) as blob:
            fds = {**fds, "blob": blob}
            with self.sandboxes.sandbox(spec, group, fds, idmap) as sandbox:
                yield sandbox

    def _wait(
        self,
        check: Sandbox,
        sinks: dict[Pipe, Callable[[bytes], None]],
        stack: ExitStack,
        deadline: float,
    ) -> int | None:
        deadline = min(deadline, time.monotonic() + self.kind.check.timeout_s)
        watch = None
        # An overlay's changes are in a tmpfs, whose size is the limit.
        if not self.overlay:
            limit = self.sandboxes.task.limits.disk_mb << 20
            watch = DiskWatch(self._folders, limit, lambda: None)
            stack.enter_context(watch)
        open_pipes = {pipe.fd: pipe for pipe in sinks}
        while (left := deadline - time.monotonic()) > 0:
            ready = readable([check.channel.fileno(), *open_pipes], min(left, 0.1))
            if watch and watch.exceeded:
                return _DISK_KILL
            for fd in ready.intersection(open_pipes):
                if data := open_pipes[fd].read():
                    sinks[open_pipes[fd]](data)
                elif data is not None:
                    del open_pipes[fd]
            if check.channel.fileno() in ready:
                return check.status(time.monotonic() + END_S)
        return None


def _encode(edits: Sequence[Edit]) -> tuple[list[tuple[object, ...]], bytes]:
    """As harness_helpers.edits reads them, and the content of the new files end to end."""
    steps: list[tuple[object, ...]] = []
    content = bytearray()
    for edit in edits:
        if isinstance(edit, PutFile):
            steps.append(("file", edit.path, len(content), len(edit.data), edit.mode))
            content += edit.data
        elif isinstance(edit, PutLink):
            steps.append(("link", *edit))
        else:
            steps.append(("remove" if isinstance(edit, Remove) else "mode", *edit))
    return steps, bytes(content)

"""Building a run's sandboxes. Each folder, cgroup and process is in the run's record first."""

import copy
import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from harness.errors import Cancelled, HarnessFault
from harness.sandbox import sysfs
from harness.sandbox.cgroups import Group
from harness.sandbox.launcher import Launcher
from harness.sandbox.network.connection import Connection, Events, connect
from harness.sandbox.rootfs import RootFilesystem
from harness.sandbox.sandbox import InitRecord, Sandbox, Spec, started
from harness.sandbox.templates import with_template
from harness.task import Network
from harness.trees import ownership
from harness.trees.ownership import Owner


class RunRecord(InitRecord, Protocol):
    """What the factory needs of a run's record, which is `harness.state.record.Record`."""

    run_id: str

    @property
    def root(self) -> Path:
        """The folder that holds the run's private copies, homes and clones."""

    def record_cgroups(self, folders: list[str]) -> None: ...

    def unproven_inits(self) -> Sequence[object]:
        """The sandboxes that were started and are not yet proven empty."""


class SandboxFactory:
    """Starts the sandboxes of one run, and adds up what they use."""

    def __init__(
        self,
        launcher: Launcher,
        record: RunRecord,
        rootfs: RootFilesystem,
        cancelled: threading.Event,
    ) -> None:
        """Once `cancelled` is set, no sandbox starts, and `abort_all` ends the running ones."""
        self.record = record
        self.rootfs = rootfs
        self.task = rootfs.task
        self.uids = rootfs.uids
        self.cpu_s = 0.0
        self.peak_kb = 0
        self.launcher = launcher
        self._numbers = itertools.count(1)
        self._cancelled = cancelled
        self._running: set[Sandbox] = set()

    def with_rootfs(self, rootfs: RootFilesystem) -> "SandboxFactory":
        """A factory of the same run, whose sandboxes have another root filesystem."""
        other = copy.copy(self)
        other.rootfs = rootfs
        return other

    def raise_if_cancelled(self) -> None:
        """Call it between the steps of any long wait that no sandbox's end would cut short."""
        if self._cancelled.is_set():
            raise Cancelled

    def abort_all(self) -> None:
        """End every running sandbox, which wakes whoever waits for one. Safe from any thread."""
        for sandbox in self._running.copy():
            sandbox.abort()

    def prepare_for_checks(self) -> None:
        """Have the launcher get ready for the task's checks while the agent works."""
        self.launcher.preload_for(self.task)
        if self.rootfs.has_namespaces and not self.task.environment.has_image:
            self.launcher.prepare_idmap(self.uids)

    def name(self, role: str) -> str:
        """A name for a folder or a cgroup that no other in this run has."""
        return f"{role}-{next(self._numbers)}"

    def private_dir(self, name: str, uid: int, *, scratch: bool) -> Path:
        """A folder that only `uid` can enter, whatever it does to the modes of what lies in it."""
        folder = ownership.make_private(self.record.root / name, Owner(0, uid), 0o710)
        for child in ("home", "tmp") if scratch else ():
            ownership.make_private(folder / child, Owner(uid, uid), 0o700)
        return folder

    def copy(self, source: Path, folder: Path, uid: int) -> Path:
        """Copy a tree into a private folder, for `uid` to own."""
        self.rootfs.copy_tree(source, folder / "workspace", uid)
        return folder / "workspace"

    def connect(
        self,
        policy: Network,
        journal: Events,
        *,
        read_back: bool = False,
        beside: Connection | None = None,
    ) -> AbstractContextManager[Connection]:
        """A network that sandboxes can join. With `read_back`, its links and routes are listed.

        With `beside`, it is that connection's network, with a proxy of its own if it needs one.
        """
        full = self.rootfs.has_namespaces
        return connect(policy, full, journal, read_back=read_back, beside=beside)

    def group(self, name: str, *, freezable: bool = False) -> Group:
        """The cgroups that hold one sandbox to the task's limits."""
        limits = self.task.limits
        # One more process than the limit, for the helper or the check's runner.
        return Group(
            f"harness-{self.record.run_id}-{name}",
            limits.memory_mb,
            limits.processes + 1,
            self.record.record_cgroups,
            freezable=freezable,
        )

    @contextmanager
    def sandbox(
        self,
        spec: Spec,
        group: Group,
        fds: Mapping[str, int],
        idmap: tuple[int, ...] | None = None,
    ) -> Iterator[Sandbox]:
        """Leaves without an exception only if the sandbox is proven empty."""
        complete = partial(self._complete, group=group)
        with started(self.launcher, self.record, spec, fds, idmap, complete) as sandbox:
            self._running.add(sandbox)
            try:
                # After it is listed, so that a cancellation cannot pass it by.
                self.raise_if_cancelled()
                yield sandbox
            finally:
                self._running.discard(sandbox)
        self.cpu_s += sandbox.cpu_s
        self.peak_kb = max(self.peak_kb, sandbox.peak_kb, (group.peak_memory() or 0) >> 10)
        if not sandbox.proven:
            raise HarnessFault(
                f"the {spec.role}'s sandbox could not be proven empty, so nothing more was run."
            )
        group.remove()

    def _complete(self, spec: Spec, group: Group) -> Mapping[str, int]:
        """Add the limits, and use a template if there is one. Returns the template's descriptor."""
        spec.cgroups = group.procs_files
        spec.rlimits = {**group.rlimits, "FSIZE": self.task.limits.disk_mb << 20}
        if not spec.full:
            spec.readable = [*spec.readable, *sysfs.readable(group.by_controller)]
            return {}
        spec.view = [*spec.view, *sysfs.steps(group.by_controller)]
        if spec.first_id:
            return {}
        spec.view, fds = with_template(self.launcher, spec.view, self.record.run_id)
        return fds

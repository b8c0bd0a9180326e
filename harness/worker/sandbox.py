"""The worker's sandbox, which lasts from the agent's first step to its last."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from harness.checks.work import Services
from harness.errors import HarnessFault, WorkerLost
from harness.evidence.receipt import NetworkSeen, Reaped, Receipt
from harness.helper_sandbox import started_helper
from harness.results import WorkerReport
from harness.run_config import RunConfig
from harness.sandbox import boundary
from harness.sandbox.cgroups import Group
from harness.sandbox.disk import DiskWatch
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.helper import Helper
from harness.sandbox.network.connection import Connection, Events
from harness.sandbox.rootfs import SandboxDirs
from harness.state import census, signals
from harness.state.record import Record
from harness.trees.remove import remove_tree

# A suite can hide thousands of folders. The run's own come last, so they are always probed.
_MOST_PROBED = 32
_EXIT_NOTICE_S = 10
"""How long the init may take to report that the helper has exited."""


class Worker(NamedTuple):
    """The running sandbox of the worker."""

    sandboxes: SandboxFactory
    dirs: SandboxDirs
    helper: Helper
    group: Group
    connection: Connection
    report: WorkerReport

    def is_alone(self) -> bool:
        """Whether the helper is known to be the worker's one process."""
        return self.group.tasks() == 1 and self.helper.is_alive()

    @property
    def services(self) -> Services:
        return Services(self.connection, self.group)

    def may_have_services(self) -> bool:
        return not self.is_alone() and self.group.tasks() != 0

    @contextmanager
    def unchanging_tree(self) -> Iterator[Path]:
        """A folder with the workspace's content, which nothing writes to during the block.

        A live process could change the tree under a check's overlay, or watch what the check
        reads. So the workspace itself serves only when the idle helper is alone.
        """
        rootfs = self.sandboxes.rootfs
        # An image's layer cannot be both written by one overlay and read by another.
        if self.is_alone() and not rootfs.checks_see_system:
            yield self.dirs.tree
            return
        folder = self.sandboxes.private_dir(self.sandboxes.name("snapshot"), 0, scratch=False)
        try:
            with self.group.frozen():
                rootfs.snapshot(self.dirs, folder / "workspace")
            yield folder / "workspace"
        finally:
            # If a check's sandbox may still be using the snapshot, teardown removes it instead.
            if len(self.sandboxes.record.unproven_inits()) == 1:
                remove_tree(folder)


@contextmanager
def worker_sandbox(
    config: RunConfig, record: Record, sandboxes: SandboxFactory, dirs: SandboxDirs, journal: Events
) -> Iterator[Worker]:
    """Start the sandbox and probe its boundary. The block is left once it is proven empty."""
    task = config.task
    scratch = [dirs.scratch / name for name in ("home", "tmp") if dirs.scratch]
    rootfs = sandboxes.rootfs
    left_running: list[Reaped] = []
    report = None
    try:
        with ExitStack() as stack:
            network = sandboxes.connect(task.environment.network, journal, read_back=True)
            connection = stack.enter_context(network)
            group = sandboxes.group("worker", freezable=config.can_check_while_working)
            sandbox, helper = stack.enter_context(
                # The receipt's schema, which takes 5 ms, is built while the sandbox starts.
                started_helper(sandboxes, dirs, connection, group, Receipt.model_rebuild)
            )
            report = _probe(config, record, sandboxes, dirs, helper, connection, group)
            worker = Worker(sandboxes, dirs, helper, group, connection, report)
            with DiskWatch(
                rootfs.writable_folders(dirs), task.limits.disk_mb << 20, sandbox.abort
            ) as watch:
                try:
                    with signals.allowed():
                        sandboxes.rootfs.start_up(helper, sandboxes.raise_if_cancelled)
                    yield worker
                finally:
                    if not worker.is_alone():
                        found = census.of_uids(rootfs.identity_of(dirs).host_uids)
                        left_running = [Reaped(**process._asdict()) for process in found]
            if not helper.is_alive() and sandbox.was_ended_from_outside(_EXIT_NOTICE_S):
                raise HarnessFault("the worker's sandbox was ended from outside. Run it again.")
    finally:
        # If the sandbox's end is not proven, teardown names what it finds instead.
        if report and not record.unproven_inits():
            report.reaped = left_running
    if watch.was_filled_by_others():
        raise HarnessFault("something else filled the disk during the run. Free some space.")
    report.used_up_disk |= watch.exceeded
    if report.used_up_disk:
        record.halve_ballast()
        for folder in scratch:
            remove_tree(folder)


def _probe(
    config: RunConfig,
    record: Record,
    sandboxes: SandboxFactory,
    dirs: SandboxDirs,
    helper: Helper,
    connection: Connection,
    group: Group,
) -> WorkerReport:
    """Have the helper try the boundary from inside, before any code of the worker's has run."""
    task, network = config.task, connection.network
    hidden = [*config.hidden, task.root / "task.toml", config.state.sealed(), record.out]
    paths = [str(path) for path in hidden[-_MOST_PROBED:]]
    identity, full = sandboxes.rootfs.identity_of(dirs), sandboxes.rootfs.has_namespaces
    try:
        observed, not_observed = boundary.probe(
            helper, identity, full, paths, network, connection.host
        )
    except WorkerLost as lost:
        raise HarnessFault(f"{lost}, before the agent started. Run the task again.") from None
    return WorkerReport(
        observed,
        not_observed,
        NetworkSeen(
            policy=task.environment.network,
            links=network.links if network else [],
            routes=network.routes if network else [],
        ),
        {
            "memory_mb": group.enforcer("memory"),
            "processes": group.enforcer("pids"),
            "disk_mb": "rlimit and watchdog",
        },
    )

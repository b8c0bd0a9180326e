"""The worker's sandbox, which lasts from the agent's first step to its last."""

import os
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.agents.base import Program, ToolResult
from harness.checks.grader import Grader
from harness.errors import HarnessError, WorkerLost, describe
from harness.evidence.receipt import CheckResult, NetworkSeen, Reaped, Receipt
from harness.sandbox import boundary
from harness.sandbox.cgroups import Group
from harness.sandbox.disk import DiskWatch
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.helper import Helper
from harness.sandbox.network.connection import Connection, Events
from harness.sandbox.rootfs import SandboxDirs
from harness.stages.closing import out_of
from harness.stages.preflight import Brief
from harness.state import census
from harness.task import HiddenFile
from harness.trees.remove import remove_tree

# A suite can hide thousands of folders. The run's own come last.
_MOST_PROBED = 32


@dataclass
class Worker:
    """The agent's `Workbench`."""

    sandboxes: SandboxFactory
    dirs: SandboxDirs
    helper: Helper
    group: Group
    connection: Connection
    grader: Grader | None = None
    _check_runs: int = 0

    @property
    def workspace(self) -> str:
        return self.sandboxes.rootfs.workspace_of(self.dirs)

    @property
    def home(self) -> str:
        return self.sandboxes.rootfs.home_of(self.dirs)

    def call(self, tool: str, args: Mapping[str, object]) -> ToolResult:
        return ToolResult(*self.helper.call(tool, args))

    def put(self, path: str, file: HiddenFile) -> None:
        ok, problem = self.helper.put(path, file.data, file.executable)
        if not ok:
            raise HarnessError(f"the worker cannot write {problem}. Check the task's limits.")

    def listen(self) -> socket.socket:
        return self.connection.listen()

    def run_program(self, program: Program, deadline: float, stop: threading.Event) -> int | None:
        def answer() -> dict[str, object]:
            status, output = self._run_checks()
            return {"status": status, "output": output}

        requests = f"{self.home}/.harness-checks"
        args = {"command": program.command, "env": dict(program.env), "requests": requests}
        return self.helper.run_program(
            args, program.stdin, program.on_output, answer, deadline, stop
        )

    def run_checks(self) -> ToolResult:
        status, output = self._run_checks()
        return ToolResult(status != 2, output)

    def _run_checks(self) -> tuple[int, str]:
        """The status of `harness-checks`, and all that the agent is told."""
        budget = self.sandboxes.task.limits.check_runs
        if self._check_runs >= budget or self.grader is None:
            return 2, f"No check runs are left: the task allows {budget}."
        self._check_runs += 1
        try:
            with self._still_tree() as folder:
                results = [r for r, _ in self.grader.grade(self.grader.survey(folder), final=False)]
        except OSError as error:
            cause = error.strerror or describe(error)
            return 2, f"The workspace could not be copied ({cause}). Stop what is changing it."
        for result in results:
            self.grader.evidence.event("check_result", **result.model_dump(), final=False)
        return int(any(r.verdict != "pass" for r in results)), "\n".join(map(_line, results))

    def is_alone(self) -> bool:
        """Whether the helper is known to be the worker's one process."""
        return self.group.tasks() == 1 and self.helper.is_alive()

    @contextmanager
    def _still_tree(self) -> Iterator[Path]:
        """An overlay shows later edits, and its reads can be watched from the tree under it.

        So the workspace itself is used only when the idle helper is the worker's one process.
        """
        if self.is_alone():
            yield self.dirs.tree
            return
        folder = self.sandboxes.private_dir(self.sandboxes.name("snapshot"), 0, scratch=False)
        try:
            with self.group.frozen():
                snapshot = self.sandboxes.copy(self.dirs.tree, folder, self.dirs.uid)
            yield snapshot
        finally:
            if len(self.sandboxes.record.unproven_inits()) == 1:
                remove_tree(folder)


def _line(result: CheckResult) -> str:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in result.tests)
    return f"{result.name}: {result.verdict} ({counts})"


@contextmanager
def worker_sandbox(
    brief: Brief, sandboxes: SandboxFactory, dirs: SandboxDirs, journal: Events, receipt: Receipt
) -> Iterator[Worker]:
    """Fills in the receipt's isolation, and what was reaped. Leaves only once that is proven."""
    task, rootfs = brief.task, sandboxes.rootfs
    policy = task.environment.network
    group = sandboxes.group("worker", freezable=task.limits.check_runs > 0)
    folders = [dirs.tree, *(dirs.scratch / n for n in ("home", "tmp") if dirs.scratch)]
    with ExitStack() as stack:
        connection = stack.enter_context(sandboxes.connect(policy, journal, read_back=True))
        link, theirs = socket.socketpair()
        stack.enter_context(link)
        with theirs, open(os.devnull, "wb") as nowhere:
            spec = rootfs.spec("helper", dirs, connection.host, connection.env)
            fds = {"link": theirs.fileno(), "output": nowhere.fileno()}
            left: list[Reaped] = []
            stack.callback(_settle, left, sandboxes, receipt)
            sandbox = stack.enter_context(sandboxes.sandbox(spec, group, fds))
        connection.plug_in(sandbox)
        sandbox.await_ready()
        helper = Helper(link, task.limits.command_s)
        _observe(brief, sandboxes, helper, connection, group, receipt)
        watch = DiskWatch(folders, task.limits.disk_mb << 20, sandbox.abort)
        worker = Worker(sandboxes, dirs, helper, group, connection)
        try:
            with watch:
                yield worker
        finally:
            if not worker.is_alone():
                left += [Reaped(**found._asdict()) for found in census.of_uids([dirs.uid])]
    if watch.was_filled_by_others():
        raise HarnessError("something else filled the disk during the run. Free some space.")
    if watch.exceeded or receipt.end_reason == "disk_limit":
        receipt.end_reason = "disk_limit"
        sandboxes.record.lighten_ballast()
        for folder in folders[1:]:
            remove_tree(folder)


def _settle(left: list[Reaped], sandboxes: SandboxFactory, receipt: Receipt) -> None:
    """If the sandbox's end is not proven, teardown names what it finds instead."""
    if not sandboxes.record.unproven_inits():
        receipt.cleanup.reaped += left


def _observe(
    brief: Brief,
    sandboxes: SandboxFactory,
    helper: Helper,
    connection: Connection,
    group: Group,
    receipt: Receipt,
) -> None:
    root, state, rootfs = brief.task.root, brief.state, sandboxes.rootfs
    hidden = [*brief.kept, root / "task.toml", state.sealed(), out_of(sandboxes.record)]
    paths = [str(path) for path in hidden[-_MOST_PROBED:]]
    network, isolation = connection.network, receipt.isolation
    try:
        isolation.observed, unseen = boundary.probe(
            helper, rootfs.uids.worker, rootfs.has_namespaces, paths, network, connection.host
        )
    except WorkerLost as lost:
        raise HarnessError(f"{lost}, before the agent started. Run the task again.") from None
    isolation.not_observed += unseen
    isolation.network = NetworkSeen(
        policy=brief.task.environment.network,
        links=network.links if network else [],
        routes=network.routes if network else [],
    )
    isolation.limits = {
        "memory_mb": group.enforcer("memory"),
        "processes": group.enforcer("pids"),
        "disk_mb": "rlimit and watchdog",
    }

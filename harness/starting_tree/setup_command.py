"""Running a task's `setup` command, and keeping its result for later runs."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

from harness_helpers.excerpt import Excerpt

from harness.errors import DISK_FULL, Refusal, WorkerLost
from harness.helper_sandbox import started_helper
from harness.run_config import RunConfig
from harness.sandbox.disk import DiskWatch
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.helper import Helper
from harness.sandbox.network.connection import Events
from harness.sandbox.rootfs import SYSTEM_PATH, SandboxDirs
from harness.starting_tree.private_copy import copy_task_tree, describe_task_tree, list_task_tree
from harness.state.cache import Cache, make_key
from harness.trees.copy import copy_tree
from harness.trees.layers import PreparedTree
from harness.trees.ownership import ROOT, Owner, give
from harness.trees.remove import remove_tree
from harness.trees.tree import FolderTree

_SHOWN_BYTES = 2000
_NOT_FOUND, _KILLED = 127, 137


@dataclass(eq=False, repr=False)
class SetupReport:
    """What the journal says of `setup`. Its output is not kept, since nothing masks it yet."""

    cached: bool = True
    duration_s: float = 0.0
    reached: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def record(self, command: str | None, journal: Events) -> None:
        if command:
            journal.event("setup", command=command, **asdict(self))

    def event(self, type: str, /, **fields: object) -> None:
        """Take an event from the proxy."""
        hosts = self.reached if fields.get("allowed") else self.refused
        host = f"{fields.get('host')}:{fields.get('port')}"
        if type == "network" and host not in hosts and len(hosts) < 100:
            hosts.append(host)


@contextmanager
def prepared_by_setup(
    config: RunConfig, sandboxes: SandboxFactory, source: Path, report: SetupReport
) -> Iterator[Path]:
    """The folder of a `PreparedTree`: the task's tree as `setup` leaves it, kept in the cache."""
    uid, hidden, cache = sandboxes.uids.worker, config.hidden_folders, Cache(config.state)

    def current_key() -> str:
        tree = describe_task_tree(list_task_tree(source, hidden), hidden, cache)
        return make_key("setup", chain(_inputs(config), tree))

    def build(content: Path) -> None:
        tree = sandboxes.private_dir(sandboxes.name("unprepared"), uid, scratch=False) / "workspace"
        with _removed_afterwards(tree.parent):
            copy_task_tree(source, tree, Owner(uid, uid), hidden)
            if current_key() != key:
                raise Refusal(f"{source} changed while it was being copied. Run the task again.")
            _keep_home(_run_in_sandbox(sandboxes, tree, report), content / "home")
            copy_tree(tree, PreparedTree.tree_in(content), partial(give, owner=ROOT))
        PreparedTree.write_index(content)

    key = current_key()
    with cache.entry(key, build, while_waiting=sandboxes.raise_if_cancelled) as kept:
        sandboxes.rootfs.surroundings.setup_home.symlink_to(kept / "home")
        yield kept


def set_up_here(sandboxes: SandboxFactory, tree: Path, report: SetupReport) -> None:
    """Run `setup` in a tree that the worker's uid already has, and keep nothing for later runs."""
    home = _run_in_sandbox(sandboxes, tree, report)
    if sandboxes.rootfs.has_namespaces:
        _keep_home(home, sandboxes.rootfs.surroundings.setup_home)


def _keep_home(home: Path, target: Path) -> None:
    """Checks run as another uid, and must be able to read what was downloaded."""
    with _removed_afterwards(home.parent):
        copy_tree(home, target, partial(give, owner=ROOT), add=(0o444, 0o555))


@contextmanager
def _removed_afterwards(folder: Path) -> Iterator[None]:
    """After a failure it is left to teardown, unless the disk is full: the cache may try again."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            remove_tree(folder)
        raise
    remove_tree(folder)


def _run_in_sandbox(sandboxes: SandboxFactory, tree: Path, report: SetupReport) -> Path:
    """Run it in `tree`, as the worker's uid, and return its HOME. Raises `Refusal` if it fails.

    Its sandbox has ended by then, so no process of it meets the agent.
    """
    environment, uid = sandboxes.task.environment, sandboxes.uids.worker
    name = sandboxes.name("setup")
    scratch = sandboxes.private_dir(name, uid, scratch=True)
    dirs = SandboxDirs(uid, tree, scratch, is_setup=True)
    output, began = Excerpt(_SHOWN_BYTES), time.monotonic()
    with ExitStack() as stack:
        connection = stack.enter_context(sandboxes.connect(environment.setup_network, report))
        started = started_helper(sandboxes, dirs, connection, sandboxes.group(name))
        sandbox, helper = stack.enter_context(started)
        limit = sandboxes.task.limits.disk_mb << 20
        watched = [tree, scratch / "home", scratch / "tmp"]
        disk = stack.enter_context(DiskWatch(watched, limit, sandbox.abort))
        status = _run(helper, environment.setup or "", environment.setup_s, output)
    sandboxes.raise_if_cancelled()
    report.cached, report.duration_s = False, round(time.monotonic() - began, 3)
    if disk.exceeded:
        problem = "it ran out of disk. Raise limits.disk_mb, or free some space"
    elif status is None:
        problem = f"it took over {environment.setup_s:g} s. Raise environment.setup_s"
    elif status:
        problem = f"it ended with status {status}. {_remedy(sandboxes, status, report)}"
    else:
        return scratch / "home"
    raise Refusal(f"environment.setup failed: {problem}.\n{str(output).rstrip()}".rstrip())


def _run(helper: Helper, command: str, timeout_s: float, output: Excerpt) -> int | None:
    """The command's status, or None if it timed out. A script stops at its first failure."""
    argv = ["bash", "-ec", f"exec 2>&1; {command}"]
    request: dict[str, object] = {"argv": argv, "cwd": None, "env": {}}
    try:
        status, printed, complaint, timed_out, _ = helper.exec(request, b"", timeout_s)
    except WorkerLost:
        return _KILLED
    output.add(printed + complaint)
    return None if timed_out else status


def _remedy(sandboxes: SandboxFactory, status: int, report: SetupReport) -> str:
    if status == _NOT_FOUND:
        return "A program was not found: add its folder to environment.mounts and environment.path"
    if status == _KILLED:
        return "It was killed, perhaps for lack of memory: raise limits.memory_mb"
    if report.refused:
        return f"It was refused {', '.join(report.refused[:5])}: see environment.setup_network"
    if sandboxes.task.environment.setup_network == "none":
        return 'It had no network: if it needs one, set environment.setup_network = "public"'
    return "Mend the command"


def _inputs(config: RunConfig) -> Iterator[bytes]:
    """All that `setup` can see, but for the workspace and what the network gives it."""
    environment = config.task.environment.model_dump_json(exclude={"network", "setup_s"})
    yield from map(os.fsencode, (environment, config.workdir, sys.executable, sys.version))
    yield repr(config.surroundings).encode()
    # A result that was made while one of these could be read may hold what is now hidden.
    covered = config.hidden.keys() & config.view.covered
    yield from map(os.fsencode, sorted(filter(os.path.exists, covered)))
    # A package manager that installs or upgrades a program changes one of these folders.
    yield from _change_times([*SYSTEM_PATH, "/etc/ld.so.cache", os.path.dirname(sys.executable)])
    for mount in config.mounts:
        yield from _change_times([mount])
        if os.path.isdir(mount):
            entries = FolderTree(Path(os.path.realpath(mount))).entries.items()
            # Python writes bytecode beside its library whenever its owner runs it.
            files = [item for item in entries if not item[1].is_folder]
            yield repr(sorted(item for item in files if "__pycache__" not in item[0])).encode()


def _change_times(paths: Iterable[str]) -> Iterator[bytes]:
    for path in filter(os.path.exists, paths):
        yield os.fsencode(f"{path} {os.stat(path).st_ctime_ns}")

"""Running solution/solve.sh: as the worker for `--solution`, and by itself for the reference."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.checks.work import Services
from harness.errors import WorkerLost
from harness.helper_sandbox import started_helper
from harness.sandbox.disk import DiskWatch
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.helper import Helper
from harness.sandbox.network.connection import Events
from harness.sandbox.rootfs import SandboxDirs

SCRIPT = "solve.sh"


def run_script(
    sandboxes: SandboxFactory, dirs: SandboxDirs, helper: Helper, timeout_s: float
) -> tuple[bool, str]:
    """Whether it succeeded, and an excerpt of its output, which is as hidden as the solution."""
    task, folder = sandboxes.task, sandboxes.rootfs.solution_dir_of(dirs)
    for path, file in (task.solution_files or {}).items():
        ok, problem = helper.put(f"{folder}/{path}", file.data, file.executable or path == SCRIPT)
        if not ok:
            return False, problem
    variables = [f"{name}={value}" for name, value in task.environment.solution_env.items()]
    # The shell starts it, and so also runs a script whose first line is not its #! line.
    command = f"export {shlex.join(variables)}; " if variables else ""
    command += shlex.quote(f"{folder}/{SCRIPT}")
    return helper.call("bash", {"command": command, "timeout_s": timeout_s})


@contextmanager
def solved_by_script(
    sandboxes: SandboxFactory, tree: Path, timeout_s: float, journal: Events
) -> Iterator[tuple[SandboxDirs, Services]]:
    """Run it in a new sandbox on `tree`. What it leaves running lasts until the block ends."""
    task, rootfs = sandboxes.task, sandboxes.rootfs
    dirs = rootfs.worker_dirs(tree, tree.parent)
    with ExitStack() as stack:
        connection = stack.enter_context(sandboxes.connect(task.environment.network, journal))
        group = sandboxes.group(sandboxes.name("solution"), freezable=True)
        sandbox, helper = stack.enter_context(started_helper(sandboxes, dirs, connection, group))
        limit = task.limits.disk_mb << 20
        stack.enter_context(DiskWatch(rootfs.writable_folders(dirs), limit, sandbox.abort))
        sandboxes.rootfs.start_up(helper, sandboxes.raise_if_cancelled)
        # Like a worker, a script that ends its own helper is graded on what it left.
        with suppress(WorkerLost):
            run_script(sandboxes, dirs, helper, timeout_s)
        sandboxes.raise_if_cancelled()
        yield dirs, Services(connection, group)

"""Starting a sandbox whose first process is the helper, for the worker or the solution's script."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from harness.forks import socket_pair
from harness.sandbox.cgroups import Group
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.helper import Helper
from harness.sandbox.network.connection import Connection
from harness.sandbox.rootfs import SandboxDirs
from harness.sandbox.sandbox import Sandbox
from harness.state import signals


@contextmanager
def started_helper(
    sandboxes: SandboxFactory,
    dirs: SandboxDirs,
    connection: Connection,
    group: Group,
    meanwhile: Callable[[], object] = lambda: None,
) -> Iterator[tuple[Sandbox, Helper]]:
    """`meanwhile` is called while it starts. The block is left once it is proven empty."""
    spec = sandboxes.rootfs.spec("helper", dirs, connection.host, connection.env)
    link, far_end = socket_pair()
    with link, ExitStack() as stack:
        with far_end, open(os.devnull, "wb") as nowhere:
            fds = {"link": far_end.fd, "output": nowhere.fileno()}
            sandbox = stack.enter_context(sandboxes.sandbox(spec, group, fds))
        with signals.allowed():
            connection.plug_in(sandbox)
            meanwhile()
            sandbox.await_ready()
        yield sandbox, Helper(link, sandboxes.task.limits.command_s)

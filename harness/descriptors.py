"""Making room for the descriptors that runs hold. This module imports little."""

import fcntl
import os
import resource
from contextlib import suppress

MAX_BATCH = 4096
"""The most entries that are held open while a workspace is handed over."""
_PER_RUN = 64
"""More descriptors than a run holds at any moment, apart from that batch."""


def grow_table() -> None:
    """Grow this process's table to what one run can need. Call it while there is one thread.

    With more threads, the kernel waits some 10 ms at each doubling.
    """
    highest = min(MAX_BATCH + _PER_RUN, os.sysconf("SC_OPEN_MAX") - 1)
    with suppress(OSError):
        os.close(fcntl.fcntl(2, fcntl.F_DUPFD, highest))


def raise_limit(runs: int, launcher_pid: int | None) -> None:
    """Raise the soft limit here and in the launcher. The usual 1,024 is too few for many runs."""
    needed = _PER_RUN * runs
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 2 * needed > soft and soft < hard:
        for pid in (0, launcher_pid or 0):
            with suppress(OSError):
                resource.prlimit(pid, resource.RLIMIT_NOFILE, (min(4 * needed, hard), hard))

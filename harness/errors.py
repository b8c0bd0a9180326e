"""The ways in which the harness stops. Each message names the cause and the remedy."""

import errno
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.evidence.receipt import Receipt

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


class HarnessError(Exception):
    """The harness, the model's service or the task is at fault."""

    exit_status = 3


class Refusal(HarnessError):
    """Refused before anything ran."""

    exit_status = 2


class UnknownUser(Refusal):
    """`Run.exec` named a user that the sandbox does not have. The run goes on."""


class HarnessFault(HarnessError):
    """The harness, the machine or the task is at fault, and not the model's service."""


class Cancelled(BaseException):
    """The caller cancelled the run from another thread. Raised in the thread that drives it."""


class WorkerLost(Exception):
    """The worker's helper died or stopped answering. The run is still graded."""


class Interrupted(BaseException):
    """A signal ended the run. By the time a caller sees this, teardown has finished."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal
        self.exit_status = 128 + signal
        self.receipt: Receipt | None = None
        """The receipt of the interrupted run, if that got far enough to have one."""


def describe(error: BaseException) -> str:
    """One line for a person, with no traceback."""
    if isinstance(error, OSError) and error.strerror:
        named = isinstance(error.filename, str | bytes | os.PathLike)
        return f"{os.fsdecode(error.filename)}: {error.strerror}" if named else error.strerror
    if isinstance(error, HarnessError | WorkerLost | OSError):
        return str(error)
    return f"{type(error).__name__}: {error}"

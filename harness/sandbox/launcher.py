"""The harness's side of the launcher. This module imports little, so it can be started first."""

import fcntl
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Self

import harness_helpers
from harness_helpers.privileged import wire

from harness import descriptors
from harness.errors import HarnessFault
from harness.forks import PerProcess, Unshared, socket_pair, start_program
from harness.sandbox.template_cache import TemplateCache

if TYPE_CHECKING:
    from harness.task import Task

LIB = os.path.dirname(os.path.realpath(harness_helpers.__path__[0]))
PYTHON = (sys.executable, "-IB" if sys.dont_write_bytecode else "-I", "-X", "utf8")
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); import harness_helpers; del sys.path[0];"
    "from harness_helpers.privileged.launcher import main; main(*map(int, sys.argv[2:]))"
)
_ANSWER_S = 60
_GONE = "the launcher was killed or stopped answering. Run the task again."


class Launcher:
    """The process that forks sandboxes. Keep one open across runs to pay for its start once.

    Threads can share one. In a fork of the caller, it starts a process of its own.
    """

    def __init__(self, *, for_one_run: bool = False) -> None:
        self._for_one_run = for_one_run
        self._reset()

    def _reset(self) -> None:
        self._owner = os.getpid()
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: set[str] = set()
        self._lock = threading.RLock()
        self._out_of_step = False
        self.obstacles: dict[str, str | None] = {}
        """For each isolation level that was tried, what stood in its way."""
        self.templates = TemplateCache()

    def _leave_parents_process_alone(self) -> None:
        if self._owner != os.getpid():
            self._reset()

    def __enter__(self) -> Self:
        self.revive()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def revive(self) -> None:
        """Start it if it is not running, or replace it if it has died or stopped answering."""
        self._leave_parents_process_alone()
        with self._lock:
            if self._process and (self._out_of_step or self._process.poll() is not None):
                self._stop()
            if not self._process:
                self._start()

    def _start(self) -> None:
        self._control, theirs = socket_pair()
        self._stderr = os.memfd_create("launcher")
        ourselves = os.pidfd_open(os.getpid())
        # In a process with closed standard streams these could be 0 to 2, which the child replaces.
        passed = [
            Unshared(partial(fcntl.fcntl, fd, fcntl.F_DUPFD_CLOEXEC, 3))
            for fd in (theirs.fd, ourselves)
        ]
        numbers = [copy.fd for copy in passed]
        try:
            self._process = start_program(
                [*PYTHON, "-c", _START, LIB, *map(str, numbers)],
                env={},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                pass_fds=numbers,
                start_new_session=True,
                umask=0o022,
            )
        except OSError:
            self._control.close()
            os.close(self._stderr)
            raise
        finally:
            os.close(ourselves)
            for far_end in (theirs, *passed):
                far_end.close()
        self._loaded.clear()
        self._out_of_step = False

    def preload(self, what: Sequence[str]) -> None:
        """Have it import, meanwhile, what later sandboxes will need."""
        with self._lock:
            if new := [name for name in what if name not in self._loaded]:
                self._loaded.update(new)
                with suppress(OSError):
                    wire.send(self._control, {"preload": new})

    def preload_for(self, task: "Task") -> None:
        """Have it import what the task's checks need, while the agent works."""
        self.preload(["check"])
        self.preload(["subject"] if any(check.trust == "split" for check in task.checks) else [])
        self.preload(["pytest"] if any(check.pytest for check in task.checks) else [])

    def prepare_idmap(self, idmap: tuple[int, ...]) -> None:
        """Have it make, meanwhile, the idmap of a later `fork`. It keeps only its latest one."""
        if self._for_one_run:
            with self._lock, suppress(OSError):
                wire.send(self._control, {"idmap": idmap})

    def preload_pytest(self, words: Sequence[str]) -> None:
        """Start importing pytest if a word of the command line names a task that mentions it."""
        for word in words:
            path = os.path.join(word, "task.toml")
            if os.path.isfile(path):
                with suppress(OSError), open(path, "rb") as file:
                    self.preload(["pytest itself"] if b"pytest" in file.read(1 << 16) else [])

    anticipate = preload_pytest  # This is the name that it was released under.

    def fork(
        self, fds: Mapping[str, int], *, full: bool, idmap: tuple[int, ...] | None
    ) -> tuple[int, int]:
        """The PID and a pidfd of a new init, which waits. `OSError` is the kernel's refusal."""
        request = {"fds": list(fds), "full": full, "idmap": idmap}
        with self._lock:
            deadline = time.monotonic() + _ANSWER_S
            if self._out_of_step or not self._process:
                raise HarnessFault(_GONE)
            # Until the reply is read, it could be taken for the next request's.
            self._out_of_step = True
            try:
                wire.send(self._control, request, list(fds.values()), deadline)
                reply, passed = wire.receive_with_fds(self._control, deadline)
            except OSError:
                raise HarnessFault(self._cause_of_death()) from None
            self._out_of_step = False
        if "failed" in reply:
            raise OSError(reply["failed"])
        return reply["pid"], passed[0]

    def _cause_of_death(self) -> str:
        said = os.pread(self._stderr, 1 << 16, 0).decode(errors="replace").splitlines()
        if not said:
            return _GONE
        return (
            f"the launcher failed: {said[-1]}. Install the harness and its dependencies in a "
            "virtual environment; python-prctl needs libcap2."
        )

    def after_run(self) -> None:
        """A run has ended its last sandbox. A launcher for one run exits during the teardown."""
        if self._for_one_run:
            with self._lock, suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._leave_parents_process_alone()
        self.templates.close()
        self._stop()

    def _stop(self) -> None:
        with self._lock:
            if not self._process:
                return
            process, self._process = self._process, None
            # A shutdown reaches it even where a fork of this process still holds the socket.
            with suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
                self._control.settimeout(10)
                while self._control.recv(4096):
                    pass
            self._control.close()
            os.close(self._stderr)
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)


class _OpenRuns:
    """The runs that are open in this process, and the launcher that they share by default."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.launcher = Launcher()


_open_runs = PerProcess(_OpenRuns)


@contextmanager
def open_launcher(own: Launcher | None) -> Iterator[Launcher]:
    """The launcher for one run: the caller's `own`, or one that lasts while any run is open."""
    runs = _open_runs.value
    with runs.lock:
        runs.count += 1
    try:
        with runs.lock:
            launcher = own or runs.launcher
            launcher.revive()
            descriptors.raise_limit(runs.count, launcher.pid)
        yield launcher
    finally:
        with runs.lock:
            runs.count -= 1
            if not runs.count:
                runs.launcher.close()
                runs.launcher = Launcher()

"""The harness's side of the launcher. This module imports little, so it can be started first."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

import harness_helpers
from harness_helpers.privileged import wire

from harness.errors import HarnessError

LIB = os.path.dirname(os.path.realpath(harness_helpers.__path__[0]))
PYTHON = (sys.executable, "-IB" if sys.dont_write_bytecode else "-I", "-X", "utf8")
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); import harness_helpers; del sys.path[0];"
    "from harness_helpers.privileged.launcher import main; main(*map(int, sys.argv[2:]))"
)
_ANSWER_S = 60


class Launcher:
    """The process that forks sandboxes. Keep one open across runs to pay for its start once."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._loaded: set[str] = set()
        self.obstacles: dict[str, str | None] = {}
        """For each isolation level that was tried, what stood in its way."""

    def __enter__(self) -> Self:
        self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def revive(self) -> None:
        """Start it if it is not running. Only between runs: its sandboxes die with it."""
        if self._process and self._process.poll() is not None:
            self.close()
        self._start()

    def _start(self) -> None:
        if self._process:
            return
        self._control, theirs = socket.socketpair()
        self._complaints = os.memfd_create("launcher")
        ourselves = os.pidfd_open(os.getpid())
        passed = (theirs.fileno(), ourselves)
        try:
            self._process = subprocess.Popen(
                [*PYTHON, "-c", _START, LIB, *map(str, passed)],
                env={},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._complaints,
                pass_fds=passed,
                start_new_session=True,
                umask=0o022,
            )
        except OSError:
            self._control.close()
            os.close(self._complaints)
            raise
        finally:
            theirs.close()
            os.close(ourselves)
        self._loaded.clear()

    def preload(self, what: Sequence[str]) -> None:
        """Have it import, meanwhile, what later sandboxes will need."""
        if new := [name for name in what if name not in self._loaded]:
            self._loaded.update(new)
            with suppress(OSError):
                wire.send(self._control, {"preload": new})

    def preload_pytest(self, words: Sequence[str]) -> None:
        """Start on the slowest import if one of these words names a task that seems to need it."""
        for word in words:
            path = os.path.join(word, "task.toml")
            if os.path.isfile(path):
                with suppress(OSError), open(path, "rb") as file:
                    self.preload(["pytest itself"] if b"pytest" in file.read(1 << 16) else [])

    def fork(
        self, fds: Mapping[str, int], *, full: bool, idmap: tuple[int, int] | None
    ) -> tuple[int, int]:
        """The PID and a pidfd of a new init, which waits. `OSError` is the kernel's refusal."""
        deadline = time.monotonic() + _ANSWER_S
        request = {"fds": list(fds), "full": full, "idmap": idmap}
        try:
            wire.send(self._control, request, list(fds.values()), deadline)
            reply, passed = wire.receive_with_fds(self._control, deadline)
        except OSError:
            raise HarnessError(self._post_mortem()) from None
        except BaseException:
            # Its answer would be taken for the next request's.
            self._control.shutdown(socket.SHUT_RDWR)
            raise
        if "failed" in reply:
            raise OSError(reply["failed"])
        return reply["pid"], passed[0]

    def _post_mortem(self) -> str:
        said = os.pread(self._complaints, 1 << 16, 0).decode(errors="replace").splitlines()
        if not said:
            return "the launcher was killed or stopped answering. Run the task again."
        return (
            f"the launcher failed: {said[-1]}. Install the harness and its dependencies in a "
            "virtual environment; python-prctl needs libcap2."
        )

    def close(self) -> None:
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
        os.close(self._complaints)
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)

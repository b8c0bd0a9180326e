"""One sandbox, from the harness's side: starting it, hearing from its init, and seeing it end."""

import json
import os
import select
import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

from harness_helpers.privileged import wire

from harness.errors import HarnessFault
from harness.forks import socket_pair
from harness.sandbox.launcher import Launcher

START_S = 120
END_S = 15


class SetupFailed(HarnessFault):
    def __init__(self, cause: str, stage: str = "sandbox") -> None:
        super().__init__(f"a sandbox could not be set up: {cause}. `harness doctor` says more.")
        self.cause = cause
        self.stage = stage
        """The step that failed: `sandbox`, `overlay`, or `clone`, which is editing the clone."""


class InitRecord(Protocol):
    """Where each init is written down, so that teardown can find it."""

    def record_started(self, pid: int, pidfd: int) -> None:
        """Record a new init. It starts nothing until this returns."""

    def record_ended(self, pid: int) -> None:
        """Record that the sandbox is proven empty."""


@dataclass(eq=False, repr=False)
class Spec:
    """What the init and its payload are told. harness_helpers reads these names."""

    role: str
    uid: int | None
    full: bool
    cwd: str = "/"
    lib: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    view: Sequence[tuple[object, ...]] = ()
    readable: Sequence[str] = ()
    writable: Sequence[str] = ()
    own_network: bool = False
    """Whether the init waits for `Sandbox.join`."""
    sockets: bool = True
    cgroups: Sequence[str] = ()
    rlimits: Mapping[str, int] = field(default_factory=dict)
    edits: Sequence[Sequence[object]] = ()
    config: Mapping[str, object] = field(default_factory=dict)
    first_id: int | None = None
    """In an image: the host's id for its root, where the leased range begins."""
    account: Sequence[object] | None = None
    """In an image: the `Account` that the payload takes."""
    moved_library: tuple[str, str] | None = None
    """In an image: the folder of Python's standard library on the host, and in the sandbox."""


class Sandbox:
    def __init__(self, pid: int, pidfd: int, channel: socket.socket, full: bool) -> None:
        self.pid = pid
        self.channel = channel
        self._pidfd = pidfd
        self._full = full
        self._empty = False
        self._aborted = False
        self.proven = False
        self.cpu_s = 0.0
        self.peak_kb = 0

    def join(self, network: int) -> None:
        """An init that has failed meanwhile says why at `await_ready`."""
        with suppress(OSError):
            wire.send(self.channel, {"network": True}, [network], time.monotonic() + START_S)

    def await_ready(self) -> None:
        news = self._hear(time.monotonic() + START_S)
        if "failed" in news:
            raise SetupFailed(news["failed"], news["stage"])
        if "ready" not in news:
            raise HarnessFault("a sandbox was ended from outside. Run the task again.")

    def status(self, deadline: float) -> int:
        """The payload's exit status, negative for a signal."""
        news = self._hear(deadline)
        if "status" not in news:
            raise HarnessFault("a sandbox was ended from outside. Run the task again.")
        return int(news["status"])

    def _hear(self, deadline: float) -> wire.Message:
        try:
            news = wire.receive(self.channel, deadline)
        except OSError:
            raise HarnessFault(
                "a sandbox's init was killed or stopped answering. Run the task again."
            ) from None
        self._note(news)
        return news

    def _note(self, news: wire.Message) -> None:
        if "empty" in news:
            self._empty, self.cpu_s, self.peak_kb = True, news["cpu_s"], news["peak_kb"]

    def is_running(self) -> bool:
        return not readable([self._pidfd], 0)

    def was_ended_from_outside(self, wait_s: float) -> bool:
        """Whether the init is gone though nobody asked. A sandbox's own processes cannot do that.

        An init that lives reports its payload's exit, which takes at most `wait_s` to arrive.
        """
        if not readable([self.channel.fileno()], wait_s):
            return False
        try:
            news = self._hear(time.monotonic() + END_S)
        except HarnessFault:
            news = {}
        return "status" not in news and not self._aborted

    def abort(self) -> None:
        """Tell the init to end everything. Safe from any thread."""
        self._aborted = True
        with suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)

    def end(self) -> bool:
        """End it, and say whether it is proven empty."""
        self.abort()
        deadline = time.monotonic() + END_S
        try:
            while True:
                self._note(wire.receive(self.channel, deadline))
        except OSError as error:
            closed = isinstance(error, ConnectionError)
        exited = closed and bool(readable([self._pidfd], deadline - time.monotonic()))
        # A namespace's init exits after all else in it. A subreaper has to say so.
        self.proven = exited and (self._full or self._empty)
        return self.proven


@contextmanager
def started(
    launcher: Launcher,
    record: InitRecord | None,
    spec: Spec,
    fds: Mapping[str, int],
    idmap: tuple[int, ...] | None = None,
    complete: Callable[[Spec], Mapping[str, int]] = lambda spec: {},
) -> Iterator[Sandbox]:
    """A sandbox that is being built, until `await_ready` returns. It is ended on the way out.

    `complete` is called while the init starts. It may add to `spec`, and returns more descriptors.
    """
    with ExitStack() as stack:
        channel, theirs = socket_pair()
        stack.enter_context(channel)
        with theirs:
            try:
                pid, pidfd = launcher.fork(
                    {**fds, "channel": theirs.fd}, full=spec.full, idmap=idmap
                )
            except OSError as error:
                stage = "overlay" if idmap else "sandbox"
                raise SetupFailed(str(error), stage) from None
        stack.callback(os.close, pidfd)
        sandbox = Sandbox(pid, pidfd, channel, spec.full)
        try:
            if record:
                record.record_started(pid, pidfd)
            more = complete(spec)
            with memory_file(json.dumps(vars(spec)).encode()) as description, suppress(OSError):
                passed = {**more, "spec": description}
                wire.send(channel, {"go": True, "fds": list(passed)}, list(passed.values()))
            yield sandbox
        finally:
            if sandbox.end() and record:
                record.record_ended(pid)


@contextmanager
def memory_file(*pieces: bytes) -> Iterator[int]:
    with open(os.memfd_create("harness"), "w+b") as file:
        file.writelines(pieces)
        file.seek(0)
        file.flush()
        yield file.fileno()


def readable(fds: Sequence[int], timeout_s: float) -> set[int]:
    poll = select.poll()
    for fd in fds:
        poll.register(fd, select.POLLIN)
    return {fd for fd, _ in poll.poll(min(max(timeout_s, 0), 2_000_000) * 1000)}


class Pipe:
    """A pipe from a sandbox to the harness."""

    def __init__(self, *, reopenable: bool) -> None:
        self.fd, self.far_end = os.pipe()
        self._open = [self.fd, self.far_end]
        os.set_blocking(self.fd, False)
        if reopenable:
            # Writing to /dev/stdout opens the pipe anew, which its mode would deny to another uid.
            os.fchmod(self.fd, 0o622)

    def handed_over(self) -> None:
        self._open.remove(self.far_end)
        os.close(self.far_end)

    def read(self) -> bytes | None:
        """What is there now: b"" at the end, None if a writer remains and has written nothing."""
        try:
            return os.read(self.fd, 1 << 20)
        except BlockingIOError:
            return None

    def __enter__(self) -> "Pipe":
        return self

    def __exit__(self, *exception: object) -> None:
        for fd in self._open:
            os.close(fd)

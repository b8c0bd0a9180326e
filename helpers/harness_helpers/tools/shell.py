"""Running shell commands: each in a session of its own, with nothing to read from."""

import fcntl
import os
import select
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from harness_helpers import accounts
from harness_helpers.excerpt import Excerpt
from harness_helpers.runner.interpreter import which

OUTPUT_SIDE = 16 << 10
GRACE_S = 1.0
_MAX_ARGUMENT = 100_000
_MAX_BACKGROUND_PIPES = 256
_IGNORED_HERE = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ)
_SCRIPT_FD = 9
_NARROW_PIPE, _WIDE_PIPE = 1 << 16, 1 << 20
_PAUSE_S = 0.0005


class _Reader:
    """Passes what a command writes to `pipe` on to `take`."""

    def __init__(self, pipe: int, take: Callable[[bytes], None]) -> None:
        self.take = take
        self._pipe = pipe
        self._total = 0
        self._size = _NARROW_PIPE

    def read(self) -> bool:
        """Read once, and say whether there was anything.

        Waking for each write of a flood would take most of a core from the command. So after the
        first megabyte the pipe is widened, and gets a moment to fill between reads.
        """
        data = os.read(self._pipe, self._size)
        self.take(data)
        self._total += len(data)
        if self._size == _WIDE_PIPE and 0 < len(data) < _WIDE_PIPE // 2:
            time.sleep(_PAUSE_S)
        elif self._size == _NARROW_PIPE and self._total > _WIDE_PIPE:
            with suppress(OSError):
                self._size = fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, _WIDE_PIPE)
        return bool(data)


class Shells:
    """Starts the worker's commands, and keeps reading from those that stay in the background."""

    def __init__(self, link: int) -> None:
        """A message that arrives on `link` during a command ends it, as its time-out would."""
        self._link = link
        self._env = dict(os.environb)
        self._shell = which("bash") or which("bash", os.defpath) or "/bin/sh"
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        self._poll = select.poll()
        self._background: list[int] = []
        """Pipes that children of earlier calls still write to. Closing one would kill them."""

    def run(self, command: str, timeout_s: float) -> tuple[bool, str]:
        """The `bash` tool: whether the command succeeded, and an excerpt of its output."""
        output = Excerpt(OUTPUT_SIDE)
        status = self.supervise(
            lambda ends: self.spawn(command, self._nothing, ends[0]), [output.add], timeout_s
        )
        text = str(output)
        if status == 0:
            return True, text
        ending = f"timed out after {timeout_s:g} s" if status is None else f"exit status {status}"
        return False, text + ("\n" if text[-1:] not in ("", "\n") else "") + f"[{ending}]"

    def supervise(
        self,
        start: Callable[[list[int]], int],
        takers: Sequence[Callable[[bytes], None]],
        timeout_s: float,
    ) -> int | None:
        """Give `start` a pipe for each taker, and wait for its process. None is a time-out."""
        pipes = [os.pipe() for _ in takers]
        try:
            pid = start([end for _, end in pipes])
        except BaseException:
            for pipe, _ in pipes:
                os.close(pipe)
            raise
        finally:
            for _, end in pipes:
                os.close(end)
        readers = {pipe: _Reader(pipe, take) for (pipe, _), take in zip(pipes, takers, strict=True)}
        exited = os.pidfd_open(pid)
        in_time = self._collect(exited, readers, timeout_s, self._link)
        if not in_time:
            _signal_session(pid, signal.SIGTERM)
            self._collect(exited, readers, GRACE_S)
            for _ in range(200):
                if not _signal_session(pid, signal.SIGKILL):
                    break
                time.sleep(0.005)
        status = exit_status(pid)
        os.close(exited)
        for pipe, reader in readers.items():
            self._drain_and_release(pipe, reader.take)
        return status if in_time else None

    def start(
        self,
        path: str,
        argv: Sequence[str | bytes],
        streams: Sequence[tuple[int, int]],
        env: Mapping[str, str],
    ) -> int:
        """Start a program in a new session. `streams` pairs each descriptor with its number."""
        extra = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        return os.posix_spawn(
            path,
            list(map(os.fsencode, argv)),
            self._env | extra,
            file_actions=[(os.POSIX_SPAWN_DUP2, *pair) for pair in streams],
            setsid=True,
            setsigdef=_IGNORED_HERE,
        )

    def spawn(
        self, command: str, stdin: int, output: int, env: Mapping[str, str] | None = None
    ) -> int:
        text = os.fsencode(command)
        streams = [(stdin, 0), (output, 1), (output, 2)]
        script = None
        if len(text) > _MAX_ARGUMENT:
            script = os.memfd_create("command")
            os.pwrite(script, text, 0)
            streams.append((script, _SCRIPT_FD))
            text = b'eval "exec %d<&-; $(cat <&%d)"' % (_SCRIPT_FD, _SCRIPT_FD)
        try:
            argv = [os.path.basename(self._shell).encode(), b"-c", text]
            return self.start(self._shell, argv, streams, env or {})
        finally:
            if script is not None:
                os.close(script)

    def idle_until_readable(self, *fds: int, timeout_s: float | None = None) -> set[int]:
        """Wait for any of `fds`, and return the ready ones: none, if the time ran out."""
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        for fd in fds:
            self._poll.register(fd, select.POLLIN)
        try:
            while True:
                left = None if deadline is None else max(deadline - time.monotonic(), 0) * 1000
                ready = {fd for fd, _ in self._poll.poll(left)}
                for pipe in ready.difference(fds):
                    if os.read(pipe, _NARROW_PIPE):
                        _narrow(pipe)
                    else:
                        self._forget(pipe)
                if left == 0 or not ready.isdisjoint(fds):
                    return ready.intersection(fds)
        finally:
            for fd in fds:
                self._poll.unregister(fd)

    def _collect(
        self, exited: int, readers: Mapping[int, _Reader], timeout_s: float, *stops: int
    ) -> bool:
        """Read until the process exits, not until its pipes close: a child may keep them open."""
        deadline = time.monotonic() + timeout_s
        watched = [exited, *readers, *stops]
        while (left := deadline - time.monotonic()) > 0:
            ready = self.idle_until_readable(*watched, timeout_s=left)
            if exited in ready:
                return True
            if ready.intersection(stops):
                break
            for pipe in ready:
                if not readers[pipe].read():
                    watched.remove(pipe)
        return False

    def _drain_and_release(self, pipe: int, take: Callable[[bytes], None]) -> None:
        """Take what the pipe holds now. If a child can still write, later output is discarded."""
        os.set_blocking(pipe, False)
        with suppress(BlockingIOError):
            data = os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
            take(data)
            if not data or not os.read(pipe, 1):
                os.close(pipe)
                return
        _narrow(pipe)
        self._background.append(pipe)
        self._poll.register(pipe, select.POLLIN)
        if len(self._background) > _MAX_BACKGROUND_PIPES:
            self._forget(self._background[0])

    def _forget(self, pipe: int) -> None:
        self._background.remove(pipe)
        self._poll.unregister(pipe)
        os.close(pipe)


def _narrow(pipe: int) -> None:
    """Wide pipes that were kept would use up a uid's pipe memory. It fails while one is full."""
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _NARROW_PIPE)


def exit_status(pid: int) -> int:
    """Reap a process. As in a shell, one that was killed gives 128 plus the signal's number."""
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status if status >= 0 else 128 - status


def _signal_session(session: int, number: int) -> bool:
    """Signal the call's processes and their children, and say whether any was alive."""
    parents, members = {}, []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent, _, its_session = file.read().rpartition(b")")[2].split()[:4]
            if state == b"Z":
                continue
            if int(its_session) == session:
                members.append(int(name))
            else:
                parents[int(name)] = int(parent)
    for member in members:
        members += [child for child, parent in parents.items() if parent == member]
    # In an image, a command may have become another user, as with sudo.
    with accounts.acting_as(accounts.ROOT):
        for pid in (-session, *members):
            with suppress(OSError):
                os.kill(pid, number)
    return bool(members)

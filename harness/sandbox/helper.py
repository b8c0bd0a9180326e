"""The harness's side of the filesystem helper. Its replies are untrusted input."""

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from harness_helpers.privileged import wire

from harness.errors import HarnessFault, WorkerLost
from harness.sandbox.sandbox import Pipe, memory_file, readable

GRACE_S = 10
"""How long after a call's own time-out the helper is given up."""


MAX_EXEC_BYTES = 64 << 20
"""How much of each of a program's two output streams `exec` keeps."""
_STOP_POLL_S = 0.1
_NOT_STARTED = 127


class Helper:
    """Sends requests to the helper, one at a time. Each raises `WorkerLost` if it is gone."""

    def __init__(self, link: socket.socket, timeout_s: float) -> None:
        self._link = link
        self._timeout_s = timeout_s
        self._stop = threading.Event()

    def call(self, tool: str, args: Mapping[str, Any], fds: Sequence[int] = ()) -> tuple[bool, str]:
        reply = self._ask(tool, args, fds)
        return reply["ok"], reply["output"]

    def probe(self, hidden: Sequence[str], system: Sequence[str]) -> dict[str, Any]:
        """What the helper sees. It can be believed only before the worker's first command."""
        return dict(self._ask("probe", {"hidden": hidden, "system": system}).get("seen", {}))

    def is_alive(self) -> bool:
        """The helper is undumpable, so while it lives, no code of the worker's can run as it."""
        # A reply that nobody waited for makes the link readable, and is no sign of death.
        poll = select.poll()
        poll.register(self._link, select.POLLRDHUP)
        return not poll.poll(0)

    def put(self, path: str, data: bytes, executable: bool) -> tuple[bool, str]:
        with memory_file(data) as content:
            return self.call("put", {"path": path, "executable": executable}, [content])

    def exec(
        self, args: Mapping[str, object], stdin: bytes, timeout_s: float
    ) -> tuple[int, bytes, bytes, bool, bool]:
        """A program's status, its two output streams, and whether it timed out or was cut."""
        with Pipe(reopenable=False) as out, Pipe(reopenable=False) as err:
            kept = {out: bytearray(), err: bytearray()}

            def drain() -> None:
                for pipe, data in kept.items():
                    while piece := pipe.read():
                        data += piece[: MAX_EXEC_BYTES + 1 - len(data)]

            with memory_file(stdin) as source:
                request = {"tool": "exec", "args": {**args, "timeout_s": timeout_s}}
                self._begin(request, [source, out.far_end, err.far_end])
            # The far ends stay open here, so that a pipe is readable only when it holds data.
            reply = self._await_reply(timeout_s, [out.fd, err.fd], drain)
            drain()
        status, timed_out = _status(reply), reply.get("timed_out")
        if not isinstance(timed_out, bool):
            raise WorkerLost("the helper's reply made no sense")
        stdout, stderr = (bytes(data[:MAX_EXEC_BYTES]) for data in kept.values())
        return status, stdout, stderr, timed_out, max(map(len, kept.values())) > MAX_EXEC_BYTES

    def stop_command(self) -> None:
        """From any thread: have the command that is running now ended, as by its time-out."""
        self._stop.set()

    def run_program(
        self,
        args: Mapping[str, object],
        stdin: bytes,
        on_output: Callable[[bytes], None],
        on_ask: Callable[[], Mapping[str, object]],
        deadline: float,
        stop: threading.Event,
    ) -> int | None:
        with Pipe(reopenable=True) as output, memory_file(stdin) as source:
            self._send({"tool": "program", "args": args}, [source, output.far_end])
            output.handed_over()
            watched = [self._link.fileno(), output.fd]
            while not stop.is_set() and (left := deadline - time.monotonic()) > 0:
                ready = readable(watched, min(left, 0.1))
                data = output.read() if output.fd in watched else None
                if data:
                    on_output(data)
                elif data is not None:
                    watched.remove(output.fd)
                if self._link.fileno() in ready:
                    reply = self._receive(time.monotonic() + GRACE_S)
                    if "ask" not in reply:
                        return _status(reply, default=_NOT_STARTED)
                    self._send(on_ask())
        return None

    @contextmanager
    def terminal(self, term: str, size: tuple[int, int]) -> Iterator[int]:
        """Start a shell, and yield its terminal's master side.

        The helper passes a descriptor up, so call this before any code of the worker's has run.
        """
        self._send({"tool": "terminal", "args": {"term": term, "size": size}})
        reply, fds = wire.receive_with_fds(self._link, time.monotonic() + GRACE_S)
        if not fds:
            raise HarnessFault(f"the sandbox has no terminal to give: {reply.get('output')}.")
        try:
            yield fds[0]
        finally:
            os.close(fds[0])

    def terminal_has_ended(self) -> bool:
        """Whether the shell has exited, or the helper is gone."""
        return bool(readable([self._link.fileno()], 0))

    def terminal_status(self) -> int:
        return _status(self._receive(time.monotonic() + GRACE_S), default=_NOT_STARTED)

    def _ask(self, tool: str, args: Mapping[str, Any], fds: Sequence[int] = ()) -> wire.Message:
        timeout_s = args.get("timeout_s", max(self._timeout_s, 5))
        self._begin({"tool": tool, "args": args, "timeout_s": timeout_s}, fds)
        reply = self._await_reply(timeout_s)
        if not isinstance(reply.get("ok"), bool) or not isinstance(reply.get("output"), str):
            raise WorkerLost("the helper's reply made no sense")
        return reply

    def _begin(self, request: Mapping[str, object], fds: Sequence[int]) -> None:
        self._stop.clear()
        self._send(request, fds)

    def _await_reply(
        self, timeout_s: float, pipes: Sequence[int] = (), drain: Callable[[], None] = lambda: None
    ) -> wire.Message:
        deadline = time.monotonic() + timeout_s + GRACE_S
        link, stopping = self._link.fileno(), False
        while link not in readable([link, *pipes], _STOP_POLL_S) and time.monotonic() < deadline:
            drain()
            if self._stop.is_set() and not stopping:
                self._send({"tool": "stop"})
                stopping = True
        return self._receive(deadline)

    def _send(self, message: Mapping[str, object], fds: Sequence[int] = ()) -> None:
        try:
            wire.send(self._link, message, fds, time.monotonic() + GRACE_S)
        except OSError:
            raise WorkerLost("the helper is gone") from None

    def _receive(self, deadline: float) -> wire.Message:
        try:
            return wire.receive(self._link, deadline)
        except TimeoutError:
            raise WorkerLost("the helper stopped answering") from None
        except OSError:
            raise WorkerLost("the helper is gone") from None


def _status(reply: wire.Message, default: int | None = None) -> int:
    """The exit status in a reply. A reply about a program that could not start has none."""
    status = reply.get("status", default)
    if type(status) is not int or not 0 <= status <= 255:
        raise WorkerLost("the helper's reply made no sense")
    return status

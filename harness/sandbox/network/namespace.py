"""A network namespace with loopback and nothing else, made and inspected from the root side."""

import os
import socket
import threading
from collections.abc import Callable
from typing import TypeVar

from harness_helpers.privileged import syscalls

from harness.errors import describe
from harness.sandbox.network import links
from harness.sandbox.sandbox import SetupFailed

T = TypeVar("T")
_WAIT_S = 60


class NetworkNamespace:
    """A new namespace with no name. It lasts while this is open, or a sandbox is in it."""

    def __init__(self, *, read_back: bool = False) -> None:
        self.links: list[str] = []
        self.routes: list[str] = []
        self.fd = _in_new_thread(lambda: self._create(read_back))

    def _create(self, read_back: bool) -> int:
        syscalls.unshare(syscalls.CLONE_NEWNET)
        links.bring_up_loopback()
        if read_back:
            self.links, self.routes = links.links_and_routes()
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

    def call_inside(self, action: Callable[[], T]) -> T:
        def inside() -> T:
            syscalls.setns(self.fd, syscalls.CLONE_NEWNET)
            return action()

        return _in_new_thread(inside)

    def listen(self) -> socket.socket:
        return self.call_inside(listen_on_loopback)

    def __enter__(self) -> "NetworkNamespace":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.fd)


def listen_on_loopback() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0), backlog=128)


def _in_new_thread(action: Callable[[], T]) -> T:
    """Run `action` in a new thread, so that the caller's network namespace stays as it is."""
    results: list[T] = []
    errors: list[Exception] = []

    def act() -> None:
        try:
            results.append(action())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=act, name="network", daemon=True)
    thread.start()
    thread.join(_WAIT_S)
    if results:
        return results[0]
    cause = describe(errors[0]) if errors else f"no answer in {_WAIT_S} s"
    raise SetupFailed(f"for its network namespace, {cause}")

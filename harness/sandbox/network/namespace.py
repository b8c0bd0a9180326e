"""A network namespace with loopback and nothing else, made and inspected from the root side."""

import os
import socket
import threading
from collections.abc import Callable
from typing import TypeVar

from harness_helpers.privileged import syscalls

from harness.errors import describe
from harness.sandbox.network import netlink
from harness.sandbox.sandbox import SetupFailed

T = TypeVar("T")
_WAIT_S = 60


class Network:
    """The namespace lasts while this is open or a sandbox is in it. It has no name on the host."""

    def __init__(self, *, read_back: bool = False) -> None:
        self.links: list[str] = []
        self.routes: list[str] = []
        self.fd = _in_new_thread(lambda: self._create(read_back))

    def _create(self, read_back: bool) -> int:
        syscalls.unshare(syscalls.CLONE_NEWNET)
        netlink.bring_up_loopback()
        if read_back:
            self.links, self.routes = netlink.links_and_routes()
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

    def listen(self) -> socket.socket:
        def inside() -> socket.socket:
            syscalls.setns(self.fd, syscalls.CLONE_NEWNET)
            return listen_on_loopback()

        return _in_new_thread(inside)

    def __enter__(self) -> "Network":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.fd)


def listen_on_loopback() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0), backlog=128)


def _in_new_thread(action: Callable[[], T]) -> T:
    """A namespace belongs to a thread, so the caller's is never changed."""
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

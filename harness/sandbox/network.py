"""A network namespace with loopback and nothing else, made and inspected from the root side."""

import os
import socket
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from harness_helpers import syscalls

from harness.errors import describe
from harness.sandbox import netlink
from harness.sandbox.sandbox import SetupFailed

T = TypeVar("T")
_WAIT_S = 60
_IFF_UP = 1
_LOOPBACK_INDEX = 1


class Network:
    """The namespace lasts while this is open or a sandbox is in it. It has no name on the host."""

    def __init__(self, *, read_back: bool = False) -> None:
        self.links: list[str] = []
        self.routes: list[str] = []
        self.fd = _in_new_thread(lambda: self._create(read_back))

    def _create(self, read_back: bool) -> int:
        syscalls.unshare(syscalls.CLONE_NEWNET)
        client, refusal = netlink.load()
        try:
            # Opened after the unshare: a handle acts on the namespace that it was opened in.
            with client(groups=0) as route:
                route.link("set", index=_LOOPBACK_INDEX, state="up")
                if read_back:
                    self._read_back(route)
        except refusal as error:
            reason = os.strerror(error.code)
            raise OSError(error.code, f"bringing up loopback failed ({reason})") from None
        return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

    def _read_back(self, route: Any) -> None:
        names = {}
        for link in route.get_links():
            # Some kernels give every namespace tunnel devices, which are down and lead nowhere.
            if link["flags"] & _IFF_UP:
                names[link["index"]] = link.get_attr("IFLA_IFNAME")
        self.links = list(names.values())
        for entry in route.get_routes(family=socket.AF_UNSPEC):
            place = entry.get_attr("RTA_DST")
            to = f"{place}/{entry['dst_len']}" if place else "default"
            self.routes.append(f"{to} dev {names.get(entry.get_attr('RTA_OIF'), '?')}")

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
    """A namespace belongs to a thread, so the caller's is never changed. Nor is its event loop."""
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

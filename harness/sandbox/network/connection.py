"""A network policy in force: a namespace, and a proxy on its loopback where one is needed."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Protocol

from harness import task
from harness.sandbox.network.namespace import NetworkNamespace, listen_on_loopback
from harness.sandbox.sandbox import Sandbox


class Events(Protocol):
    """What the proxy needs of a journal."""

    def event(self, type: str, /, **fields: object) -> None: ...


class Connection:
    """The network of one or more sandboxes. `env` has the variables that lead to its proxy."""

    def __init__(self, host: bool, private: bool, stack: ExitStack, read_back: bool) -> None:
        self.host = host
        """Whether it is the host's own network."""
        self.private = private
        """Whether it is a namespace of its own. At the reduced level it may be neither."""
        self._stack = stack
        self._read_back = read_back
        self.env: dict[str, str] = {}

    @cached_property
    def network(self) -> NetworkNamespace | None:
        """The namespace. It is made on first use, so while a sandbox's mounts are being made."""
        if not self.private:
            return None
        return self._stack.enter_context(NetworkNamespace(read_back=self._read_back))

    def plug_in(self, sandbox: Sandbox) -> None:
        if self.network:
            sandbox.join(self.network.fd)

    def listen(self) -> socket.socket:
        return self.network.listen() if self.network else listen_on_loopback()


def uses_proxy(policy: task.Network) -> bool:
    return policy not in ("none", "host")


@contextmanager
def connect(
    policy: task.Network,
    full: bool,
    journal: Events,
    *,
    read_back: bool = False,
    beside: Connection | None = None,
) -> Iterator[Connection]:
    with ExitStack() as stack:
        connection = Connection(policy == "host", full and policy != "host", stack, read_back)
        if beside:
            connection.host, connection.network = beside.host, beside.network
        if uses_proxy(policy):
            from harness.sandbox.network.proxy import serve_proxy

            listener = stack.enter_context(connection.listen())
            connection.env = _proxy_variables(policy, listener.getsockname()[1])
            stack.enter_context(serve_proxy(listener, policy, journal, connection.network))
        yield connection


def _proxy_variables(allowed: task.Network, port: int) -> dict[str, str]:
    from harness.sandbox.network.rules import is_loopback, rules_for

    env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{port}")
    # A listed loopback address is the host's, and can only be reached through the proxy.
    if not any(is_loopback(host) for host, _ in rules_for(allowed).targets):
        env["NO_PROXY"] = "localhost,127.0.0.1,::1"
    return env | {name.lower(): value for name, value in env.items()}

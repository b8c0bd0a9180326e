"""A network policy, put in force: a namespace, and for a list of hosts a proxy on its loopback."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from harness import task
from harness.sandbox.network import Network, listen_on_loopback


class Events(Protocol):
    def event(self, type: str, /, **fields: object) -> None: ...


@dataclass(frozen=True)
class Connection:
    host: bool
    network: Network | None = None
    env: dict[str, str] = field(default_factory=dict)

    @property
    def fds(self) -> dict[str, int]:
        return {"network": self.network.fd} if self.network else {}

    def listen(self) -> socket.socket:
        return self.network.listen() if self.network else listen_on_loopback()


@contextmanager
def connect(
    policy: task.Network, full: bool, journal: Events, *, read_back: bool = False
) -> Iterator[Connection]:
    if policy == "host" or not full:
        yield Connection(policy == "host")
        return
    with Network(read_back=read_back) as network:
        if isinstance(policy, str):
            yield Connection(False, network)
            return
        from harness.proxy import serve_proxy

        with network.listen() as listener:
            env = _proxy_variables(policy, listener.getsockname()[1])
            with serve_proxy(listener, policy, journal):
                yield Connection(False, network, env)


def _proxy_variables(allowed: list[str], port: int) -> dict[str, str]:
    from harness.proxy.rules import AllowList, is_loopback

    env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{port}")
    # A listed loopback address is the host's, and can only be reached through the proxy.
    if not any(is_loopback(host) for host, _ in AllowList(allowed).targets):
        env["NO_PROXY"] = "localhost,127.0.0.1,::1"
    return env | {name.lower(): value for name, value in env.items()}

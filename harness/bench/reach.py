"""Whoever can talk to a Dask cluster can run code on it, and its workers are root."""

import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from harness.errors import Refusal
from harness.task import Task

_LOOPBACK = "localhost"


def host_of(url: str) -> str:
    try:
        parts = urlsplit(url if "://" in url else f"tcp://{url}")
        if parts.scheme in ("tcp", "tls") and parts.hostname and parts.port:
            return parts.hostname
    except ValueError:
        pass
    raise Refusal(f"{url}: is not a Dask address. Write it like tls://HOST:8786.")


def require_private(url: str, what: str) -> None:
    if _canonical(host_of(url)) != _LOOPBACK and not url.startswith("tls://"):
        raise Refusal(
            f"{what} {url} is not on loopback and has no TLS, so anyone on the network could run "
            "code as root on the workers. Use tls:// with client certificates, or start every "
            "part of the cluster with --host 127.0.0.1."
        )


def require_out_of_reach(task: Task, cluster: Iterable[str]) -> None:
    """Refuse a task whose network could lead to one of these hosts.

    Every port counts, because workers, nannies and dashboards choose theirs at random. A listed
    name that leads to a private address is the proxy's to refuse.
    """
    hosts = {_LOOPBACK, *map(_canonical, cluster)}
    for network in (task.environment.network, *(check.network for check in task.checks)):
        if network == "host":
            raise Refusal(
                f'{task.root.name}: network = "host" would let its sandbox reach the cluster. '
                "List the hosts that it needs, or run it without --scheduler."
            )
        entries = network if isinstance(network, list) else [network]
        if "public" in entries and hosts != {_LOOPBACK}:
            raise Refusal(
                f'{task.root.name}: network = "public" could let its sandbox reach a machine of '
                "the cluster. List the hosts that it needs, or run it without --scheduler."
            )
        for entry in network if isinstance(network, list) else ():
            if _canonical(entry.rpartition(":")[0].strip("[]")) in hosts:
                raise Refusal(
                    f"{task.root.name}: its network lists {entry}, a machine of the cluster. "
                    "Serve that from elsewhere, or run it without --scheduler."
                )


def _canonical(host: str) -> str:
    """One spelling for each address (127.1 and ::ffff:127.0.0.1 alike). No name is looked up."""
    host = host.lower().rstrip(".")
    try:
        found = socket.getaddrinfo(host.encode(), None, flags=socket.AI_NUMERICHOST)
    except OSError:
        return host
    address = ipaddress.ip_address(found[0][4][0])
    address = getattr(address, "ipv4_mapped", None) or address
    return _LOOPBACK if address.is_loopback or address.is_unspecified else str(address)

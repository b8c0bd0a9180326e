"""Which hosts and addresses the proxy may connect to. Nothing here sends a packet."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

_AUTHORITY = re.compile(r"(?:\[([0-9A-Fa-f:.]{2,45})\]|([\w.-]{1,254}))(?::([0-9]{1,5}))?", re.A)
# IPv6 ranges whose last 32 bits are an IPv4 address: mapped, compatible, and NAT64.
_EMBED_IPV4 = [ipaddress.IPv6Network(net) for net in ("::ffff:0:0/96", "::/96", "64:ff9b::/96")]


class Target(NamedTuple):
    """A host and a port that a sandbox asks the proxy for."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_target(authority: str, default_port: int = 0) -> Target:
    """Parse `host:port` into the one spelling that comparisons use. Raises `ValueError`."""
    match = _AUTHORITY.fullmatch(authority)
    port = int(match[3] or default_port) if match else 0
    if not match or not 0 < port < 65536:
        raise ValueError("the target is not host:port")
    host = str(ipaddress.IPv6Address(match[1])) if match[1] else match[2].lower().rstrip(".")
    return Target(host, port)


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        if any(ip in prefix for prefix in _EMBED_IPV4):
            return is_public(str(ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)))
        if ip.is_site_local or ip.is_reserved or ip.sixtofour or ip.teredo:
            return False
    return ip.is_global and not ip.is_multicast


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_own_address(address: str) -> bool:
    """Whether one of this machine's links has the address."""
    import psutil

    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return any(own.address == str(ip) for link in psutil.net_if_addrs().values() for own in link)


def rules_for(policy: str | Iterable[str]) -> "AllowList":
    """The rules of a task's `network`, which is "public" or a list. A list may hold "public"."""
    entries = [policy] if isinstance(policy, str) else list(policy)
    return AnyPublicHost(entries) if "public" in entries else AllowList(entries)


class AllowList:
    """The rules for a list of `host:port`."""

    reason = "listed"
    """What the journal says of a connection that these rules allow."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.targets: set[Target] = set()
        for entry in entries:
            try:
                self.targets.add(parse_target(entry))
            except ValueError:
                continue  # No request can name it either.

    def may_look_up(self, target: Target) -> bool:
        return target in self.targets

    def usable(self, addresses: Iterable[str], port: int) -> list[str]:
        """Of the addresses that a listed name resolves to, those that may be connected to."""
        return [a for a in addresses if is_public(a) or self._is_listed(a, port)]

    def _is_listed(self, address: str, port: int) -> bool:
        return Target(str(ipaddress.ip_address(address)), port) in self.targets


class AnyPublicHost(AllowList):
    """The rules for "public", with any addresses that are listed beside it."""

    reason = "public"

    def may_look_up(self, target: Target) -> bool:
        return True

    def usable(self, addresses: Iterable[str], port: int) -> list[str]:
        # From inside, this machine's public address leads past any firewall in front of it.
        return [
            address
            for address in super().usable(addresses, port)
            if self._is_listed(address, port) or not is_own_address(address)
        ]

"""The links and routes of the calling thread's network namespace.

Every run passes through the first two functions, so they ask the kernel directly: importing
pyroute2 would add about a fifth to a short run. `harness doctor` checks them against pyroute2.
"""

import fcntl
import ipaddress
import socket
import struct
from contextlib import suppress

# These are from netdevice(7). A `struct ifreq` is a name of 16 bytes, then a union of 24.
_SIOCGIFFLAGS, _SIOCSIFFLAGS = 0x8913, 0x8914
_IFF_UP = 0x1
_IFREQ = struct.Struct("16sH22x")
_RTF_REJECT = 0x200


def bring_up_loopback() -> None:
    try:
        _link_flags(_SIOCSIFFLAGS, "lo", _IFF_UP)
    except OSError as error:
        raise OSError(error.errno, f"bringing up loopback failed ({error.strerror})") from None


def links_and_routes() -> tuple[list[str], list[str]]:
    """The links that are up, and the routes of the main IPv4 table and of all IPv6 tables."""
    # Some kernels give every namespace tunnel devices, which are down and lead nowhere.
    links = [
        name for _, name in socket.if_nameindex() if _link_flags(_SIOCGIFFLAGS, name) & _IFF_UP
    ]
    routes = []
    with open("/proc/thread-self/net/route") as table:
        for link, destination, *_, mask, _, _, _ in map(str.split, list(table)[1:]):
            address = ipaddress.IPv4Address(struct.pack("=I", int(destination, 16)))
            routes.append(f"{address}/{int(mask, 16).bit_count()} dev {link}")
    with suppress(FileNotFoundError), open("/proc/thread-self/net/ipv6_route") as table:
        for destination, length, *_, flags, link in map(str.split, table):
            if not int(flags, 16) & _RTF_REJECT:
                address6 = ipaddress.IPv6Address(int(destination, 16))
                routes.append(f"{address6}/{int(length, 16)} dev {link}")
    return links, routes


def links_by_netlink() -> set[str]:
    """Every link that is up, or that a route in any table leads through, as pyroute2 sees it."""
    from pyroute2 import IPRoute

    with IPRoute() as kernel:
        links = list(kernel.get_links())
        routed = {route.get("oif") for route in kernel.get_routes()}
    return {
        link.get("ifname") for link in links if link["flags"] & _IFF_UP or link["index"] in routed
    }


def _link_flags(request: int, name: str, flags: int = 0) -> int:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        answer = fcntl.ioctl(handle, request, _IFREQ.pack(name.encode(), flags))
    return int(_IFREQ.unpack(answer)[1])

"""Loopback and routes of the calling thread's network namespace, by pyroute2's messages.

They go over a plain socket. pyroute2's own client starts an event loop for each namespace, and
importing the whole package takes longer than a short run.
"""

import importlib
import importlib.util
import os
import socket
import struct
import sys
import threading
from functools import cache
from typing import Any

_NEW_LINK, _GET_LINK, _GET_ROUTE = 16, 18, 26
_ERROR, _DONE = 2, 3
_REQUEST, _ACKNOWLEDGE, _DUMP = 0x1, 0x4, 0x300
_UP = 1
_LOOPBACK_INDEX = 1
_CLASSES = ("ifinfmsg", "rtmsg")
_importing = threading.Lock()


def bring_up_loopback() -> None:
    link = _classes()["ifinfmsg"]()
    link.update(index=_LOOPBACK_INDEX, flags=_UP, change=_UP)
    try:
        _exchange(link, _NEW_LINK, _ACKNOWLEDGE)
    except OSError as error:
        raise OSError(error.errno, f"bringing up loopback failed ({error.strerror})") from None


def links_and_routes() -> tuple[list[str], list[str]]:
    # Some kernels give every namespace tunnel devices, which are down and lead nowhere.
    links = _exchange(_classes()["ifinfmsg"](), _GET_LINK, _DUMP)
    names = {link["index"]: link.get_attr("IFLA_IFNAME") for link in links if link["flags"] & _UP}
    routes = []
    for route in _exchange(_classes()["rtmsg"](), _GET_ROUTE, _DUMP):
        place = route.get_attr("RTA_DST")
        to = f"{place}/{route['dst_len']}" if place else "default"
        routes.append(f"{to} dev {names.get(route.get_attr('RTA_OIF'), '?')}")
    return list(names.values()), routes


def _exchange(request: Any, kind: int, flags: int) -> list[Any]:
    request["header"].update(type=kind, flags=_REQUEST | flags)
    request.encode()
    replies: list[Any] = []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(request.data)
        while True:
            data = kernel.recv(1 << 16)
            while data:
                size, kind, _, _, _, code = struct.unpack_from("IHHIIi", data)
                if kind in (_ERROR, _DONE):
                    if code:
                        raise OSError(-code, os.strerror(-code))
                    return replies
                replies.append(type(request)(data[:size]))
                replies[-1].decode()
                data = data[-(-size // 4) * 4 :]


@cache
def _classes() -> dict[str, Any]:
    with _importing:
        spec = None if "pyroute2" in sys.modules else importlib.util.find_spec("pyroute2")
        if not (spec and spec.loader):
            return _import_classes()
        loader = spec.loader
        package = sys.modules["pyroute2"] = importlib.util.module_from_spec(spec)

        def finish_import(name: str) -> object:
            """For a program that uses both the harness and pyroute2."""
            del vars(package)["__getattr__"]
            loader.exec_module(package)
            return getattr(package, name)

        try:
            return _import_classes()
        finally:
            vars(package)["__getattr__"] = finish_import


def _import_classes() -> dict[str, Any]:
    modules = {name: importlib.import_module(f"pyroute2.netlink.rtnl.{name}") for name in _CLASSES}
    return {name: getattr(module, name) for name, module in modules.items()}

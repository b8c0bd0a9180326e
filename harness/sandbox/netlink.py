"""pyroute2's routing client, without the two thirds of that package that it does not need."""

import importlib
import importlib.util
import sys
import threading
from typing import Any

_lock = threading.Lock()


def load() -> tuple[Any, Any]:
    """The classes IPRoute and NetlinkError."""
    with _lock:
        spec = None if "pyroute2" in sys.modules else importlib.util.find_spec("pyroute2")
        if spec and spec.loader:
            loader = spec.loader
            package = sys.modules["pyroute2"] = importlib.util.module_from_spec(spec)

            def finish_import(name: str) -> object:
                """For a program that uses the harness and pyroute2 both."""
                del vars(package)["__getattr__"]
                loader.exec_module(package)
                return getattr(package, name)

            try:
                importlib.import_module("pyroute2.iproute.linux")
            except ImportError:
                loader.exec_module(package)
            else:
                vars(package)["__getattr__"] = finish_import
    routing = importlib.import_module("pyroute2.iproute.linux")
    return routing.IPRoute, importlib.import_module("pyroute2.netlink.exceptions").NetlinkError

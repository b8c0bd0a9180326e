"""A test's subclass of the worker's class.

The subject makes the class, so its instances are the worker's objects like any other. The methods
that the test wrote stay in the check, and the subject calls them back.
"""

from __future__ import annotations

import builtins
import sys
import types
from typing import Any

from harness_helpers.bridge import proxies

__tracebackhide__ = True
# Python wraps these when it finds a real function under the name.
_IMPLIED = {
    "__new__": staticmethod,
    "__init_subclass__": classmethod,
    "__class_getitem__": classmethod,
}


def request(owner: proxies.Owner, name: str, bases: Any, space: Any, options: Any) -> Any:
    """Have the subject make the class that a `class` statement of the check's describes."""
    cell = space.pop("__classcell__", None)
    space.pop("__orig_bases__", None)
    made = owner.ask("subclass", None, name, bases, space, options)
    if cell is not None:
        cell.cell_contents = made
        module = sys.modules.get(space["__module__"])
        if module is not None:
            vars(module).setdefault("super", _super)
    return made


def make(name: str, bases: Any, space: dict[str, Any], options: dict[str, Any]) -> type:
    """The subject's half of `request`."""

    def fill(fresh: Any) -> None:
        for key, value in space.items():
            is_implied = key in _IMPLIED and isinstance(value, proxies.Proxy)
            fresh[key] = _IMPLIED[key](value) if is_implied else value

    return types.new_class(name, bases, options, fill)


def _super(*args: Any) -> Any:
    """`super` for a test module, since a mirror has none of the methods that it would find."""
    if not args:
        frame = sys._getframe(1)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return _Super(args) if isinstance(args[0], proxies.Mirror) else builtins.super(*args)


class _Super:
    """Looks up each attribute with `super` in the subject."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.args = args

    def __getattribute__(self, name: str) -> Any:
        kind, instance = object.__getattribute__(self, "args")
        return proxies.owner_of(kind).ask("super", kind, instance, name)

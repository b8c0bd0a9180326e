"""Stand-ins for the other side's objects and classes.

Each of its classes gets a mirror here, with those special methods that the original has. A mirror
is built from names and a bit mask; all of its code is in this file.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any

__tracebackhide__ = True
# Where a stand-in and a mirror keep the peer that they belong to.
PEER, CLASS_PEER = "_harness_peer", "_harness_class_peer"


def _dunders(names: str, *prefixes: str) -> tuple[str, ...]:
    return tuple(f"__{prefix}{name}__" for name in names.split() for prefix in ("", *prefixes))


COMPARISONS = _dunders("eq ne lt le gt ge")
# What functions, iterators and coroutines need. None of these compares or computes.
LIMITED = _dunders("call iter next await aiter anext")
SPECIALS = (
    *LIMITED,
    *COMPARISONS,
    *_dunders("add sub mul matmul truediv floordiv mod divmod pow", "r", "i"),
    *_dunders("lshift rshift and or xor", "r", "i"),
    *_dunders("neg pos abs invert round trunc floor ceil"),
    *_dunders("bool int float complex index bytes str repr format hash"),
    *_dunders("len getitem setitem delitem contains reversed enter exit aenter aexit"),
)
LIMITED_MASK = (1 << len(LIMITED)) - 1
# Libraries act on other such attributes: they evaluate them, or take them for pointers.
READABLE = {"__name__", "__qualname__", "__version__", "__author__", "__all__", "__members__"}
# By these, asyncio and inspect know a coroutine function that is not a real function.
_COROUTINE_MARKS = {
    "_is_coroutine": ("asyncio.coroutines", "_is_coroutine"),
    "_is_coroutine_marker": ("inspect", "_is_coroutine_mark"),
}
MISSING = object()


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def look_up(kind: type, name: str) -> Any:
    """A special method as Python finds it, or MISSING if only `object` has it."""
    return next((vars(base)[name] for base in kind.__mro__[:-1] if name in vars(base)), MISSING)


def mask_of(kind: type) -> int:
    names = {name for base in kind.__mro__[:-1] for name in vars(base)}
    return sum(1 << bit for bit, name in enumerate(SPECIALS) if name in names)


def peer_of(stand_in: object) -> Any:
    if issubclass(type(stand_in), type):
        return vars(stand_in)[CLASS_PEER]
    return object.__getattribute__(stand_in, PEER)


def ask(stand_in: object, operation: str, *args: object) -> Any:
    return peer_of(stand_in).ask(operation, stand_in, *args)


def get(stand_in: object, name: str) -> Any:
    if name in ("__dataclass_fields__", "__dataclass_params__"):
        return peer_of(stand_in).dataclass_part(stand_in, name)
    if name in _COROUTINE_MARKS:
        module, mark = _COROUTINE_MARKS[name]
        home = sys.modules.get(module)
        if (
            isinstance(stand_in, Mirror)
            or not callable(stand_in)
            or ask(stand_in, "awaits") is not True
        ):
            raise AttributeError(name)
        return getattr(home, mark, None) or getattr(home, name)
    if is_dunder(name) and name not in READABLE:
        raise AttributeError(name)
    return ask(stand_in, "get", name)


def docstring(stand_in: object) -> str | None:
    text = ask(stand_in, "get", "__doc__")
    # doctest would run the examples.
    return text.replace(">>>", "> > >") if type(text) is str else None


class Forwarding:
    """Attribute access, for stand-ins of every kind."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        return get(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        ask(self, "set", name, value)

    def __delattr__(self, name: str) -> None:
        ask(self, "delete", name)

    def __dir__(self) -> list[str]:
        return [name for name in ask(self, "dir") if type(name) is str]


class Proxy(Forwarding):
    __slots__ = (PEER, "__weakref__")

    def __copy__(self) -> Any:
        return ask(self, "copy", False)

    def __deepcopy__(self, memo: object) -> Any:
        return ask(self, "copy", True)

    def __reduce_ex__(self, protocol: object) -> Any:
        peer_of(self).refuse(f"pickling a {type(self).__name__}")


def _call(*args: Any, **named: Any) -> Any:
    return ask(args[0], "call", args[1:], named)


def _await(self: object) -> Any:
    return ask(self, "await")
    yield  # Which makes this the generator that `await` wants.


async def as_coroutine(stand_in: Any) -> Any:
    """asyncio takes nothing but the real thing."""
    return await stand_in


def _bind(self: Any, instance: object, owner: object = None) -> Any:
    return self if instance is None else types.MethodType(self, instance)


def _special(name: str) -> Callable[..., Any]:
    def forward(self: object, *args: object) -> Any:
        return peer_of(self).special(self, name, args)

    return forward


_METHODS: dict[str, Any] = {name: _special(name) for name in SPECIALS}
_METHODS.update(__call__=_call, __await__=_await)
_EXTRAS: dict[str, dict[str, Any]] = {
    "function": {"__get__": _bind},
    # So that inspect knows it.
    "generator": {"__class__": property(lambda self: types.GeneratorType)},
}


class Mirror(Forwarding, type):
    """The metaclass of mirrors."""

    def __new__(cls, name: str, bases: tuple[type, ...], space: dict[str, Any]) -> Any:
        if CLASS_PEER not in space:
            base = next(base for base in bases if isinstance(base, Mirror))
            peer_of(base).refuse(f"subclassing {base.__name__}")
        return type.__new__(cls, name, bases, space)

    __call__ = _call

    def __bool__(cls) -> bool:
        return True


# For enumerations, and other classes that are themselves collections.
_COLLECTION = ("__iter__", "__len__", "__getitem__", "__contains__", "__reversed__")
_CollectionMirror = type("Mirror", (Mirror,), {name: _METHODS[name] for name in _COLLECTION})


def mirror(peer: object, name: str, bases: tuple[type, ...], mask: int, flavour: str) -> type:
    space = {name: _METHODS[name] for bit, name in enumerate(SPECIALS) if mask >> bit & 1}
    if "__eq__" in space:
        space.setdefault("__hash__", _METHODS["__hash__"])
    space.update(_EXTRAS.get(flavour, {}))
    space.update(__slots__=(), __module__="subject", __doc__=property(docstring))
    space["__dict__"] = property(lambda self: ask(self, "get", "__dict__"))
    space[CLASS_PEER] = peer
    meta = _CollectionMirror if flavour == "collection" else Mirror
    return meta(name, bases or (Proxy,), space)  # type: ignore[no-any-return]

"""Stand-ins for the other side's objects and classes.

Each of its classes gets a mirror here, with those special methods that the original has. A mirror
is built from names alone. All of its code is in this file, and hands each operation to its `Owner`.
"""

from __future__ import annotations

import abc
import operator
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from harness_helpers.bridge import plain, source

__tracebackhide__ = True
OWNER = "_harness_owner"
MISSING = object()


def _dunders(names: str, *prefixes: str) -> tuple[str, ...]:
    return tuple(f"__{prefix}{name}__" for name in names.split() for prefix in ("", *prefixes))


COMPARISONS = _dunders("eq ne lt le gt ge contains")
CONVERSIONS = _dunders("int float complex index")
TEXTS = _dunders("str repr format")
LAZY = _dunders("next await anext")
SPECIALS = frozenset(
    (
        *(*COMPARISONS, *CONVERSIONS, *TEXTS, *LAZY),
        *_dunders("add sub mul matmul truediv floordiv mod divmod pow", "r", "i"),
        *_dunders("lshift rshift and or xor", "r", "i"),
        *_dunders("neg pos abs invert round trunc floor ceil bool bytes hash fspath"),
        *_dunders("call iter aiter len getitem setitem delitem reversed"),
        *_dunders("enter exit aenter aexit get set delete set_name"),
    )
)


class Shape(NamedTuple):
    """All that crosses of a class."""

    name: str
    qualname: str
    module: str
    bases: tuple[tuple[Any, ...], ...]
    specials: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()
    """The special methods that it sets to None."""
    flavour: str = ""
    standard: tuple[tuple[str, str], ...] = ()
    """The module and name of each library class that it is, or is derived from."""
    is_generic: bool = False
    derived_from: str = ""
    fields: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    """The public names that it defines anew, of the plain type that it is derived from."""


class Owner:
    """The end of the bridge that a stand-in belongs to."""

    def ask(self, operation: str, *args: object) -> Any:
        raise NotImplementedError

    def refuse(self, what: str) -> NoReturn:
        raise NotImplementedError

    def attribute(self, stand_in: object, name: str, caller: types.FrameType) -> Any:
        raise NotImplementedError

    def special(self, stand_in: object, name: str, args: tuple[Any, ...], home: type | None) -> Any:
        """Run a special method. `home` is the base class whose method was named, if one was."""
        raise NotImplementedError

    def call(self, stand_in: object, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
        # As a dict, the keywords would be kept in step for as long as a traceback held them.
        return self.ask("call", stand_in, args, tuple(named.items()))

    def assign(self, stand_in: object, name: str, value: object) -> None:
        self.ask("set", stand_in, name, value)

    def delete(self, stand_in: object, name: str) -> None:
        self.ask("delete", stand_in, name)

    def subclass(self, name: str, bases: tuple[type, ...], space: Any, options: Any) -> Any:
        self.refuse(f"subclassing a class of the check's, as {name} does,")


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def look_up(kind: type, name: str) -> Any:
    """A special method as Python finds it, or MISSING if only `object` has it."""
    return next((vars(base)[name] for base in kind.__mro__[:-1] if name in vars(base)), MISSING)


def has(kind: type, *names: str) -> bool:
    return any(look_up(kind, name) is not MISSING for name in names)


def owner_of(stand_in: object) -> Owner:
    if issubclass(type(stand_in), type):
        return vars(stand_in)[OWNER]  # type: ignore[no-any-return]
    return object.__getattribute__(stand_in, OWNER)  # type: ignore[no-any-return]


class Forwarding:
    """Attribute access, for stand-ins of every kind."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        return owner_of(self).attribute(self, name, sys._getframe(1))

    def __setattr__(self, name: str, value: object) -> None:
        owner_of(self).assign(self, name, value)

    def __delattr__(self, name: str) -> None:
        owner_of(self).delete(self, name)

    def __dir__(self) -> list[str]:
        return [name for name in owner_of(self).ask("dir", self) if type(name) is str]


class _Forwarded:
    """Forwards an attribute that Python would otherwise find on the mirror itself."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, kind: type) -> Any:
        stand_in = kind if instance is None else instance
        return owner_of(stand_in).attribute(stand_in, self._name, sys._getframe(1))


class _ModuleName(str):
    """The `__module__` of a class of callables, each of which has a `__module__` of its own."""

    def __get__(self, instance: object, kind: type) -> Any:
        if instance is None:
            return self
        return owner_of(instance).attribute(instance, "__module__", sys._getframe(1))


class Proxy(Forwarding):
    """The base class of mirrors."""

    def __deepcopy__(self, memo: object) -> Any:
        return owner_of(self).ask("copy", self, True)

    def __reduce_ex__(self, protocol: object) -> Any:
        owner_of(self).refuse(f"pickling a {type(self).__name__}")


def _call(*args: Any, **named: Any) -> Any:
    return owner_of(args[0]).call(args[0], args[1:], named)


def _await(self: object) -> Any:
    return owner_of(self).ask("await", self)
    yield  # This makes the function the generator that `await` wants.


async def as_coroutine(stand_in: Any) -> Any:
    """Wrap a stand-in for asyncio, which takes only a real coroutine."""
    return await stand_in


def _forwarder(name: str, home: list[type]) -> Callable[..., Any]:
    def forward(self: object, *args: object) -> Any:
        # Each mirror has all of its special methods itself, so a base's is run only by name.
        base = home[0] if home and type(self) is not home[0] else None
        return owner_of(self).special(self, name, args, base)

    return forward


def _poses_as(standard: type, is_itself: bool) -> property:
    """A `__class__` that makes `isinstance` agree, and is still the mirror when spelled out."""

    def kind(self: object) -> type:
        is_spelled = source.instruction(sys._getframe(1)) in ("LOAD_ATTR", "LOAD_METHOD")
        return type(self) if is_spelled and not is_itself else standard

    return property(kind)


def _bind(self: Any, instance: object, owner: object = None) -> Any:
    return self if instance is None else types.MethodType(self, instance)


_BY_FLAVOUR: dict[str, dict[str, Any]] = {
    "function": {"__get__": _bind},
    "generator": {
        "__class__": property(lambda self: types.GeneratorType),
        "send": lambda self, value: owner_of(self).ask("next", self, value),
    },
    "mock": {"__class__": property(lambda self: owner_of(self).ask("spec", self) or type(self))},
}
_ALIAS = getattr(types, "GenericAlias", lambda kind, parameters: kind)


class Mirror(Forwarding, type):
    """The metaclass of mirrors."""

    def __new__(cls, name: str, bases: tuple[type, ...], space: Any, **options: Any) -> Any:
        if OWNER in space:
            return type.__new__(cls, name, bases, space)
        base = next(base for base in bases if isinstance(base, Mirror))
        return owner_of(base).subclass(name, bases, space, options)

    __call__ = _call

    def __bool__(cls) -> bool:
        return True


# This is for enumerations, and other classes that are themselves collections.
_COLLECTION = _dunders("iter len getitem contains reversed")
_CollectionMirror = type("Mirror", (Mirror,), {name: _forwarder(name, []) for name in _COLLECTION})


def mirror(owner: Owner, shape: Shape, bases: tuple[type, ...], standard: type | None) -> type:
    home: list[type] = []
    space = _special_methods(shape, home)
    space.update({name: _Forwarded(name) for name in ("__doc__", "__init__", *shape.overrides)})
    space["__dict__"] = property(lambda self: Forwarding.__getattr__(self, "__dict__"))
    space["__module__"] = _ModuleName(shape.module) if "__call__" in space else shape.module
    space.update({"__qualname__": shape.qualname, OWNER: owner})
    space.update({name: property(operator.itemgetter(n)) for n, name in enumerate(shape.fields)})
    if shape.is_generic:
        space["__class_getitem__"] = classmethod(_ALIAS)
    if standard is not None:
        is_itself = (standard.__module__, standard.__name__) == (shape.module, shape.name)
        space["__class__"] = _poses_as(standard, is_itself)
    space.update(_BY_FLAVOUR.get(shape.flavour, {}))
    bases = bases or (Proxy,)
    if shape.derived_from:
        bases += (plain.FIXED[shape.derived_from][0],)
    meta = _CollectionMirror if shape.flavour == "collection" else Mirror
    home.append(meta(shape.name, bases, space))
    if isinstance(standard, abc.ABCMeta):
        standard.register(home[0])
    return home[0]


def _special_methods(shape: Shape, home: list[type]) -> dict[str, Any]:
    space: dict[str, Any] = {name: _forwarder(name, home) for name in shape.specials}
    space.update({n: f for n, f in (("__call__", _call), ("__await__", _await)) if n in space})
    if shape.derived_from:
        # It holds its value, and that decides its hash and what it converts to.
        base = plain.FIXED[shape.derived_from][0]
        space["__hash__"] = base.__hash__
        for name in CONVERSIONS if base in (int, float, complex) else ():
            space.pop(name, None)
    elif "__eq__" in space:
        space.setdefault("__hash__", _forwarder("__hash__", home))
    if "__iter__" in space:
        space["__length_hint__"] = _forwarder("__length_hint__", home)
    # itertools.tee takes an iterator's `__copy__` for a promise that the copy is independent.
    if "__next__" not in space:
        space["__copy__"] = lambda self: owner_of(self).ask("copy", self, False)
    return {**space, **dict.fromkeys(shape.disabled)}

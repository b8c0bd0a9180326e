"""Plain data as JSON, and back. A reader builds only the types in this file's fixed tables.

JSON's scalars stand for themselves. Anything else is an array that starts with a tag. Lists, dicts
and the like are numbered as they are met, which keeps sharing and cycles, and lets a reply say how
a call changed its arguments.
"""

from __future__ import annotations

import collections
import datetime
import operator
import os
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from harness_helpers.bridge.channel import CannotCross, Garbled

if TYPE_CHECKING:
    from harness_helpers.bridge.peer import Peer

MAX_DEPTH = 200
_BIG = 1 << 63
_SCALARS = frozenset({type(None), bool, float, str})


def _numbers(value: Any, *names: str) -> list[Any]:
    return [getattr(value, name) for name in names]


def _zone(value: Any) -> tuple[Any, ...] | None:
    offset = value.utcoffset()
    return None if offset is None else (offset, value.tzname(), getattr(value.tzinfo, "key", None))


def _timezone(offset: datetime.timedelta, name: str | None) -> datetime.tzinfo:
    plain = datetime.timezone(offset)
    return plain if name in (None, plain.tzname(None)) else datetime.timezone(offset, str(name))


def _named_tuple(name: str, fields: tuple[str, ...], *items: object) -> tuple[Any, ...]:
    # Not collections.namedtuple, which would evaluate the names.
    space: dict[str, Any] = {
        field: property(operator.itemgetter(index))
        for index, field in enumerate(fields)
        if not field.startswith("_")
    }
    space["_fields"] = fields
    space["_asdict"] = lambda self: dict(zip(fields, self))
    space["_replace"] = lambda self, **new: type(self)({**self._asdict(), **new}.values())
    return type(name, (tuple,), space)(items)  # type: ignore[no-any-return]


def _uuid(number: int) -> object:
    import uuid

    return uuid.UUID(int=number)


_DAY, _CLOCK = ("year", "month", "day"), ("hour", "minute", "second", "microsecond")
_SPAN = ("start", "stop", "step")
# tag: the type, how to take one apart, and how to put it together. Subclasses come first.
_FIXED: dict[str, tuple[type, Callable[[Any], Iterable[Any]], Callable[..., Any]]] = {
    "tuple": (tuple, tuple.__iter__, lambda *items: items),
    "int": (int, lambda v: [hex(int.__index__(v))], lambda text: int(text, 16)),
    "float": (float, lambda v: [float.hex(v)], float.fromhex),
    "str": (str, lambda v: [str.__getitem__(v, slice(None))], lambda text: "".join([text])),
    "bytes": (bytes, lambda v: [bytes.hex(v)], bytes.fromhex),
    "memoryview": (memoryview, lambda v: [v.tobytes()], memoryview),
    "complex": (complex, lambda v: _numbers(v, "real", "imag"), complex),
    "frozenset": (frozenset, frozenset.__iter__, lambda *items: frozenset(items)),
    "range": (range, lambda v: _numbers(v, *_SPAN), range),
    "slice": (slice, lambda v: _numbers(v, *_SPAN), slice),
    "Decimal": (Decimal, lambda v: [Decimal.__str__(v)], Decimal),
    "Fraction": (Fraction, lambda v: _numbers(v, "numerator", "denominator"), Fraction),
    "datetime": (
        datetime.datetime,
        lambda v: [_zone(v), v.fold, *_numbers(v, *_DAY, *_CLOCK)],
        lambda zone, fold, *parts: datetime.datetime(*parts).replace(tzinfo=zone, fold=fold),
    ),
    "time": (
        datetime.time,
        lambda v: [_zone(v), v.fold, *_numbers(v, *_CLOCK)],
        lambda zone, fold, *parts: datetime.time(*parts).replace(tzinfo=zone, fold=fold),
    ),
    "date": (datetime.date, lambda v: _numbers(v, *_DAY), datetime.date),
    "timedelta": (
        datetime.timedelta,
        lambda v: _numbers(v, "days", "seconds", "microseconds"),
        datetime.timedelta,
    ),
    "timezone": (datetime.timezone, lambda v: [v.utcoffset(None), v.tzname(None)], _timezone),
    "path": (PurePosixPath, lambda v: [os.fspath(v)], PurePosixPath),
    "keys": (type({}.keys()), iter, lambda *items: dict.fromkeys(items).keys()),
    "values": (type({}.values()), iter, lambda *items: dict(enumerate(items)).values()),
    "items": (type({}.items()), iter, lambda *items: dict(items).items()),
    "mappingproxy": (type(vars(type)), lambda v: [dict(v)], type(vars(type))),
}
_MUTABLE: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(list, collections.OrderedDict, collections.defaultdict, collections.Counter, dict),
        *(set, collections.deque, bytearray),
    )
}
_TAGS = {**{row[0]: tag for tag, row in _FIXED.items()}, **{k: t for t, k in _MUTABLE.items()}}
_BUILDERS = {tag: row[2] for tag, row in _FIXED.items()}
_BUILDERS.update(named=_named_tuple, uuid=_uuid)
_CONSTANTS: dict[str, object] = {
    **{kind.__name__: kind for kind in (*_TAGS, bool, object, type, type(None))},
    "NotImplemented": NotImplemented,
    "Ellipsis": ...,
}
_CONSTANT_NAMES = {id(value): name for name, value in _CONSTANTS.items()}


def plain_tag(value: object) -> str | None:
    """The tag of the plain type that this is, or is derived from."""
    return next((_TAGS[kind] for kind in type(value).__mro__ if kind in _TAGS), None)


def is_mutable(value: object) -> bool:
    return plain_tag(value) in _MUTABLE


def contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return list(chain.from_iterable(container.items()))
    return [bytes(container)] if isinstance(container, bytearray) else list(container)


def _refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2]):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(b"".join(items) if isinstance(container, bytearray) else items)


class Encoder:
    def __init__(self, peer: Peer, numbered: Iterable[Any] = ()) -> None:
        self.peer = peer
        self.numbered = list(numbered)
        self.data_only = False
        self.open_errors: list[BaseException] = []
        self._numbers = {id(value): number for number, value in enumerate(self.numbered)}

    def encode(self, value: Any, depth: int = 0, flatten: bool = False) -> Any:
        """`flatten` sends an instance of a plain type's subclass as that plain type."""
        kind = type(value)
        if kind in _SCALARS or (kind is int and -_BIG < value < _BIG):
            return value
        if depth > MAX_DEPTH:
            raise CannotCross(f"data nested more than {MAX_DEPTH} deep")
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)]]
        tag = _TAGS.get(kind)
        if tag is None:
            special = self._special(value, depth)
            if special is not None:
                return special
            tag = plain_tag(value)
            if tag is None or not (flatten or tag == "path" or self.peer.flattens(value)):
                return self.peer.references.describe(value, self, depth)
            if tag == "tuple" and type(getattr(kind, "_fields", None)) is tuple:
                return ["named", *self.each([kind.__name__, kind._fields, *value], depth)]
        if tag in _FIXED:
            return [tag, *self.each(_FIXED[tag][1](value), depth)]
        if tag == "defaultdict":
            setting = self.attempt(value.default_factory, depth, lambda factory: None)
        else:
            setting = value.maxlen if tag == "deque" else None
        self._numbers[id(value)] = len(self.numbered)
        self.numbered.append(value)
        return [tag, setting, self.each(contents(value), depth)]

    def each(self, values: Iterable[Any], depth: int) -> list[Any]:
        encoded = []
        for value in values:
            encoded.append(self.encode(value, depth + 1))
        return encoded

    def _special(self, value: Any, depth: int) -> list[Any] | None:
        if id(value) in _CONSTANT_NAMES:
            return ["constant", _CONSTANT_NAMES[id(value)]]
        kind = type(value)
        if kind.__module__ == "uuid" and kind.__name__ == "UUID":
            return ["uuid", self.encode(value.int)]
        if issubclass(kind, getattr(sys.modules.get("numpy"), "generic", ())):
            return ["same", self.encode(value.item(), depth + 1)]
        return None

    def attempt(self, value: Any, depth: int, instead: Callable[[Any], str | None]) -> Any:
        """Encode what is not worth failing over, or else `instead(value)`."""
        count, was = len(self.numbered), self.data_only
        self.data_only = not self.peer.lends_objects
        try:
            return self.encode(value, depth + 1)
        except CannotCross:
            while len(self.numbered) > count:
                del self._numbers[id(self.numbered.pop())]
            return instead(value)
        finally:
            self.data_only = was

    def changes(self, earlier: list[list[Any]]) -> list[Any]:
        """The new contents of each numbered container that is not as it was `earlier`."""
        changed = []
        for number, old in enumerate(earlier):
            new = contents(self.numbered[number])
            if len(old) != len(new) or not all(map(operator.is_, old, new)):
                changed.append([number, self.each(new, 0)])
        return changed


class Decoder:
    """Raises any kind of `Exception` on what no `Encoder` wrote."""

    def __init__(self, peer: Peer, numbered: Iterable[Any] = (), attribute: bool = False) -> None:
        self.peer = peer
        self.numbered = list(numbered)
        self.attribute = attribute
        """Whether this is an attribute's value, and not something that a call returned."""

    def decode(self, item: Any, depth: int = 0) -> Any:
        if type(item) is not list:
            if type(item) is dict:
                raise Garbled("it sent a value with no tag")
            return item
        # The slack is for what wraps a value, such as a call's tuple of arguments.
        if depth > MAX_DEPTH + 10:
            raise Garbled("it sent data that is nested too deeply")
        tag = item[0]
        if tag in _BUILDERS:
            parts = self.each(item[1:], depth)
            if tag in ("datetime", "time") and parts[0] is not None:
                parts[0] = self._tzinfo(*parts[0])
            # With `bool` in a field of that name, `result.startswith(expected)` would be true.
            if tag == "named" and not self.peer.borrows_objects and any(map(callable, parts)):
                raise CannotCross("a named tuple that holds a callable, without `objects = true`,")
            if tag == "path" and self.peer.trusting:
                return Path(self.peer.place(*parts))
            return _BUILDERS[tag](*parts)
        if tag in _MUTABLE:
            setting = self.decode(item[1], depth + 1)
            if tag == "deque":
                container = collections.deque(maxlen=setting)  # type: ignore[var-annotated]
            else:
                container = _MUTABLE[tag](setting) if tag == "defaultdict" else _MUTABLE[tag]()
            self.numbered.append(container)
            _refill(container, self.each(item[2], depth))
            return container
        if tag == "again":
            return self.numbered[item[1]]
        if tag == "constant":
            return _CONSTANTS[item[1]]
        if tag == "same":
            return self.decode(item[1], depth + 1)
        return self.peer.references.build(item, self, depth)

    def each(self, items: list[Any], depth: int) -> list[Any]:
        decoded = []
        for item in items:
            decoded.append(self.decode(item, depth + 1))
        return decoded

    def _tzinfo(self, offset: Any, name: str | None, key: str | None) -> datetime.tzinfo:
        # A key names a file to open, so the check makes do with the offset.
        if key and self.peer.trusting:
            from zoneinfo import ZoneInfo

            return ZoneInfo(key)
        return _timezone(offset, name)

    def apply(self, changes: list[Any]) -> None:
        for number, items in changes:
            _refill(self.numbered[number], self.each(items, 0))

"""The types that cross by value. A reader builds only the types in these tables."""

from __future__ import annotations

import collections
import datetime
import os
import sys
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Row = tuple[type, Callable[[Any], Iterable[Any]], Callable[..., Any]]

_DAY, _CLOCK = ("year", "month", "day"), ("hour", "minute", "second", "microsecond")
_SPAN = ("start", "stop", "step")


def _attributes(value: Any, *names: str) -> list[Any]:
    return [getattr(value, name) for name in names]


def _timezone(offset: datetime.timedelta, name: str | None) -> datetime.tzinfo:
    unnamed = datetime.timezone(offset)
    return unnamed if name in (None, unnamed.tzname(None)) else datetime.timezone(offset, str(name))


class LocalTime(datetime.tzinfo):
    """What a custom time zone said about one minute. Its rules for other times stay behind."""

    def __init__(self, minute: tuple[int, ...], *answers: Any) -> None:
        self._minute, self._answers = minute, answers

    def __reduce__(self) -> Any:
        return LocalTime, (self._minute, *self._answers)

    def _answer(self, moment: datetime.datetime | None, index: int) -> Any:
        if moment is not None and _minute(moment) != self._minute:
            raise NotImplementedError("the rules of a custom tzinfo cannot cross the bridge")
        return None if moment is None else self._answers[index]

    def utcoffset(self, moment: datetime.datetime | None) -> Any:
        return self._answer(moment, 0)

    def dst(self, moment: datetime.datetime | None) -> Any:
        return self._answer(moment, 1)

    def tzname(self, moment: datetime.datetime | None) -> Any:
        return self._answer(moment, 2)


def _minute(moment: datetime.datetime) -> tuple[int, ...]:
    return tuple(_attributes(moment, *_DAY, "hour", "minute"))


def _zone_of(value: Any) -> Any:
    """The tzinfo of a time or a datetime, or else the parts of a `LocalTime`."""
    zone = value.tzinfo
    if zone is None or type(zone) is datetime.timezone or _is_named_zone(zone):
        return zone
    if value.utcoffset() is None:
        return None
    if zone.utcoffset(None) is not None:
        return _timezone(value.utcoffset(), value.tzname())
    return _minute(value), value.utcoffset(), value.dst(), value.tzname()


def _in_zone(value: Any, zone: Any, fold: int) -> Any:
    return value.replace(tzinfo=LocalTime(*zone) if type(zone) is tuple else zone, fold=fold)


def _is_named_zone(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("zoneinfo"), "ZoneInfo", None) and bool(value.key)


def _named_zone(key: str) -> object:
    # It opens files only under the system's folders of time zones.
    from zoneinfo import ZoneInfo

    return ZoneInfo(key)


def _uuid(number: int) -> object:
    import uuid

    return uuid.UUID(int=number)


def _wrapper(kind: type, name: str, inner: type) -> Row:
    """The row of a `collections` type that keeps its content in one attribute."""

    def build(content: object) -> object:
        if type(content) is not inner:
            raise TypeError("not the content of such a collection")
        made = kind.__new__(kind)  # type: ignore[call-overload]
        setattr(made, name, content)
        return made

    def parts(value: object) -> list[object]:
        content = getattr(value, name)
        return [content if type(content) is inner else inner(content)]

    return kind, parts, build


# By tag: the type, how to take one apart, and how to put it together.
FIXED: dict[str, Row] = {
    "tuple": (tuple, tuple.__iter__, lambda *items: items),
    "int": (int, lambda v: [hex(int.__index__(v))], lambda text: int(text, 16)),
    "float": (float, lambda v: [float.hex(v)], float.fromhex),
    "str": (str, lambda v: [str.__getitem__(v, slice(None))], lambda text: "".join([text])),
    "bytes": (bytes, lambda v: [bytes.hex(v)], bytes.fromhex),
    "memoryview": (memoryview, lambda v: [v.tobytes()], memoryview),
    "complex": (complex, lambda v: _attributes(v, "real", "imag"), complex),
    "frozenset": (frozenset, frozenset.__iter__, lambda *items: frozenset(items)),
    "range": (range, lambda v: _attributes(v, *_SPAN), range),
    "slice": (slice, lambda v: _attributes(v, *_SPAN), slice),
    "Decimal": (Decimal, lambda v: [Decimal.__str__(v)], Decimal),
    "Fraction": (Fraction, lambda v: _attributes(v, "numerator", "denominator"), Fraction),
    "datetime": (
        datetime.datetime,
        lambda v: [_zone_of(v), v.fold, *_attributes(v, *_DAY, *_CLOCK)],
        lambda zone, fold, *parts: _in_zone(datetime.datetime(*parts), zone, fold),
    ),
    "time": (
        datetime.time,
        lambda v: [_zone_of(v), v.fold, *_attributes(v, *_CLOCK)],
        lambda zone, fold, *parts: _in_zone(datetime.time(*parts), zone, fold),
    ),
    "date": (datetime.date, lambda v: _attributes(v, *_DAY), datetime.date),
    "timedelta": (
        datetime.timedelta,
        lambda v: _attributes(v, "days", "seconds", "microseconds"),
        datetime.timedelta,
    ),
    "timezone": (datetime.timezone, lambda v: [v.utcoffset(None), v.tzname(None)], _timezone),
    "path": (PurePosixPath, lambda v: [os.fspath(v), isinstance(v, Path)], PurePosixPath),
    "keys": (type({}.keys()), iter, lambda *items: dict.fromkeys(items).keys()),
    "values": (type({}.values()), iter, lambda *items: dict(enumerate(items)).values()),
    "items": (type({}.items()), iter, lambda *items: dict(items).items()),
    "mappingproxy": (type(vars(type)), lambda v: [dict(v)], type(vars(type))),
    "ChainMap": _wrapper(collections.ChainMap, "maps", list),
    "UserDict": _wrapper(collections.UserDict, "data", dict),
    "UserList": _wrapper(collections.UserList, "data", list),
    "UserString": _wrapper(collections.UserString, "data", str),
}
MUTABLE: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(list, collections.OrderedDict, collections.defaultdict, collections.Counter, dict),
        *(set, collections.deque, bytearray),
    )
}
CHANGEABLE = {*MUTABLE, "ChainMap", "UserDict", "UserList"}
DERIVABLE = ("tuple", "int", "float", "str", "bytes", "frozenset", "complex")
"""A stand-in for an instance of a subclass of one of these really is one, and holds its value."""
TAGS = {**{row[0]: tag for tag, row in FIXED.items()}, **{k: tag for tag, k in MUTABLE.items()}}
BUILDERS = {tag: row[2] for tag, row in FIXED.items()}
BUILDERS.update(uuid=_uuid, zone=_named_zone, same=lambda value: value)
CONSTANTS: dict[str, object] = {
    **{kind.__name__: kind for kind in (*TAGS, bool, object, type, type(None))},
    "NotImplemented": NotImplemented,
    "Ellipsis": ...,
}
CONSTANT_NAMES = {id(value): name for name, value in CONSTANTS.items()}


def tag_of(kind: type) -> str | None:
    """The tag of the plain type that `kind` is, or is derived from."""
    return next((TAGS[base] for base in kind.__mro__ if base in TAGS), None)


def from_optional_module(value: Any) -> tuple[str, object] | None:
    """The tag and the one part of a value whose module is too slow to import in advance."""
    kind = type(value)
    if kind is getattr(sys.modules.get("uuid"), "UUID", None):
        return "uuid", value.int
    if issubclass(kind, getattr(sys.modules.get("numpy"), "generic", ())):
        return "same", value.item()
    return ("zone", value.key) if _is_named_zone(value) else None

"""Values as JSON, and back.

JSON's scalars stand for themselves. Anything else is an array that starts with a tag. Containers
are numbered, which keeps sharing and cycles. What is not plain data is left to `Objects`.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from harness_helpers.bridge import plain
from harness_helpers.bridge.channel import CannotCross, ProtocolError
from harness_helpers.bridge.containers import SharedContainers, contents, refill

MAX_DEPTH = 200
_BIG = 1 << 63
_SCALARS = frozenset({type(None), bool, float, str})


class Objects:
    """One side's way with whatever is not plain data."""

    freezes_results = False
    """Whether the other side is barred from changing a container after a call has returned it."""

    def describe(self, value: Any, encoder: Encoder, depth: int) -> Any:
        raise NotImplementedError

    def build(self, item: list[Any], decoder: Decoder, depth: int) -> Any:
        raise NotImplementedError

    def origin(self, value: object) -> int | None:
        """The other side's number for the object that `value` stands for."""
        raise NotImplementedError

    def path(self, text: str) -> object:
        """What this side gets for the other's `Path`."""
        raise NotImplementedError


class Encoder:
    """Encodes the values of one message."""

    def __init__(self, objects: Objects, shared: SharedContainers) -> None:
        self._objects, self._shared = objects, shared
        self._numbers: dict[int, int] = {}
        self.open_errors: list[BaseException] = []

    def encode(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in _SCALARS or (kind is int and -_BIG < value < _BIG):
            return value
        if depth > MAX_DEPTH:
            raise CannotCross(f"data nested more than {MAX_DEPTH} deep")
        if kind in plain.TAGS:
            origin, item = self._objects.origin(value), self.as_plain(value, depth)
            return item if origin is None else ["yours", origin, item]
        if id(value) in plain.CONSTANT_NAMES:
            return ["constant", plain.CONSTANT_NAMES[id(value)]]
        found = plain.from_optional_module(value)
        if found is not None:
            return [found[0], self.encode(found[1], depth + 1)]
        return self._objects.describe(value, self, depth)

    def as_plain(self, value: Any, depth: int) -> list[Any]:
        """Encode a value as the plain type that it is, or is derived from."""
        tag = plain.TAGS.get(type(value)) or plain.tag_of(type(value))
        if tag in plain.FIXED:
            return [tag, *self.each(plain.FIXED[tag][1](value), depth)]
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)]]
        if tag == "defaultdict":
            setting = self.encode(value.default_factory, depth + 1)
        else:
            setting = value.maxlen if tag == "deque" else None
        number, items = self._shared.share(value)
        self._numbers[id(value)] = number
        return [tag, number, setting, self.each(items, depth)]

    def each(self, values: Iterable[Any], depth: int) -> list[Any]:
        # A comprehension would take one more frame for each level of nesting.
        encoded = []
        for value in values:
            encoded.append(self.encode(value, depth + 1))
        return encoded


class Decoder:
    """Decodes the values of one message. Raises any `Exception` on what no `Encoder` wrote."""

    def __init__(self, objects: Objects, shared: SharedContainers, operation: str = "") -> None:
        self._objects, self._shared = objects, shared
        self._containers: dict[int, Any] = {}
        self._made = 0
        self.operation = operation
        """The request that this message answers, if it answers one of the check's."""

    def decode(self, item: Any, depth: int = 0) -> Any:
        if type(item) is not list:
            if type(item) is dict:
                raise ProtocolError("it sent a value with no tag")
            return item
        # The slack is for what wraps a value, such as a call's tuple of arguments.
        if depth > MAX_DEPTH + 10:
            raise ProtocolError("it sent data that is nested too deeply")
        tag = item[0]
        if tag == "path":
            _, text, is_concrete = item
            return self._objects.path(text) if is_concrete else PurePosixPath(text)
        if tag in plain.BUILDERS:
            return plain.BUILDERS[tag](*self.each(item[1:], depth))
        if tag in plain.MUTABLE:
            return self._container(item, depth)
        if tag == "again":
            return self._containers[item[1]]
        if tag == "constant":
            return plain.CONSTANTS[item[1]]
        return self._objects.build(item, self, depth)

    def each(self, items: list[Any], depth: int) -> list[Any]:
        decoded = []
        for item in items:
            decoded.append(self.decode(item, depth + 1))
        return decoded

    def _container(self, item: list[Any], depth: int) -> Any:
        tag, number, setting, encoded = item
        setting = self.decode(setting, depth + 1)
        entry = self._shared.entries.get(number)
        is_new = entry is None
        if entry is None:
            frozen = self._objects.freezes_results and self.operation not in ("", "get")
            entry = self._shared.add(number, self._make(tag, setting), frozen)
        self._containers[number] = entry.container
        made = self._made
        items = self.each(encoded, depth)
        # A known container is up to date, unless it holds one that was not known.
        if not is_new and self._made == made:
            return entry.container
        if not is_new and entry.frozen:
            entry = self._shared.add(number, self._make(tag, setting), frozen=True)
            self._containers[number] = entry.container
        refill(entry.container, items)
        entry.known = contents(entry.container)
        return entry.container

    def _make(self, tag: str, setting: Any) -> Any:
        self._made += 1
        if tag == "deque":
            return collections.deque(maxlen=setting)
        return plain.MUTABLE[tag](setting) if tag == "defaultdict" else plain.MUTABLE[tag]()

"""Lists, dicts and sets that both sides hold, each side a copy of its own.

Every message says how the sender's copies have changed since its last one. That way
`box.items.append(1)`, or a list that the other side fills later, works as it does in one process.
"""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Iterator
from typing import Any

from harness_helpers.bridge import plain

MAX_KEPT = 200
MAX_KEPT_ITEMS = 20_000
"""Every message compares all that is kept, so only the newest containers outlast their call."""


def contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return list(itertools.chain.from_iterable(list(container.items())))
    return [bytes(container)] if isinstance(container, bytearray) else list(container)


def refill(container: Any, items: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2]):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(b"".join(items) if isinstance(container, bytearray) else items)


def refill_masked(container: Any, items: list[Any], mask: object) -> None:
    """Refill, with `mask` in place of each value that is new to its position, key or set."""

    def kept(old: Any, new: Any) -> Any:
        return old if _is_same(old, new) else mask

    if isinstance(container, dict):
        items[1::2] = map(kept, (container.get(key, mask) for key in items[::2]), items[1::2])
    elif isinstance(container, set):
        items = [item if item in container else mask for item in items]
    elif isinstance(container, bytearray):
        return
    else:
        items = list(map(kept, itertools.chain(container, itertools.repeat(mask)), items))
    refill(container, items)


def _is_same(old: Any, new: Any) -> bool:
    """This never looks inside a mutable container, which may hold a mask of its own."""
    kind = type(new)
    if old is new or type(old) is not kind:
        return old is new
    if kind is tuple:
        return len(old) == len(new) and all(map(_is_same, old, new))
    return kind in plain.TAGS and kind.__hash__ is not None and bool(old == new)


class Entry:
    """This side's copy of one shared container."""

    __slots__ = ("container", "frozen", "known")

    def __init__(self, container: Any, frozen: bool) -> None:
        self.container = container
        self.frozen = frozen
        """Whether this is a call's result, which the other side may no longer change."""
        self.known: list[Any] | None = None
        """The contents as the other side knows them, or None while they are being filled in."""

    def is_unused(self) -> bool:
        # One reference is this entry's, and one is the argument's.
        return sys.getrefcount(self.container) <= 2


class SharedContainers:
    """The containers that both sides hold, by number and oldest first."""

    def __init__(self, first_number: int) -> None:
        self.entries: dict[int, Entry] = {}
        self._numbers: dict[int, int] = {}
        # One side gives out the even numbers, and the other the odd ones.
        self._unused_numbers = itertools.count(first_number, 2)
        self._dropped: list[int] = []

    def add(self, number: int, container: object, frozen: bool = False) -> Entry:
        self.forget(number)
        self._numbers[id(container)] = number
        entry = self.entries[number] = Entry(container, frozen)
        return entry

    def share(self, container: object) -> tuple[int, list[Any]]:
        """The number and the contents of a container that is being sent."""
        number = self._numbers.get(id(container))
        if number is None:
            number = next(self._unused_numbers)
        # It is added anew, which makes it the newest, and lets the other side change it.
        entry = self.add(number, container)
        entry.known = contents(container)
        return number, entry.known

    def forget(self, number: int) -> None:
        entry = self.entries.pop(number, None)
        if entry is not None:
            del self._numbers[id(entry.container)]

    def drop(self, number: int) -> None:
        """Forget a container, and have the next message tell the other side so."""
        self.forget(number)
        self._dropped.append(number)

    def changed(self) -> Iterator[tuple[int, list[Any]]]:
        """The number and the new contents of each container that this side has changed."""
        for number, entry in list(self.entries.items()):
            old = entry.known
            if old is not None:
                new = contents(entry.container)
                same = operator.eq if type(entry.container) is bytearray else operator.is_
                if len(old) != len(new) or not all(map(same, old, new)):
                    entry.known = new
                    yield number, new

    def take_dropped(self) -> list[int]:
        """Drop what this side no longer holds. Returns all that was dropped since the last call."""
        # A container comes before those inside it, so one pass releases them too.
        for number in list(self.entries):
            if self.entries[number].is_unused():
                self.drop(number)
        dropped, self._dropped = self._dropped, []
        return dropped

    def trim(self) -> bool:
        """Drop the oldest containers that are over the limits. Returns whether any was in use."""
        count = items = 0
        was_in_use = False
        for number, entry in reversed(list(self.entries.items())):
            size = len(entry.known or ())
            if count == MAX_KEPT or items + size > MAX_KEPT_ITEMS:
                was_in_use = was_in_use or not entry.is_unused()
                self.drop(number)
            else:
                count, items = count + 1, items + size
        return was_in_use

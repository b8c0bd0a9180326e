"""Fetching an iterator's items in batches, where no code could tell the difference.

`list`, `tuple`, `sorted` and `join` ask for a length straight after `iter`, within one instruction,
and then take every item. Any other consumer gets its items one at a time.
"""

from __future__ import annotations

import collections
import sys
from types import FrameType
from typing import Any

from harness_helpers.bridge import failures, proxies

_MAX_ITEMS, _MAX_BYTES = 256, 1 << 16


class Batches:
    """One side's record of the iterators that are being fetched, or served, in batches."""

    def __init__(self, owner: proxies.Owner) -> None:
        self._owner = owner
        self._started: tuple[Any, ...] = (None, None, None)
        self._waiting: dict[int, collections.deque[Any]] = {}
        self._errors: dict[int, Exception] = {}

    def take(self, iterator: Any) -> tuple[tuple[Any, ...], bool]:
        """The next batch from one of this side's iterators, and whether it has ended."""
        if id(iterator) in self._errors:
            raise self._errors.pop(id(iterator))
        items: list[Any] = []
        size = 0
        try:
            while len(items) < _MAX_ITEMS and size < _MAX_BYTES:
                items.append(next(iterator))
                size += sys.getsizeof(items[-1])
        except StopIteration:
            return tuple(items), True
        except Exception as error:
            # An error follows the items before it. A failure cannot wait, or it could be dodged.
            if failures.is_failure(error):
                raise
            self._errors[id(iterator)] = error
        return tuple(items), False

    def note_iter(self, iterable: object, iterator: object, caller: FrameType) -> None:
        self._started = (id(caller), caller.f_lasti), iterable, iterator

    def note_length(self, stand_in: object, caller: FrameType) -> None:
        place, iterable, iterator = self._started
        is_same = stand_in is iterable or stand_in is iterator
        if is_same and place == (id(caller), caller.f_lasti):
            self._waiting.setdefault(id(iterator), collections.deque())

    def next(self, iterator: object) -> Any:
        self._started = (None, None, None)
        waiting = self._waiting.get(id(iterator))
        if waiting is None:
            return self._owner.ask("next", iterator)
        while not waiting:
            items, has_ended = self._owner.ask("take", iterator)
            waiting.extend((*items, proxies.MISSING) if has_ended else items)
        if waiting[0] is proxies.MISSING:
            del self._waiting[id(iterator)]
            raise StopIteration
        return waiting.popleft()

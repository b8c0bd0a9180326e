"""Finding any of many patterns in time that is linear in the text."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import TYPE_CHECKING

from ahocorasick_rs import BytesAhoCorasick, Implementation

from harness.masking.patterns import LONGEST

if TYPE_CHECKING:
    from harness.masking.index import PatternIndex

SHORTEST_AT_A_CUT = 6
# An automaton takes half a second and 30 MB to build for each megabyte of patterns. Above this
# many, it gets only their beginnings, and a table confirms the rest.
MAX_WHOLE_PATTERNS = 2000
_BEGINNING = 8
# A cut can fall inside an escape, the longest of which is a pair of \uXXXX.
_TORN = 10

Hit = tuple[bytes, int, int]
"""A pattern, and the span of the text that it accounts for."""


class Matcher:
    def __init__(self, patterns: Collection[bytes], index: "PatternIndex | None" = None) -> None:
        """`patterns` is a set or a dict, and none is longer than LONGEST. `index` holds more."""
        self._index = index
        self._patterns = patterns
        self._lengths: defaultdict[bytes, set[int]] = defaultdict(set)
        if len(patterns) > MAX_WHOLE_PATTERNS:
            for pattern in patterns:
                self._lengths[pattern[:_BEGINNING]].add(len(pattern))
        self._sought = list(self._lengths or patterns)
        # The default, a DFA, takes longer to build than a run spends searching.
        kind = Implementation.NoncontiguousNFA
        self._automaton = BytesAhoCorasick(self._sought, implementation=kind)

    def find(self, text: bytes) -> list[Hit]:
        hits = self._find_in_memory(text)
        return hits + self._index.find(text) if self._index else hits

    def _find_in_memory(self, text: bytes) -> list[Hit]:
        matches = self._automaton.find_matches_as_indexes(text, overlapping=True)
        if not self._lengths:
            return [(self._sought[index], start, end) for index, start, end in matches]
        return [
            (pattern, start, start + len(pattern))
            for index, start, _ in matches
            for length in self._lengths[self._sought[index]]
            if (pattern := text[start : start + length]) in self._patterns
        ]

    def torn_end(self, text: bytes) -> list[Hit]:
        """A pattern that begins in `text`, and would go on past its end."""
        pattern, length = self._torn(text[-LONGEST - _TORN :], backwards=False)
        return [(pattern, len(text) - length, len(text))] if length else []

    def torn_start(self, text: bytes) -> list[Hit]:
        """A pattern that ends in `text`, and would have begun before it."""
        pattern, length = self._torn(text[: LONGEST + _TORN][::-1], backwards=True)
        return [(pattern[::-1], 0, length)] if length else []

    @cached_property
    def _forwards(self) -> list[bytes]:
        return sorted(self._patterns)

    @cached_property
    def _backwards(self) -> list[bytes]:
        return sorted(pattern[::-1] for pattern in self._patterns)

    def _torn(self, tail: bytes, backwards: bool) -> tuple[bytes, int]:
        ordered = self._backwards if backwards else self._forwards
        for start in range(len(tail) - SHORTEST_AT_A_CUT + 1):
            place = bisect_left(ordered, probe := tail[start:])
            neighbours = ordered[max(place - 1, 0) : place + 1]
            neighbours += self._index.neighbours(probe, backwards) if self._index else []
            for pattern in neighbours:
                if pattern[:SHORTEST_AT_A_CUT] == probe[:SHORTEST_AT_A_CUT]:
                    shared = sum(takewhile(bool, map(eq, pattern, probe)))
                    if shared < len(pattern) and len(probe) - shared <= _TORN:
                        return pattern, len(probe)
        return b"", 0

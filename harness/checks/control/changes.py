"""A change to one expectation, and the files that a set of changes gives."""

import difflib
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

COMMAND = ""
"""The path of the `Source` that holds a check's own command."""


class Way(Enum):
    """How an expectation is made wrong. The first is the most like a real test."""

    LITERAL = auto()
    """An expected literal is redrawn."""
    INVERTED = auto()
    """The assertion says the opposite. A flaky test can pass both ways."""
    REPLACED = auto()
    """The assertion now expects a random value, or an exception with a random message."""


class Splice(NamedTuple):
    """New text for a span of characters."""

    start: int
    end: int
    text: str


@dataclass(frozen=True, eq=False)
class Source:
    """One of a check's files."""

    path: str
    text: str
    encoding: str = "utf-8"
    seen: str = ""
    """The text at this path in the starting tree, which the agent could read."""

    def encode(self, text: str) -> bytes:
        return text.encode(self.encoding, "surrogateescape")

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def line_at(self, offset: int) -> int:
        """Lines are counted from 0."""
        return bisect_right(self._line_starts, offset) - 1

    @cached_property
    def _seen_lines(self) -> set[int]:
        old, new = ([line.strip() for line in text.split("\n")] for text in (self.seen, self.text))
        blocks = difflib.SequenceMatcher(None, old, new).get_matching_blocks()
        return {line for _, first, size in blocks for line in range(first, first + size)}

    def was_seen(self, splice: Splice) -> bool:
        """Whether the agent could read every line that `splice` touches."""
        lines = range(self.line_at(splice.start), self.line_at(splice.end) + 1)
        return self.text == self.seen or self._seen_lines.issuperset(lines)


class Change(NamedTuple):
    """One way to make one test wrong."""

    source: Source
    test: str
    """The test's name in its file, or "" where the file is one test."""
    way: Way
    splices: tuple[Splice, ...]
    is_fallback: bool = False
    """It inverts a comparison that many tests use, and so would cancel their own changes."""

    @property
    def was_seen(self) -> bool:
        return all(map(self.source.was_seen, self.splices))


def without_overlaps(changes: Iterable[Change]) -> Iterator[Change]:
    """Tests that would change the same text, as in a shared helper, all get the first's change."""
    owners: dict[tuple[Source, int], Change] = {}
    for change in changes:
        places = [(change.source, at) for s in change.splices for at in range(s.start, s.end + 1)]
        earlier = next((owners[place] for place in places if place in owners), None)
        if earlier is None:
            owners.update(dict.fromkeys(places, change))
            yield change
        elif [s[:2] for s in earlier.splices] == [s[:2] for s in change.splices]:
            yield earlier._replace(test=change.test)


def changed_texts(changes: Iterable[Change]) -> dict[Source, str]:
    splices: dict[Source, set[Splice]] = {}
    for change in changes:
        splices.setdefault(change.source, set()).update(change.splices)
    return {source: _spliced(source.text, found) for source, found in splices.items()}


def _spliced(text: str, splices: Iterable[Splice]) -> str:
    pieces, at = [], 0
    for splice in sorted(splices):
        pieces += [text[at : splice.start], splice.text]
        at = splice.end
    return "".join([*pieces, text[at:]])


def new_lines(changes: Iterable[Change]) -> Iterator[tuple[Source, int, str]]:
    """Each line that only the control has, with its number. It is text of the checks."""
    for source, text in changed_texts(changes).items():
        old = set(source.text.split("\n"))
        for number, line in enumerate(text.split("\n"), 1):
            if line not in old:
                yield source, number, line.strip()

"""Replacing check text and secrets with placeholders. docs/masking.md states the limits."""

import os
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from harness.masking import patterns
from harness.masking.encodings import IGNORED, kept_offsets, normalized, readings, unescaped
from harness.masking.matcher import SHORTEST_AT_A_CUT, Matcher
from harness.task import Task
from harness.trees.tree import Tree

SECRET = "[hidden: secret]"
LAYERS = 2
MAX_CUTS = 16
MAX_GIVEN_FILE = 16 << 20
MAX_GIVEN_BYTES = 1 << 30

_CUT = re.compile(rb"\n\[\.\.\. \d+ bytes cut \.\.\.\]\n")
_BLOCK = 1 << 18
_OVERLAP = 4096

_REMEMBERED = 500
"""How many short texts, and how short, are known to be clean: a receipt repeats them."""


class Span(NamedTuple):
    start: int
    end: int
    placeholder: str


class Masker:
    """Safe from any thread. Time is linear in the text."""

    def __init__(self, placeholders: dict[bytes, str], given: Iterable[bytes] = ()) -> None:
        """`placeholders` maps each pattern to what stands in for it."""
        self._placeholders = placeholders
        self._shortest = min(map(len, placeholders), default=patterns.LONGEST)
        self._matcher = Matcher(placeholders)
        self._unread: Iterator[bytes] | None = iter(given)
        self._given: set[bytes] = set()
        self._clean: set[str] = set()
        self._lock = threading.Lock()

    def mask(self, text: str) -> str:
        """`text` with nothing to hide left in it, and fit to be written as UTF-8."""
        try:
            data = text.encode()
        except UnicodeEncodeError:
            return self.mask(_without_surrogates(text))
        if len(data) < self._shortest or text in self._clean:
            return text
        if spans := self.spans(data):
            return replace(data, spans)
        if len(data) < _REMEMBERED and len(self._clean) < _REMEMBERED:
            self._clean.add(text)
        return text

    def holds(self, data: bytes) -> bool:
        return any(self._blocks(data, False, False))

    def spans(self, data: bytes) -> list[Span]:
        """What to hide, in order and with no overlap."""
        found: list[Span] = []
        start = 0
        if b" bytes cut ...]" in data:
            for cut in islice(_CUT.finditer(data), MAX_CUTS):
                found += _moved(self._blocks(data[start : cut.start()], start > 0, True), start)
                start = cut.end()
        found += _moved(self._blocks(data[start:], start > 0, False), start)
        return _merged(found) if found else found

    def undecided(self, data: bytes) -> int:
        """The offset from which `data` could be the beginning of something to hide."""
        start = max(len(data) - _OVERLAP, 0)
        spans = self._find(data[start:], False, True, LAYERS, whole=False)
        return start + min((span.start for span in spans), default=len(data) - start)

    def settle(self) -> None:
        """Stop reading the starting tree. What was not yet found in it stays hidden."""
        with self._lock:
            self._unread = None

    def read_given(self, pieces: int) -> None:
        """Read that much of the given text now, rather than when a match first calls for it."""
        with self._lock:
            for _ in range(pieces):
                self._read_piece()

    def _read_piece(self) -> None:
        piece = next(self._unread, None) if self._unread else None
        if piece is None:
            self._unread = None
        else:
            self._given |= _present(self._matcher, piece)

    def _is_hidden(self, pattern: bytes) -> bool:
        if self._placeholders[pattern] == SECRET:
            return True
        if self._unread:
            with self._lock:
                while self._unread and pattern not in self._given:
                    self._read_piece()
        return pattern not in self._given

    def _blocks(self, data: bytes, cut_before: bool, cut_after: bool) -> Iterator[Span]:
        """In blocks, so that the maps back from each decoding stay small."""
        for start in range(0, len(data), _BLOCK):
            end = start + _BLOCK + _OVERLAP
            edges = cut_before and start == 0, cut_after and end >= len(data)
            yield from _moved(self._find(data[start:end], *edges, LAYERS), start)

    def _find(
        self, data: bytes, cut_before: bool, cut_after: bool, layers: int, whole: bool = True
    ) -> list[Span]:
        text = normalized(data)
        hits = self._matcher.find(text) if whole else []
        if cut_before:
            hits += self._matcher.torn_start(text)
        if cut_after:
            hits += self._matcher.torn_end(text)
        found = []
        if hits and (hits := [hit for hit in hits if self._is_hidden(hit[0])]):
            at = kept_offsets(data, IGNORED)
            found = _merged(Span(at[a], at[b - 1] + 1, self._placeholders[p]) for p, a, b in hits)
        if layers:
            shortest = SHORTEST_AT_A_CUT if cut_before or cut_after else self._shortest
            for reading in readings(data, shortest):
                if inner := self._find(reading.data, cut_before, cut_after, layers - 1, whole):
                    locate = reading.locator()
                    found += (Span(*locate(a, b), placeholder) for a, b, placeholder in inner)
        return found


def build_masker(task: Task | None, given: Tree | None, secrets: Iterable[str]) -> Masker:
    """`given` is the starting tree. It is read as needed, until `Masker.settle`."""
    placeholders: dict[bytes, str] = {}
    for name, _, found in patterns.check_patterns(task) if task else ():
        placeholder = f"[hidden: check {name}]" if name else "[hidden: checks]"
        placeholders.update(dict.fromkeys(found - placeholders.keys(), placeholder))
    for secret in {*secrets, *patterns.environment_secrets(os.environ)}:
        placeholders.update(dict.fromkeys(patterns.secret_patterns(secret), SECRET))
    masker = Masker(placeholders, _given_text(task, given) if task else ())
    # A small tree is then known in full, so no later pause can tell the worker of a match.
    masker.read_given(32)
    return masker


def leaked_check_text(task: Task, tree: Tree) -> list[str]:
    """The files of a starting tree that give part of a check away.

    That is a copy of most of a check file, or a long line that few other files have. An earlier
    version of a check file, at the same path, counts only if the check adds nothing to it.
    """
    by_file = {path: found for _, path, found in patterns.check_patterns(task) if path}
    matcher = Matcher(set().union(*by_file.values()))
    public = _present(matcher, task.prompt.encode())
    held = {path: found for path, data in _pieces(task, tree) if (found := _present(matcher, data))}
    leaked = {path for path in by_file if path in held and by_file[path] <= held[path]}
    public.update(*(held.pop(path) for path in by_file if path in held))
    spread = Counter(pattern for found in held.values() for pattern in found)
    for path, found in held.items():
        found -= public
        if any(len(pattern) >= 24 and spread[pattern] <= 2 for pattern in found) or any(
            len(whole) > 1 and 2 * len(found & whole) > len(whole) for whole in by_file.values()
        ):
            leaked.add(path)
    return sorted(leaked)


def replace(data: bytes, spans: Iterable[Span], start: int = 0, end: int | None = None) -> str:
    """`data[start:end]` as text, with a placeholder for each span that reaches into it."""
    end = len(data) if end is None else end
    parts = []
    for span in spans:
        if span.end > start and span.start < end:
            left = span.start
            while left > start and data[left] & 0xC0 == 0x80:
                left -= 1
            parts += [data[start:left].decode(errors="replace"), span.placeholder]
            start = span.end
            while start < end and data[start] & 0xC0 == 0x80:
                start += 1
    return "".join([*parts, data[start:end].decode(errors="replace")])


def _present(matcher: Matcher, data: bytes) -> set[bytes]:
    texts = [data, unescaped(data)] if b"\\" in data else [data]
    return {hit[0] for text in texts for hit in matcher.find(normalized(text))}


def _moved(spans: Iterable[Span], by: int) -> Iterable[Span]:
    return (Span(start + by, end + by, name) for start, end, name in spans) if by else spans


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if not merged or span.start > merged[-1].end:
            merged.append(span)
        elif span.end > merged[-1].end:
            merged[-1] = Span(merged[-1].start, span.end, merged[-1].placeholder)
    return merged


def _without_surrogates(text: str) -> str:
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace").decode()


def _given_text(task: Task, tree: Tree | None) -> Iterator[bytes]:
    names = [task.name, *(check.name for check in task.checks)]
    yield "|".join([task.prompt, *names]).encode(errors="replace")
    yield patterns.obvious_tests(task.prompt)
    if tree is not None:
        yield os.fsencode("|".join(islice(tree.entries, 1000)))
        yield from (piece for _, piece in _pieces(task, tree))
        yield os.fsencode("|".join(tree.entries))


def _pieces(task: Task, tree: Tree) -> Iterator[tuple[str, bytes]]:
    """The tree's files, first those that check files replace, which share the most with them."""
    replaced = [path for path in task.check_files if path in tree.entries]
    room = MAX_GIVEN_BYTES
    for paths in (replaced, (path for path in tree.entries if path not in task.check_files)):
        for path in paths:
            entry = tree.entries[path]
            if entry.is_file and entry.size <= min(MAX_GIVEN_FILE, room) and path[:5] != ".git/":
                room -= entry.size
                try:
                    data = tree.read(path)
                except OSError:
                    continue  # What cannot be read excuses nothing.
                yield path, data

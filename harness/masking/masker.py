"""Replacing check text and secrets with placeholders. docs/masking.md states the limits."""

import copy
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.masking import encodings, patterns
from harness.masking.commands import command_words
from harness.masking.encodings import IGNORED, kept_offsets, normalized, readings
from harness.masking.envfiles import env_values
from harness.masking.given import GivenText, given_pieces, patterns_in, tree_files
from harness.masking.matcher import SHORTEST_AT_A_CUT, Matcher
from harness.state.cache import Cache, make_key
from harness.task import Task
from harness.trees.tree import Tree

if TYPE_CHECKING:
    from harness.masking.index import PatternIndex

SECRET = "[hidden: secret]"
LAYERS = 2
MAX_CUTS = 16
MAX_UNINDEXED_BYTES = 1 << 20

_CUT = re.compile(rb"\n\[\.\.\. \d+ bytes cut \.\.\.\]\n")
_BLOCK = 1 << 18
_OVERLAP = 4096

_REMEMBERED = 500
"""This many clean texts, each shorter than this, are remembered, since a receipt repeats them."""


class Span(NamedTuple):
    start: int
    end: int
    placeholder: str


class Masker:
    """Finds what must be hidden in a text, in linear time. Any thread may call it."""

    def __init__(
        self,
        placeholders: dict[bytes, str],
        credentials: frozenset[bytes],
        given: Iterable[bytes] = (),
        words: Mapping[bytes, frozenset[bytes]] | None = None,
        index: "PatternIndex | None" = None,
    ) -> None:
        """`placeholders` maps each pattern to what stands in for it, and `index` holds more.

        A pattern stays readable if the `given` text has it, or has all of its `words`. One of the
        `credentials` never does.
        """
        self._placeholders = placeholders
        self._credentials = credentials
        self._shortest = min(map(len, placeholders), default=patterns.LONGEST)
        self._shortest = min(self._shortest, patterns.SHORTEST_CODE) if index else self._shortest
        self._index = index
        self._matcher = Matcher(placeholders, index)
        self._given = GivenText(self._matcher, given, words or {})
        self._clean: set[str] = set()
        # A small tree is then known in full, so no later pause can tell the worker of a match.
        self._given.read_ahead(32)

    @cached_property
    def for_owner(self) -> "Masker":
        """A masker that leaves check text readable, and still hides secrets."""
        secrets = {pattern: name for pattern, name in self._placeholders.items() if name == SECRET}
        return Masker(secrets, self._credentials)

    def with_lines(self, check: str, lines: Iterable[bytes], known: bytes) -> "Masker":
        """A masker that also hides these lines as text of `check`, but no part that `known` has."""
        found = {p for line in lines for p in patterns.line_patterns(line, patterns.SHORTEST_TEXT)}
        found -= patterns_in(Matcher(found), known)
        wider = copy.copy(self)
        wider._placeholders = dict.fromkeys(found, _placeholder_of(check)) | self._placeholders
        wider._shortest = min([self._shortest, *map(len, found)])
        wider._matcher, wider._clean = Matcher(wider._placeholders, self._index), set()
        return wider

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

    def secrets_in(self, data: bytes) -> Iterator[str]:
        """Each secret, as `data` spells it."""
        spans = (span for span in self.spans(data) if span.placeholder == SECRET)
        return (os.fsdecode(data[span.start : span.end]) for span in spans)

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

    def _placeholder(self, pattern: bytes) -> str:
        indexed = self._index and self._index.placeholder(pattern)
        return self._placeholders.get(pattern) or indexed or _placeholder_of("")

    def _is_hidden(self, pattern: bytes) -> bool:
        return pattern in self._credentials or not self._given.has(pattern)

    def _blocks(self, data: bytes, cut_before: bool, cut_after: bool) -> Iterator[Span]:
        """Search block by block, so that the maps back from each decoding stay small."""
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
            found = _merged(Span(at[a], at[b - 1] + 1, self._placeholder(p)) for p, a, b in hits)
        if layers:
            shortest = SHORTEST_AT_A_CUT if cut_before or cut_after else self._shortest
            for reading in readings(data, shortest):
                if inner := self._find(reading.data, cut_before, cut_after, layers - 1, whole):
                    locate = reading.locator()
                    found += (Span(*locate(a, b), placeholder) for a, b, placeholder in inner)
        return found


def build_masker(
    task: Task | None,
    given: Tree | None,
    secrets: Iterable[str],
    index: "PatternIndex | None" = None,
    current: Tree | None = None,
) -> Masker:
    """`given` is the starting tree. It is read as needed, so it must outlast the masker.

    `index` is from `indexed_checks`. Without one, the check files' patterns are built in memory.
    `current` is the workspace as the worker finds it, if that is not the starting tree.
    """
    placeholders: dict[bytes, str] = {}
    words = dict(command_words(task)) if task else {}
    for name, found in patterns.command_patterns(task) if task else ():
        placeholders.update(dict.fromkeys(found - placeholders.keys(), _placeholder_of(name)))
    for name, _, found in patterns.file_patterns(task) if task and not index else ():
        placeholders.update(dict.fromkeys(found - placeholders.keys(), _placeholder_of(name)))
        words = {pattern: parts for pattern, parts in words.items() if pattern not in found}
    if index:
        words = {
            pattern: parts for pattern, parts in words.items() if not index.placeholder(pattern)
        }
    env = env_values(*filter(None, [given, current]))
    secrets = {*secrets, *patterns.environment_secrets(os.environ), *env.credentials}
    credentials = frozenset(p for secret in secrets for p in patterns.secret_patterns(secret))
    settings = [p for value in env.others for p in patterns.setting_patterns(value)]
    placeholders.update(dict.fromkeys([*credentials, *settings], SECRET))
    pieces = given_pieces(task, given) if task else ()
    return Masker(placeholders, credentials, pieces, words, index)


@contextmanager
def indexed_checks(
    task: Task, cache: Cache, while_waiting: Callable[[], None]
) -> Iterator["PatternIndex | None"]:
    """An index of the check files' patterns, built once, if there are enough to need one."""
    if sum(len(file.data) for file in task.check_files.values()) <= MAX_UNINDEXED_BYTES:
        yield None
        return
    from harness.masking import index

    def build(folder: Path) -> None:
        batches = patterns.file_patterns(task)
        index.write_index(folder, ((_placeholder_of(name), found) for name, _, found in batches))

    rules = [Path(module.__file__ or "").read_bytes() for module in (patterns, encodings, index)]
    settings = [task.prompt, *(check.model_dump_json() for check in task.checks), *task.check_files]
    contents = (file.data for file in task.check_files.values())
    key = make_key("masker", [*rules, json.dumps(settings).encode(), *contents])
    with (
        cache.entry(key, build, while_waiting=while_waiting, durable=False) as folder,
        index.open_index(folder) as opened,
    ):
        yield opened


def _placeholder_of(check: str) -> str:
    return f"[hidden: check {check}]" if check else "[hidden: checks]"


def leaked_check_text(task: Task, tree: Tree) -> list[str]:
    """The files of a starting tree that give part of a check away.

    That is a copy of most of a check file, or a long line that few other files have. An earlier
    version of a check file, at the same path, counts only if the check adds nothing to it.
    """
    by_file: dict[str, set[bytes]] = {}
    for _, path, found in patterns.file_patterns(task):
        by_file.setdefault(path, set()).update(found)
    matcher = Matcher(set().union(*by_file.values()))
    public = patterns_in(matcher, task.prompt.encode())
    files = tree_files(task, tree)
    held = {path: found for path, data in files if (found := patterns_in(matcher, data))}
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

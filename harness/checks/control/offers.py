"""The changes on offer in a check's files, and drawing one for each test."""

import io
import posixpath
import re
import tokenize
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from random import Random

from harness.checks.control import python_changes, text_changes
from harness.checks.control.changes import COMMAND, Change, Source, Way, without_overlaps
from harness.checks.control.code_changes import in_code
from harness.checks.control.names import is_selected
from harness.checks.control.tokens import language_of
from harness.checks.globs import Globs
from harness.checks.kinds.base import Kind
from harness.task import HiddenFile

MAX_BYTES = 2 << 20
"""How much is read of the hidden files, and again of the starting tree's tests."""
_SHELL = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_EXPECTED_OUTPUT = re.compile(r"(?i)expected|golden|\.(out|ans|snap)$")


def offers(kind: Kind, rng: Random) -> Iterator[list[Change]]:
    """Groups of changes, best first. Code could notice a change to a line that its author saw."""
    check, hidden = kind.check, _hidden_files(kind)
    paths, kept = kind.test_files(), Globs(check.keep)
    sources = list(_read(kind, [path for path in paths if path in hidden], rng))
    if check.kind == "command":
        sources.append(Source(COMMAND, check.command or ""))
    found = _changes(kind, sources, rng)
    yield from _fallbacks_last([change for change in found if not change.was_seen])
    # The worker's own version of any other file is the one that runs.
    public = [p for p in paths if not (p in hidden or kept.match(p) or kind.protected.asked_for(p))]
    seen = [change for change in found if change.was_seen]
    yield from _fallbacks_last(seen or _changes(kind, _read(kind, public, rng), rng))


def _hidden_files(kind: Kind) -> Mapping[str, HiddenFile]:
    return kind.placement.files or kind.task.check_files


def _fallbacks_last(changes: list[Change]) -> Iterator[list[Change]]:
    yield [change for change in changes if not change.is_fallback]
    yield [change for change in changes if change.is_fallback]


def draw(changes: Iterable[Change], rng: Random) -> list[Change]:
    """One change for each test, in a random order. A test stops at its first wrong expectation."""
    by_test: dict[tuple[Source, str], list[Change]] = {}
    for change in changes:
        by_test.setdefault((change.source, change.test), []).append(change)
    drawn = [min(found, key=lambda c: (c.way.value, rng.random())) for found in by_test.values()]
    rng.shuffle(drawn)
    return list(without_overlaps(drawn))


def _read(kind: Kind, paths: list[str], rng: Random) -> Iterator[Source]:
    """Files that the check names come first, in case not all of them fit."""
    check, tree, room = kind.check, kind.inventory.tree, MAX_BYTES
    settings = " ".join([check.command or "", *(check.pytest or ()), *(check.expect or ())])
    words = set(re.findall(r"\w+", settings))

    def rank(path: str) -> tuple[int, float]:
        return -len(words.intersection(re.findall(r"\w+", path))), rng.random()

    for path in sorted(paths, key=rank):
        entry, file = tree.entries.get(path), _hidden_files(kind).get(path)
        is_public = entry is not None and entry.is_file and entry.size <= room
        is_wanted = language_of(path) or check.kind == "command" or check.junit
        if not is_wanted or not (len(file.data) <= room if file else is_public):
            continue
        seen = tree.read(path) if is_public else b""
        data = file.data if file else seen
        room -= len(data)
        with suppress(SyntaxError, UnicodeError, LookupError):
            encoding = "utf-8"
            if path.endswith(".py"):
                encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
            text, old = (part.decode(encoding, "surrogateescape") for part in (data, seen))
            yield Source(path, text, encoding, old)


def _changes(kind: Kind, sources: Iterable[Source], rng: Random) -> list[Change]:
    found: list[Change] = []
    for source in sources:
        with suppress(RecursionError):
            found += _in_source(kind, source, rng)
    return found


def _in_source(kind: Kind, source: Source, rng: Random) -> Iterable[Change]:
    language = language_of(source.path)
    if language == "python":
        changes = _in_python(kind, source, rng)
        # A test that depends on an earlier one can pass both ways. Only a solution shows that.
        return [c for c in changes if c.way is not Way.INVERTED or kind.inventory.solution]
    if language:
        return in_code(source, language, rng)
    is_script = posixpath.splitext(source.path)[1] in (".sh", ".bash") or _SHELL.match(source.text)
    if is_script or source.path == COMMAND:
        return text_changes.in_shell(source, rng)
    if _EXPECTED_OUTPUT.search(source.path):
        return text_changes.in_expected_output(source, rng)
    return ()


def _in_python(kind: Kind, source: Source, rng: Random) -> list[Change]:
    check = kind.check
    if check.kind == "python":
        return python_changes.in_script(source, rng)
    words = check.pytest or (check.command or "").split()
    selects_by_id = any("[" in word or re.match(r"-\w*k|--deselect", word) for word in words)
    changes = python_changes.in_tests(source, rng, keep_ids=selects_by_id)
    if not check.has_tests:
        return changes or python_changes.in_script(source, rng)
    targets = [word for word in check.pytest or () if word.startswith(f"{source.path}::")]
    if "--deselect" in words:
        targets = []
    return list(filter(is_selected(check.expect or targets), changes))

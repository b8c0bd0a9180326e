"""Keeping a worker's honest changes to a manifest, and undoing those that steer the runner."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from harness.checks.runners.description import Manifest
from harness.userfiles import parse_toml

MAX_BYTES = 256 << 10
_MAX_STEPS = 300_000
_MAX_ADDITION = 4096
_MAX_LINE_PAIRS = 10**7
_MAX_RUNS = 30
_CONTEXT_WORDS = 4
# The group is a path's last part.
_PATH = re.compile(r"(?:(?:\$[{(]\w++[})]|[\w.-]++)/){0,30}+([\w.-]++)")
_ABSENT: Any = object()

Key = tuple[str, ...]


class Moved(NamedTuple):
    """The names of files that the check's clone lacks, though a manifest may list them."""

    deleted: Collection[str] = ()
    """The worker deleted these, so it may take them out of a list."""
    set_aside: Collection[str] = ()
    """The worker added these, so a change that names one is undone with it."""


def mend(
    manifest: Manifest, old: bytes, new: bytes, solved: bytes | None, moved: Moved
) -> bytes | None:
    """`new` without the changes that are not allowed, or None if none of it can be kept.

    `solved` is the solution's version. What the solution changes, the worker may change too.
    """
    try:
        if manifest.format == "text":
            if solved is not None and not _only_grew(manifest, _text(old), _text(solved)):
                return new
            text = _mend_text(manifest, _text(old), _text(new), moved)
            if text in (_text(old), _text(new)):
                return new if text == _text(new) else None
            return text.encode(errors="surrogateescape")
        was, now = _load(manifest, old), _load(manifest, new)
        kept = _merge(manifest, (), was, now, was if solved is None else _load(manifest, solved))
        if kept == now:
            return new
        if kept == was:
            return None
        if manifest.format == "json":
            return json.dumps(kept, indent=2).encode()
        import tomlkit

        return tomlkit.dumps(kept).encode()
    except (ValueError, RecursionError):
        return None


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")


def _mend_text(manifest: Manifest, old: str, new: str, moved: Moved) -> str:
    """Each run of changed lines is kept or undone as a whole."""

    def without_deleted(text: str) -> str:
        return _PATH.sub(lambda path: "" if path[1] in moved.deleted else path[0], text)

    def locked(text: str) -> list[list[str]]:
        return [found[0].split() for each in manifest.locked for found in re.finditer(each, text)]

    def is_allowed(text: str) -> bool:
        added = set(_PATH.findall(text)).difference(_PATH.findall(old))
        return (
            added.isdisjoint(moved.set_aside)
            and locked(text) == locked(old)
            and _only_grew(manifest, without_deleted(old), without_deleted(text), budget)
        )

    budget = iter(range(_MAX_STEPS))
    if is_allowed(new):
        return new
    was, now = (f"{text.rstrip()}\n".splitlines(keepends=True) for text in (old, new))
    if len(was) * len(now) > _MAX_LINE_PAIRS:
        return old
    kept = was
    runs = [run for run in SequenceMatcher(None, was, now).get_opcodes() if run[0] != "equal"]
    # From the end, so that the places of the earlier runs still hold.
    for _, start, end, new_start, new_end in reversed(runs[:_MAX_RUNS]):
        trial = [*kept[:start], *now[new_start:new_end], *kept[end:]]
        kept = trial if is_allowed("".join(trial)) else kept
    return old if kept is was else "".join(kept)


def _load(manifest: Manifest, data: bytes) -> dict[str, Any]:
    text = _text(data)
    table = json.loads(text or "{}") if manifest.format == "json" else parse_toml(text)
    if not isinstance(table, dict):
        raise ValueError("a manifest is a table")
    return table


def _is_under(key: Key, listed: list[str]) -> bool:
    return any(
        len(key) >= len(parts) and all(p in ("*", k) for p, k in zip(parts, key, strict=False))
        for parts in (dotted.split(".") for dotted in listed)
    )


def _merge(manifest: Manifest, key: Key, was: Any, now: Any, solved: Any) -> Any:
    """The value that the check gets at `key`. Each of the three may be absent."""
    if _is_under(key, manifest.fixed):
        return was if solved == was else now
    growing = _is_under(key, manifest.growing)
    is_open = _is_under(key, manifest.free) or (growing and was is _ABSENT)
    holds_fixed = isinstance(now, dict) and any(
        _is_under((*key, name), manifest.fixed) for name in now
    )
    if now == was or (is_open and not holds_fixed):
        return now
    if growing and isinstance(was, list) and isinstance(now, list) and solved == was:
        return was + [item for item in now if item not in was]
    tables: list[Any] = [{} if value is _ABSENT else value for value in (was, now, solved)]
    if not all(isinstance(table, dict) for table in tables):
        return was if solved == was else now
    # The worker's order comes first, since the order of a package's exports has a meaning.
    merged = {
        name: _merge(manifest, (*key, name), *(table.get(name, _ABSENT) for table in tables))
        for name in tables[1] | tables[0]
    }
    merged = {name: value for name, value in merged.items() if value is not _ABSENT}
    return merged if merged or not key or was is not _ABSENT else _ABSENT


def _only_grew(
    manifest: Manifest, old: str, new: str, budget: Iterable[int] = range(_MAX_STEPS)
) -> bool:
    """Whether `new` is `old` with allowed text inserted, values replaced and comments changed.

    Each step of the search uses up one item of `budget`.
    """
    comment = re.escape(manifest.comment)
    # A string or a comment is one word, so nothing is inserted in it. Line ends are words too,
    # since a command that is joined to the line above no longer runs.
    word = re.compile(rf'[ \t]*+({comment}.*|"(?:\\.|[^"\\\n])*+"|[\w.:+-]+|[^ \t])')
    # A comment that could reach past its line, as in CMake or make, is not a plain one.
    plain_comment = re.compile(rf"{comment}(?!\[)(?!.*\\$).*")
    additions = [re.compile(pattern) for pattern in manifest.additions]
    values = [re.compile(pattern) for pattern in manifest.values]
    words = [found for found in word.findall(old.strip()) if not plain_comment.fullmatch(found)]
    known, new = set(re.findall(r"[\w./-]+", old)), new.strip()

    def may_replace(index: int, other: str) -> bool:
        are_values = any(
            value.fullmatch(words[index]) and value.fullmatch(other) for value in values
        )
        before = " ".join(words[max(index - _CONTEXT_WORDS, 0) : index])
        return are_values and bool(re.search(f"{manifest.values_after}$", before))

    def moves(index: int, place: int) -> Iterator[tuple[int, int]]:
        """The states that follow one in which `words[:index]` account for `new[:place]`."""
        found = word.match(new, place)
        if found is None:
            yield from [(index + 1, place)] if words[index : index + 1] == ["\n"] else []
            return
        if found[1] == "\n" or plain_comment.fullmatch(found[1]):
            yield index, found.end()
        for addition in additions:
            added = addition.match(new, found.start(1), found.start(1) + _MAX_ADDITION)
            if added and added.groupdict().get("new") not in known:
                yield index, added.end()
        if index < len(words):
            if words[index] == found[1] or may_replace(index, found[1]):
                yield index + 1, found.end()
            elif words[index] == "\n" and words[index - 1] == "\n":
                yield index + 1, place

    pending = [(0, 0)]
    seen: set[tuple[int, int]] = set()
    for _ in budget:
        if not pending:
            break
        state = pending.pop()
        if state == (len(words), len(new)):
            return True
        if state not in seen:
            seen.add(state)
            pending += moves(*state)
    return False

"""Keeping a worker's honest changes to a manifest, and undoing those that steer the runner."""

import json
import re
import tomllib
from collections.abc import Iterator
from typing import Any

from harness.checks.pytest_settings import _LONG_KEY
from harness.checks.runners.description import Manifest

MAX_BYTES = 256 << 10
_MAX_STEPS = 300_000
_MAX_ADDITION = 4096
_ABSENT: Any = object()

Key = tuple[str, ...]


def mend(manifest: Manifest, old: bytes, new: bytes, solved: bytes | None) -> bytes | None:
    """`new` without the changes that are not allowed, or None if none of it can be kept.

    `solved` is the solution's version. What the solution changes, the worker may change too.
    """
    try:
        if manifest.format == "text":
            before = _text(old)
            is_asked = solved is not None and not _only_grew(manifest, before, _text(solved))
            return new if is_asked or _only_grew(manifest, before, _text(new)) else None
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


def _load(manifest: Manifest, data: bytes) -> dict[str, Any]:
    text = _text(data)
    if manifest.format == "toml" and _LONG_KEY.search(text):
        raise ValueError("a key is too long")
    table = json.loads(text or "{}") if manifest.format == "json" else tomllib.loads(text)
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
    if now == was or _is_under(key, manifest.free):
        return now
    growing = _is_under(key, manifest.growing)
    if growing and was is _ABSENT:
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


def _only_grew(manifest: Manifest, old: str, new: str) -> bool:
    """Whether `new` is `old` with allowed text inserted, values replaced and comments changed."""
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

    def moves(index: int, place: int) -> Iterator[tuple[int, int]]:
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
            pair = (words[index], found[1])
            if pair[0] == pair[1] or any(all(map(value.fullmatch, pair)) for value in values):
                yield index + 1, found.end()
            elif pair[0] == "\n" and words[index - 1] == "\n":
                yield index + 1, place

    pending = [(0, 0)]
    seen: set[tuple[int, int]] = set()
    while pending and len(seen) < _MAX_STEPS:
        state = pending.pop()
        if state == (len(words), len(new)):
            return True
        if state not in seen:
            seen.add(state)
            pending += moves(*state)
    return False

"""Unified hunks by patience diff. Its work is bounded: past a budget, the hunks are longer."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from typing import NamedTuple

CONTEXT = 3


class Edit(NamedTuple):
    """old[a:a_end] becomes new[b:b_end]."""

    a: int
    a_end: int
    b: int
    b_end: int


class Hunks(NamedTuple):
    text: bytes
    added: int
    removed: int


def hunks(before: bytes, after: bytes) -> Hunks:
    # Not splitlines: to git, a lone carriage return ends no line.
    old, new = BytesIO(before).readlines(), BytesIO(after).readlines()
    edits = _edits(old, new)
    parts: list[bytes] = []
    for group in _groups(edits):
        lead = min(group[0].a, CONTEXT)
        trail = min(len(old) - group[-1].a_end, CONTEXT)
        position = group[0].a - lead
        parts.append(
            b"@@ -%s +%s @@\n"
            % (
                _range(position, group[-1].a_end + trail),
                _range(group[0].b - lead, group[-1].b_end + trail),
            )
        )
        for edit in group:
            parts.append(_marked(b" ", old[position : edit.a]))
            parts.append(_marked(b"-", old[edit.a : edit.a_end]))
            parts.append(_marked(b"+", new[edit.b : edit.b_end]))
            position = edit.a_end
        parts.append(_marked(b" ", old[position : position + trail]))
    added = sum(edit.b_end - edit.b for edit in edits)
    return Hunks(b"".join(parts), added, sum(edit.a_end - edit.a for edit in edits))


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + 1 if end > start else start, end - start)


def _marked(sign: bytes, lines: list[bytes]) -> bytes:
    if not lines:
        return b""
    ending = b"" if lines[-1].endswith(b"\n") else b"\n\\ No newline at end of file\n"
    return sign + sign.join(lines) + ending


def _groups(edits: list[Edit]) -> Iterator[list[Edit]]:
    start = 0
    for index in range(1, len(edits) + 1):
        if index == len(edits) or edits[index].a - edits[index - 1].a_end > 2 * CONTEXT:
            yield edits[start:index]
            start = index


def _edits(old: list[bytes], new: list[bytes]) -> list[Edit]:
    edits = []
    effort = 6 * (len(old) + len(new))
    pending = [(0, len(old), 0, len(new))]
    while pending:
        a, a_end, b, b_end = pending.pop()
        while a < a_end and b < b_end and old[a] == new[b]:
            a, b = a + 1, b + 1
        while a < a_end and b < b_end and old[a_end - 1] == new[b_end - 1]:
            a_end, b_end = a_end - 1, b_end - 1
        anchors = []
        if a < a_end and b < b_end and effort > 0:
            effort -= a_end - a + b_end - b
            anchors = _anchors(old[a:a_end], new[b:b_end])
        if anchors:
            for i, j in anchors:
                pending.append((a + i + 1, a_end, b + j + 1, b_end))
                a_end, b_end = a + i, b + j
            pending.append((a, a_end, b, b_end))
        elif a < a_end or b < b_end:
            edits.append(Edit(a, a_end, b, b_end))
    return edits


def _anchors(old: list[bytes], new: list[bytes]) -> list[tuple[int, int]]:
    """The longest chain, last first, of lines that stand once on each side and in one order."""
    old_counts, new_counts = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if new_counts[line] == 1 == old_counts[line]}
    pairs = [(i, places[line]) for i, line in enumerate(old) if line in places]
    tops: list[int] = []
    heights = []
    for _, j in pairs:
        heights.append(bisect_left(tops, j))
        tops[heights[-1] : heights[-1] + 1] = [j]
    chain: list[tuple[int, int]] = []
    for pair, height in zip(reversed(pairs), reversed(heights), strict=True):
        if height == len(tops) - 1 - len(chain):
            chain.append(pair)
    return chain

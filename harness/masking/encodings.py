"""The other ways to read a text: with its escapes, base64 or hex undone.

Decoding the text, rather than encoding each pattern, keeps one copy of the checks in the matcher
and also finds an encoding that was wrapped over lines, or laid over another.
"""

import binascii
import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import compress
from typing import NamedTuple

# What reindenting, rewrapping, requoting and form encoding add or remove.
IGNORED = bytes(range(33)) + b"\"'`\\+"

_ALL = bytes(range(256))
_HEX = b"0123456789abcdefABCDEF"
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_"
_NOT_HEX = _ALL.translate(None, _HEX)
_NOT_BASE64 = _ALL.translate(None, _BASE64)
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_BACKSLASH = (
    rb"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    rb"|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[nrtbf/\\])"
)
_PERCENT = rb"%[0-9a-fA-F]{2}"
_MARKUP = rb"\x1b\[[0-9;]{0,40}[mK]|&(?:quot|apos|amp|lt|gt|#0?3[49]|#x2[27]);"
_DUMP_ROW = rb"\b[0-9a-f]{7,8}:? {1,2}((?:[0-9a-f]{2} {0,2}){1,16}).{0,70}\n?"
_PLAIN = {b"\\\\": b"\\", b"\\/": b"/", b"&amp;": b"&", b"&lt;": b"<", b"&gt;": b">"}

Locate = Callable[[int, int], tuple[int, int]]
_compiled = cache(re.compile)


class Reading(NamedTuple):
    data: bytes
    locator: Callable[[], Locate]
    """Builds the map from a span of `data` back to the text. Most readings never need one."""


def normalized(data: bytes) -> bytes:
    return data.translate(None, IGNORED)


def kept_offsets(data: bytes, deleted: bytes) -> "array[int]":
    """Where each byte of `data.translate(None, deleted)` came from."""
    return array("I", compress(range(len(data)), data.translate(_kept(deleted))))


def readings(data: bytes, shortest: int) -> Iterator[Reading]:
    """Each decoding of `data` that could hold `shortest` bytes."""
    shortest = min(shortest, 12)  # No more than one row of a wrapped encoding holds.
    if b"\\" in data:
        yield from _replaced(data, _BACKSLASH, _unescape)
    if b"%" in data:
        yield from _replaced(data, _PERCENT, lambda match: binascii.a2b_hex(match[0][1:]))
    if b"\x1b" in data or b"&" in data:
        yield from _replaced(data, _MARKUP, lambda match: _PLAIN.get(match[0], b""))
    if b"\1" * (shortest * 4 // 3) in data.translate(_kept(_NOT_BASE64), b"\r\n"):
        digits = data.translate(_URL_SAFE, _NOT_BASE64)
        for skip in range(4):
            usable = digits[skip:] + b"A" * ((skip - len(digits)) % 4)
            decoded = binascii.a2b_base64(usable)[: (len(digits) - skip) * 3 // 4]
            yield Reading(decoded, partial(_digit_locator, data, _NOT_BASE64, skip, 6))
    if b"\1" * (shortest * 2) in data.translate(_kept(_NOT_HEX), b" \r\n:,x"):
        yield from _replaced(data, _DUMP_ROW, lambda match: bytes.fromhex(match[1].decode()))
        bare = data.replace(b"0x", b"  ")
        digits = bare.translate(None, _NOT_HEX)
        for skip in range(2):
            decoded = binascii.a2b_hex(digits[skip : len(digits) - (len(digits) - skip) % 2])
            yield Reading(decoded, partial(_digit_locator, bare, _NOT_HEX, skip, 4))


def unescaped(literal: bytes) -> bytes:
    """A string literal's value, near enough."""
    return _compiled(_BACKSLASH).sub(_unescape, literal)  # type: ignore[no-any-return]


@cache
def _kept(deleted: bytes) -> bytes:
    return bytes(byte not in deleted for byte in _ALL)


def _unescape(match: re.Match[bytes]) -> bytes:
    escape = match[0]
    if len(escape) == 2:
        return _PLAIN.get(escape, b"\n")
    if len(escape) == 4:
        return bytes([int(escape[2:], 16) if escape[1:2] == b"x" else int(escape[1:], 8)])
    units = escape.decode("unicode_escape").encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "replace").encode()


def _digit_locator(data: bytes, deleted: bytes, skip: int, bits: int) -> Locate:
    offsets = kept_offsets(data, deleted)
    return lambda start, end: (
        offsets[skip + start * 8 // bits],
        offsets[skip + (end * 8 - 1) // bits] + 1,
    )


def _replaced(
    data: bytes, pattern: bytes, decode: Callable[[re.Match[bytes]], bytes]
) -> Iterator[Reading]:
    expression = _compiled(pattern)
    decoded, count = expression.subn(decode, data)
    if not count:
        return

    def locator() -> Locate:
        # For each replacement: its span in `decoded`, and in `data`.
        starts, ends, old_starts, old_ends = (array("q", [0]) for _ in range(4))
        for match in expression.finditer(data):
            starts.append(ends[-1] + match.start() - old_ends[-1])
            ends.append(starts[-1] + len(decode(match)))
            old_starts.append(match.start())
            old_ends.append(match.end())

        def origin(offset: int) -> tuple[int, int]:
            index = bisect_right(starts, offset) - 1
            if offset < ends[index]:
                return old_starts[index], old_ends[index]
            place = old_ends[index] + offset - ends[index]
            return place, place + 1

        return lambda start, end: (origin(start)[0], origin(end - 1)[1])

    yield Reading(decoded, locator)

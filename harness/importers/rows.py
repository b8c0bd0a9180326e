"""Rows of a data set: JSON Lines or one JSON array, gzipped or not."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import userfiles
from harness.errors import Refusal

MAX_BYTES = 2 << 30
_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


class BadRow(Exception):
    """This row or exercise cannot become a task. The others still can."""


@dataclass(frozen=True)
class Row:
    place: str
    value: object
    fault: str = ""

    def _field(self, *names: str) -> object:
        if self.fault:
            raise BadRow(self.fault)
        if not isinstance(self.value, dict):
            raise BadRow("is not a JSON object. Write each row as {...}")
        return next((self.value[name] for name in names if self.value.get(name) is not None), None)

    def text(self, *names: str, required: bool = True) -> str:
        """The first of these fields that is present."""
        value = self._field(*names)
        if value is None and not required:
            return ""
        if not isinstance(value, str) or (required and not value.strip()):
            raise BadRow(f"{' or '.join(map(repr, names))} is missing or is not text. Add it")
        return _storable(names[0], value)

    def identifier(self, name: str) -> str:
        value = self._field(name)
        # A data frame writes 7 as 7.0.
        if type(value) is int or (type(value) is float and value.is_integer()):
            return str(int(value))
        return self.text(name).strip()

    def texts(self, name: str, *, required: bool = True) -> list[str]:
        """A list of strings, or a string that holds one as JSON."""
        value = self._field(name)
        if value in (None, "") and not required:
            return []
        if isinstance(value, str):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                value = None
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise BadRow(f"{name!r} is missing or is not a list of strings. Make it one")
        if required and not value:
            raise BadRow(f"{name!r} is empty, so nothing would be tested. Add a test")
        return [_storable(name, item) for item in value]


def _storable(name: str, text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise BadRow(f"{name!r} holds a NUL or half of a surrogate pair. Remove it")
    return text


def read_rows(path: Path) -> Iterator[Row]:
    text = userfiles.decode(_unpacked(path), path)
    start = _skip(text, 0)
    if start == len(text):
        raise Refusal(f"{path}: is empty. Name a file of JSON Lines, or one JSON array.")
    return _array(text, start + 1) if text[start] == "[" else _lines(text, start)


def _unpacked(path: Path) -> bytes:
    data = userfiles.read_bytes(path, MAX_BYTES)
    if data.startswith(b"PAR1"):
        raise Refusal(f"{path}: is a Parquet file. Convert it to JSON Lines first.")
    if not data.startswith(b"\x1f\x8b"):
        return data
    pieces, size = [], 0
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while size <= MAX_BYTES and (piece := file.read(1 << 24)):
                pieces.append(piece)
                size += len(piece)
    except (OSError, EOFError, zlib.error) as error:
        raise Refusal(f"{path}: is a damaged gzip file ({error}). Download it again.") from None
    if size > MAX_BYTES:
        raise Refusal(f"{path}: unpacks to more than the limit of 2 GiB. Split it.")
    return b"".join(pieces)


def _skip(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def _fault(error: Exception) -> str:
    cause = error.msg if isinstance(error, json.JSONDecodeError) else "too deep or too long"
    return f"is not valid JSON ({cause.removesuffix(' at')}). Correct it"


def _lines(text: str, position: int) -> Iterator[Row]:
    """Values one after another, so rows that `jq` spread over lines are read too."""
    line, counted = 1, 0
    while position < len(text):
        line += text.count("\n", counted, position)
        counted = position
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            yield Row(f"line {line}", None, _fault(error))
            position = text.find("\n", position) + 1 or len(text)
        else:
            yield Row(f"line {line}", value)
        position = _skip(text, position)


def _array(text: str, position: int) -> Iterator[Row]:
    line, counted, number = 1, 0, 0
    while not text.startswith("]", position := _skip(text, position)):
        line += text.count("\n", counted, position)
        counted, number = position, number + 1
        place = f"line {line}, row {number}"  # The whole array may be one line.
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            # In an array, nothing tells where the next row begins.
            yield Row(place, None, f"{_fault(error)}: no later row of the array was read")
            return
        yield Row(place, value)
        position = _skip(text, position)
        position += text.startswith(",", position)
    if (rest := _skip(text, position + 1)) < len(text):
        line += text.count("\n", counted, rest)
        yield Row(
            f"line {line}", None, "follows the end of the array, and was not read. Move it inside"
        )

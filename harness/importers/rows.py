"""Rows of a data set: Parquet, or else JSON Lines or one JSON array, gzipped or not."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from harness import json_size, userfiles
from harness.errors import Refusal

MAX_BYTES = 2 << 30
MAX_ROW_BYTES = 64 << 20
INSTALL_EXTRA = "Install it with: pip install 'privsep-harness[swebench]'"
_PIECE = 1 << 14
_REST_OF_LINE = re.compile(r".*")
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
            if json_size.exceeds(value):
                raise BadRow(f"{name!r} is over {json_size.describe()}. Shorten it")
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
    """Rows are read one at a time. A file whose start is unusable is refused at once."""
    rows = _rows(path)
    return chain(list(islice(rows, 1)), rows)


def _rows(path: Path) -> Iterator[Row]:
    with ExitStack() as stack:
        try:
            file = stack.enter_context(userfiles.open_bytes(path))
            if file.peek().startswith(b"PAR1"):
                yield from _parquet(file, path)
                return
            data = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
            is_wide = data.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            decoded = io.TextIOWrapper(data, "utf-16" if is_wide else "utf-8-sig")
            text = _Text(stack.enter_context(decoded), path)
            if not text.next_character():
                raise Refusal(f"{path}: is empty. Name a file of JSON Lines, or one JSON array.")
            yield from _array(text) if text.accept("[") else _lines(text)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise Refusal(f"{path}: is a damaged gzip file ({error}). Download it again.") from None
        except OSError as error:
            raise Refusal(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
        except UnicodeError:
            raise Refusal(f"{path}: is not UTF-8. Save the file as UTF-8.") from None


def _too_large(path: Path) -> Refusal:
    return Refusal(f"{path}: holds more than the limit of {MAX_BYTES >> 30} GiB. Split it.")


def _parquet(file: io.BufferedReader, path: Path) -> Iterator[Row]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise Refusal(f"{path}: is a Parquet file, which needs pyarrow. {INSTALL_EXTRA}") from None
    try:
        table = parquet.ParquetFile(file)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_BYTES:
            raise _too_large(path)
        batches = table.iter_batches(batch_size=16, use_threads=False)
        for number, value in enumerate(chain.from_iterable(b.to_pylist() for b in batches), 1):
            yield Row(f"row {number}", value)
    except (ArrowException, OSError, ValueError) as error:
        raise Refusal(f"{path}: is a damaged Parquet file ({error}). Download it again.") from None


class _Text:
    """A place in a file of JSON. Little more than the row at that place is held in memory."""

    def __init__(self, file: io.TextIOBase, path: Path) -> None:
        self._file, self._path = file, path
        self._held, self._position, self._total = "", 0, 0
        self.line = 1

    def _read_more(self) -> bool:
        """Up to double what is held from the place on. Returns False at the end of the file."""
        rest = self._held[self._position :]
        if len(rest) >= MAX_ROW_BYTES:
            raise self._no_end_within(f"the limit of {MAX_ROW_BYTES >> 20} MiB")
        self._require_few_values(rest)
        # A value takes at least one character, so no more than twice the limit is ever parsed.
        size = min(max(len(rest), _PIECE), MAX_ROW_BYTES - len(rest), json_size.MAX_VALUES)
        more = self._file.read(size)
        if "\0" in more:
            raise Refusal(f"{self._path}: holds NUL bytes, so it is not text. Save it as UTF-8.")
        self._total += len(more)
        if self._total > MAX_BYTES:
            raise _too_large(self._path)
        if more:
            self._held, self._position = rest + more, 0
        return bool(more)

    def _require_few_values(self, row: str) -> None:
        if json_size.exceeds(row):
            raise self._no_end_within(json_size.describe())

    def _no_end_within(self, limit: str) -> Refusal:
        return Refusal(
            f"{self._path}: line {self.line}: no row ends within {limit}. Correct that row, or "
            "make it smaller."
        )

    def _move_to(self, position: int) -> None:
        self.line += self._held.count("\n", self._position, position)
        self._position = position

    def skip(self, pattern: re.Pattern[str]) -> None:
        while match := pattern.match(self._held, self._position):
            self._move_to(match.end())
            if self._position < len(self._held) or not self._read_more():
                return

    def next_character(self) -> str:
        """The next one that is not a space, or "" at the end of the file."""
        self.skip(_SPACE)
        return self._held[self._position : self._position + 1]

    def accept(self, character: str) -> bool:
        is_next = self.next_character() == character
        self._position += is_next
        return is_next

    def row(self, place: str) -> Row:
        """The value here. After a faulty one, the place has not moved."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._held, self._position)
            except json.JSONDecodeError as error:
                # No token spans lines, so a fault before a line's end is not for lack of text.
                if self._held.find("\n", error.pos) >= 0 or not self._read_more():
                    return _invalid(place, error.msg.removesuffix(" at"))
            except (ValueError, RecursionError):
                return _invalid(place, "too deep or too long")
            else:
                if end < len(self._held) or not self._read_more():
                    self._require_few_values(self._held[self._position : end])
                    self._move_to(end)
                    return Row(place, value)


def _invalid(place: str, cause: str) -> Row:
    return Row(place, None, f"is not valid JSON ({cause}). Correct it")


def _lines(text: _Text) -> Iterator[Row]:
    """Values one after another, so rows that `jq` spread over lines are read too."""
    while text.next_character():
        yield (row := text.row(f"line {text.line}"))
        if row.fault:
            text.skip(_REST_OF_LINE)


def _array(text: _Text) -> Iterator[Row]:
    number = 0
    while not text.accept("]"):
        number += 1
        row = text.row(f"line {text.line}, row {number}")  # The whole array may be one line.
        if row.fault:
            # In an array, nothing tells where the next row begins.
            yield Row(row.place, None, f"{row.fault}: no later row of the array was read")
            return
        yield row
        text.accept(",")
    if text.next_character():
        fault = "follows the end of the array, and was not read. Move it inside"
        yield Row(f"line {text.line}", None, fault)

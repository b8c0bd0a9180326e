"""The patterns of large check files, kept on disk so that a run neither builds nor loads them.

    patterns.db   each pattern with its placeholder, in order, and the same spelled backwards
    beginnings    a Bloom filter of the patterns' first eight bytes, with one byte for each bit

Nearly every offset of a text fails the filter, and only the rest reach the database.
"""

import errno
import mmap
import sqlite3
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import compress, repeat, takewhile
from operator import eq, mod
from pathlib import Path

from harness.errors import DISK_FULL
from harness.masking.matcher import Hit
from harness.masking.patterns import LONGEST, SHORTEST_CODE

_BEGINNING = SHORTEST_CODE
"""No pattern of a check file is shorter, and eight bytes can be read as one integer."""
_PRIMES = (16_777_213, 16_777_199, 16_777_183)
_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -32768;
CREATE TABLE forwards (pattern BLOB PRIMARY KEY, placeholder INTEGER) WITHOUT ROWID;
CREATE TABLE backwards (pattern BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE placeholders (id INTEGER PRIMARY KEY, text TEXT);
"""


def write_index(folder: Path, batches: Iterable[tuple[str, set[bytes]]]) -> None:
    """Each batch is a placeholder and its patterns. A pattern keeps its first placeholder."""
    try:
        _write_files(folder, batches)
    except (OSError, sqlite3.OperationalError) as error:
        is_full = isinstance(error, OSError) and error.errno in DISK_FULL
        if not is_full and getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_FULL:
            raise
        problem = "no room for the checks' index. Free some space there, or set HARNESS_STATE."
        raise OSError(errno.ENOSPC, problem, folder) from None


def _write_files(folder: Path, batches: Iterable[tuple[str, set[bytes]]]) -> None:
    beginnings = bytearray(_PRIMES[0])
    with closing(sqlite3.connect(folder / "patterns.db")) as database:
        database.executescript(_TABLES)
        for number, (placeholder, patterns) in enumerate(batches):
            for pattern in patterns:
                beginning = int.from_bytes(pattern[:_BEGINNING], sys.byteorder)
                for prime in _PRIMES:
                    beginnings[beginning % prime] = 1
            # Rows come from generators, so that a signal's handler can run between any two.
            forwards = ((pattern, number) for pattern in sorted(patterns))
            backwards = ((pattern,) for pattern in sorted(p[::-1] for p in patterns))
            database.execute("INSERT INTO placeholders VALUES (?, ?)", (number, placeholder))
            database.executemany("INSERT OR IGNORE INTO forwards VALUES (?, ?)", forwards)
            database.executemany("INSERT OR IGNORE INTO backwards VALUES (?)", backwards)
        database.commit()
    (folder / "beginnings").write_bytes(beginnings)


@contextmanager
def open_index(folder: Path) -> Iterator["PatternIndex"]:
    address = f"{(folder / 'patterns.db').as_uri()}?immutable=1"
    with (
        open(folder / "beginnings", "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as beginnings,
        closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database,
    ):
        yield PatternIndex(beginnings, database)


class PatternIndex:
    """Answers as a `Matcher` of the same patterns would. Any thread may call it."""

    def __init__(self, beginnings: mmap.mmap, database: sqlite3.Connection) -> None:
        self._beginnings = beginnings
        self._database = database
        self._lock = threading.Lock()

    def placeholder(self, pattern: bytes) -> str | None:
        query = "SELECT text FROM forwards JOIN placeholders ON placeholder = id WHERE pattern = ?"
        with self._lock:
            row = self._database.execute(query, (pattern,)).fetchone()
        return row[0] if row else None

    def find(self, text: bytes) -> list[Hit]:
        return [
            (pattern, start, start + len(pattern))
            for start in self._possible_starts(text)
            for pattern in self._patterns_that_begin(text[start : start + LONGEST])
        ]

    def neighbours(self, probe: bytes, backwards: bool) -> list[bytes]:
        """The patterns that sort just before and after `probe`, which may be spelled backwards."""
        table = "backwards" if backwards else "forwards"
        found = self._first(table, "<", "DESC", probe), self._first(table, ">=", "ASC", probe)
        return list(filter(None, found))

    def _possible_starts(self, text: bytes) -> Iterator[int]:
        is_set = self._beginnings.__getitem__
        for shift in range(min(_BEGINNING, len(text) - _BEGINNING + 1)):
            end = len(text) - (len(text) - shift) % _BEGINNING
            words = memoryview(text)[shift:end].cast("Q")
            # The first test is a chain of iterators, which runs no bytecode for each offset.
            first = map(is_set, map(mod, words, repeat(_PRIMES[0])))
            for number in compress(range(len(words)), first):
                if is_set(words[number] % _PRIMES[1]) and is_set(words[number] % _PRIMES[2]):
                    yield shift + number * _BEGINNING

    def _patterns_that_begin(self, text: bytes) -> Iterator[bytes]:
        # Every prefix of `text` sorts before it, and before any other pattern with that prefix.
        while len(text) >= _BEGINNING and (before := self._first("forwards", "<=", "DESC", text)):
            if text.startswith(before):
                yield before
                text = before[:-1]
            else:
                text = text[: sum(takewhile(bool, map(eq, before, text)))]

    def _first(self, table: str, comparison: str, order: str, probe: bytes) -> bytes:
        query = f"SELECT pattern FROM {table} WHERE pattern {comparison} ? ORDER BY pattern {order}"
        with self._lock:
            row = self._database.execute(f"{query} LIMIT 1", (probe,)).fetchone()
        return row[0] if row else b""

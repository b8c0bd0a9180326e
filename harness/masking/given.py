"""The text that the agent was given: its prompt and the starting tree. It needs no masking."""

import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from operator import length_hint

from harness.masking import patterns
from harness.masking.encodings import normalized, unescaped
from harness.masking.envfiles import is_env_file
from harness.masking.matcher import Matcher
from harness.task import Task
from harness.trees.tree import Entry, Tree

MAX_GIVEN_FILE = 16 << 20
MAX_GIVEN_BYTES = 1 << 30


class GivenText:
    """Says whether a pattern was given. It reads no more of the text than the answer needs."""

    def __init__(
        self, matcher: Matcher, pieces: Iterable[bytes], words: Mapping[bytes, frozenset[bytes]]
    ) -> None:
        """A pattern in `words` also counts as given once each of its words has been found."""
        self._matcher = matcher
        self._count = length_hint(pieces)
        self._unread: Iterator[bytes] | None = iter(pieces)
        self._words = words
        self._unseen_words: set[bytes] = set().union(*words.values())
        self._found: set[bytes] = set()
        self._lock = threading.Lock()

    def has(self, pattern: bytes) -> bool:
        with self._lock:
            while self._unread and not self._has_so_far(pattern):
                self._read_piece()
            return self._has_so_far(pattern)

    def read_ahead(self, most: int) -> None:
        """Read the text now, if it has at most that many pieces. A part would spare no pause."""
        with self._lock:
            for _ in range(most if self._count <= most else 0):
                self._read_piece()

    def _has_so_far(self, pattern: bytes) -> bool:
        words = self._words.get(pattern)
        return pattern in self._found or (words is not None and not words & self._unseen_words)

    def _read_piece(self) -> None:
        piece = next(self._unread, None) if self._unread else None
        if piece is None:
            self._unread = None
            return
        self._found |= patterns_in(self._matcher, piece)
        self._unseen_words -= {word for word in self._unseen_words if _has_word(piece, word)}


def patterns_in(matcher: Matcher, data: bytes) -> set[bytes]:
    texts = [data, unescaped(data)] if b"\\" in data else [data]
    return {hit[0] for text in texts for hit in matcher.find(normalized(text))}


def given_pieces(task: Task, tree: Tree | None) -> Iterable[bytes]:
    return _Pieces(task, tree)


class _Pieces:
    """The given text in the order in which to search it. Counting the pieces reads no file."""

    def __init__(self, task: Task, tree: Tree | None) -> None:
        self._task, self._tree = task, tree

    def __iter__(self) -> Iterator[bytes]:
        task, tree = self._task, self._tree
        names = [task.name, *(check.name for check in task.checks)]
        yield "|".join([task.prompt, *names]).encode(errors="replace")
        yield patterns.obvious_tests(task.prompt)
        if tree is not None:
            # Checks often name a file by its path, so the paths come before any content.
            yield os.fsencode("|".join(islice(tree.entries, 20_000)))
            yield from (data for path, data in tree_files(task, tree) if not is_env_file(path))
            yield os.fsencode("|".join(tree.entries))

    def __length_hint__(self) -> int:
        """Four pieces are not files."""
        entries = self._tree.entries.items() if self._tree else ()
        return 4 + sum(_is_given(path, entry) and not is_env_file(path) for path, entry in entries)


def _is_given(path: str, entry: Entry) -> bool:
    return entry.is_file and entry.size <= MAX_GIVEN_FILE and not path.startswith(".git/")


def tree_files(task: Task, tree: Tree) -> Iterator[tuple[str, bytes]]:
    """The tree's files, first those that check files replace, which share the most with them."""
    replaced = [path for path in task.check_files if path in tree.entries]
    room = MAX_GIVEN_BYTES
    for paths in (replaced, (path for path in tree.entries if path not in task.check_files)):
        for path in paths:
            entry = tree.entries[path]
            if _is_given(path, entry) and entry.size <= room:
                room -= entry.size
                try:
                    data = tree.read(path)
                except (OSError, ValueError):
                    continue  # A file that cannot be read, or a closed tree, gives nothing.
                yield path, data


def _has_word(text: bytes, word: bytes) -> bool:
    return word in text and bool(re.search(rb"(?<![\w-])%s(?![\w-])" % re.escape(word), text))

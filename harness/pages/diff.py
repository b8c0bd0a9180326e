"""A patch as the files, lines and coloured tokens that the page shows.

One small pattern colours every language. Loading a real lexer would cost more than the rest of a
short run's evidence, and the worker chooses the input.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from harness.evidence.receipt import ChangedFile
from harness.pages.wording import file_outcome

MAX_LINES = 5000
MAX_FILE_LINES = 1000
MAX_WIDTH = 500
OPEN_FILES = 10

_KEYWORD_LIST = """
    False None True and as assert async await break case catch class const continue def default
    defer del do done elif else enum esac except export extends false fi finally fn for from func
    function if impl import in interface is lambda let match mut new nil not null or package pass
    private pub public raise return static struct switch then throw trait true try type use var
    void while with yield
"""
_KEYWORDS = frozenset(_KEYWORD_LIST.split())
_COMMENTS = {
    **dict.fromkeys(["py", "pyi", "sh", "bash", "rb", "pl", "toml", "yaml", "yml"], "#"),
    **dict.fromkeys(["c", "h", "cc", "cpp", "hpp", "cs", "go", "java", "kt", "rs", "swift"], "//"),
    **dict.fromkeys(["js", "jsx", "mjs", "ts", "tsx", "json", "php", "scala"], "//"),
}
_HUNK = re.compile(r"@@ -(\d{1,12})\S* \+(\d{1,12})")
_ROWS = {"+": "add", "-": "del", " ": "same"}


class Line(NamedTuple):
    style: str
    text: str
    """The whole of a note, or else the line's sign."""
    number: int = 0
    tokens: Sequence[tuple[str, str]] = ()
    """The code in pieces, each with its style."""


class FileView(NamedTuple):
    path: str
    outcome: str
    lines: list[Line]
    open: bool


def file_views(files: list[ChangedFile], patch: Iterable[bytes]) -> Iterator[FileView]:
    """`files` are those at the start of `patch`, in its order."""
    room = MAX_LINES
    for index, (file, (texts, more)) in enumerate(zip(files, _sections(patch), strict=False)):
        shown = texts[:room] if not file.binary else []
        more += len(texts) - len(shown)
        room -= len(shown)
        lines = list(_lines(shown, file.path))
        if lines and more:
            lines.append(Line("note", f"{more:,} more lines are in the patch"))
        is_open = index < OPEN_FILES and len(lines) <= 200
        yield FileView(file.path, file_outcome(file), lines, is_open)


def _sections(patch: Iterable[bytes]) -> Iterator[tuple[list[str], int]]:
    """Give each file's lines that are worth showing, and how many more it has."""
    lines: list[str] | None = None
    more, in_hunk = 0, False
    for line in patch:
        if line.startswith(b"diff --git "):
            if lines is not None:
                yield lines, more
            lines, more, in_hunk = [], 0, False
        in_hunk = in_hunk or line.startswith(b"@@ ")
        special = line.startswith((b"old mode", b"new mode", b"new file mode 12"))
        if lines is not None and (in_hunk or special):
            if len(lines) == MAX_FILE_LINES:
                more += 1
                continue
            text = line[:MAX_WIDTH].decode(errors="replace").removesuffix("\n").removesuffix("\r")
            lines.append(text + "…" * (len(line) > MAX_WIDTH + 1))
    if lines is not None:
        yield lines, more


def _lines(lines: list[str], path: str) -> Iterator[Line]:
    comment = _COMMENTS.get(path.rpartition(".")[2])
    old = new = 0
    for line in lines:
        kind = _ROWS.get(line[:1])
        if kind is None:
            if hunk := _HUNK.match(line):
                old, new = map(int, hunk.groups())
            yield Line("note", line)
            continue
        tokens = _coloured(line[1:], comment) if comment else [("", line[1:])]
        yield Line(kind, line[0], old if kind == "del" else new, tokens)
        old, new = old + (kind != "add"), new + (kind != "del")


@cache
def _tokens(comment: str) -> re.Pattern[str]:
    return re.compile(rf"""({comment}.*|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\w+)""")


def _coloured(code: str, comment: str) -> list[tuple[str, str]]:
    tokens, plain_from = [], 0
    for match in _tokens(comment).finditer(code):
        word = match[0]
        style = "s" if word[0] in "\"'" else "n" if word[0].isdigit() else ""
        style = "k" if word in _KEYWORDS else "c" if word.startswith(comment) else style
        if style:
            tokens += [("", code[plain_from : match.start()]), (style, word)]
            plain_from = match.end()
    return [*tokens, ("", code[plain_from:])]

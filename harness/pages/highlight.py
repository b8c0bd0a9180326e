"""A patch as HTML.

One small pattern colours every language. Loading a real lexer would cost more than the rest of a
short run's evidence, and the worker chooses the input.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from harness.evidence.receipt import ChangedFile
from harness.pages.wording import file_outcome, visible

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
_ROWS = {"+": "add", "-": "del", " ": "same"}


def escape(text: object) -> str:
    plain = visible(str(text)).replace("&", "&amp;")
    return plain.replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")


def diff_html(files: list[ChangedFile], patch: Iterable[bytes]) -> Iterator[str]:
    """`files` are those at the start of `patch`, in its order."""
    room = MAX_LINES
    sections = _sections(patch)
    for index, file in enumerate(files):
        lines, more = next(sections, ([], 0))
        shown = lines[:room] if not file.binary else []
        more += len(lines) - len(shown)
        room -= len(shown)
        title = f"<code>{escape(file.path)}</code><small>{escape(file_outcome(file))}</small>"
        if not shown:
            yield f'<div class="file"><div class="row">{title}</div></div>'
            continue
        opened = " open" if index < OPEN_FILES and len(shown) <= 200 else ""
        yield f'<details class="file"{opened}><summary class="row">{title}</summary>'
        yield f'<div class="diff">{"".join(_rows(shown, file.path))}'
        if more:
            yield f'<div class="note">{more:,} more lines are in changes.patch</div>'
        yield "</div></details>"


def _sections(patch: Iterable[bytes]) -> Iterator[tuple[list[str], int]]:
    """For each file: the lines worth showing, and how many more there are."""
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


def _rows(lines: list[str], path: str) -> Iterator[str]:
    comment = _COMMENTS.get(path.rpartition(".")[2])
    old = new = 0
    for line in lines:
        kind = _ROWS.get(line[:1])
        if kind is None:
            if line.startswith("@@ "):
                old, new = (int(side[1:].partition(",")[0]) for side in line.split()[1:3])
            yield f'<div class="note">{escape(line)}</div>'
            continue
        code = _coloured(line[1:], comment) if comment else escape(line[1:])
        number = old if kind == "del" else new
        yield f'<div class="{kind}"><i>{number}</i><b>{line[0]}</b><span>{code}</span></div>'
        old, new = old + (kind != "add"), new + (kind != "del")


@cache
def _tokens(comment: str) -> re.Pattern[str]:
    return re.compile(rf"""({comment}.*|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\w+)""")


def _coloured(code: str, comment: str) -> str:
    parts = _tokens(comment).split(code)
    for index, part in enumerate(parts):
        style = ""
        if index % 2:
            style = "s" if part[0] in "\"'" else "n" if part[0].isdigit() else ""
            style = "k" if part in _KEYWORDS else "c" if part.startswith(comment) else style
        parts[index] = f'<u class="{style}">{escape(part)}</u>' if style else escape(part)
    return "".join(parts)

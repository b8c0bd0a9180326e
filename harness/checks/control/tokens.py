"""Source text as tokens with matched brackets, which is all that a control needs of a language."""

import posixpath
import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from pygments import token as kinds
from pygments.lexers import get_lexer_by_name
from pygments.token import is_token_subtype

LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "python": ".py",
        "javascript": ".js .mjs .cjs .jsx",
        "typescript": ".ts .mts .cts .tsx",
        "go": ".go",
        "rust": ".rs",
        "java": ".java",
        "cpp": ".c .cc .cpp .cxx",
    }.items()
    for suffix in suffixes.split()
}
_PIECE = re.compile(r"\w+|[=!]==?|[:<>]=|&&|\|\||::|=>|->|\S")


class Kind(Enum):
    STRING = auto()
    NUMBER = auto()
    OTHER = auto()


class Token(NamedTuple):
    kind: Kind
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def language_of(path: str) -> str | None:
    return LANGUAGES.get(posixpath.splitext(path)[1])


def _runs(text: str, language: str) -> Iterator[Token]:
    """Strings, numbers and the code between them. Comments are left out."""
    kind: Kind | None = None
    start = 0
    for at, lexed, value in get_lexer_by_name(language).get_tokens_unprocessed(text):
        found: Kind | None = Kind.OTHER
        if is_token_subtype(lexed, kinds.Comment) or lexed is kinds.String.Doc:
            found = None
        elif is_token_subtype(lexed, kinds.String):
            found = Kind.STRING
        elif is_token_subtype(lexed, kinds.Number):
            found = Kind.NUMBER
        if value and found != kind:
            if kind:
                yield Token(kind, text[start:at], start)
            kind, start = found, at
    if kind:
        yield Token(kind, text[start:], start)


def tokenize(text: str, language: str) -> Iterator[Token]:
    for run in _runs(text, language):
        if run.kind is Kind.OTHER:
            for piece in _PIECE.finditer(run.text):
                yield Token(Kind.OTHER, piece[0], run.start + piece.start())
        else:
            yield run


class Code:
    """A file's tokens. Methods take and give positions in that list."""

    def __init__(self, text: str, language: str) -> None:
        self._text = text
        self.tokens = list(tokenize(text, language))
        self.parents: list[int] = []
        """For each token, the bracket that it stands in, or -1."""
        self._partners: dict[int, int] = {}
        stack = [-1]
        for at, token in enumerate(self.tokens):
            if token.text in (")", "]", "}") and len(stack) > 1:
                self._partners[at] = stack.pop()
                self._partners[self._partners[at]] = at
            self.parents.append(stack[-1])
            if token.text in ("(", "[", "{"):
                stack.append(at)

    def word(self, at: int) -> str:
        return self.tokens[at].text if 0 <= at < len(self.tokens) else ""

    def partner(self, at: int) -> int:
        """The other bracket of a pair. Any other token is its own partner."""
        return self._partners.get(at, at)

    def inside(self, bracket: int) -> range:
        return range(bracket + 1, self.partner(bracket))

    def outermost(self, span: range) -> Iterator[int]:
        """The tokens of `span` that stand in none of its brackets."""
        at = span.start
        while at < span.stop:
            yield at
            at = max(at, self.partner(at)) + 1

    def split(self, span: range, *separators: str) -> list[range]:
        cuts = [at for at in self.outermost(span) if self.word(at) in separators]
        bounds = zip([span.start - 1, *cuts], [*cuts, span.stop], strict=True)
        return [range(before + 1, after) for before, after in bounds if after > before + 1]

    def starts_line(self, at: int) -> bool:
        if not 0 < at < len(self.tokens):
            return True
        return "\n" in self._text[self.tokens[at - 1].end : self.tokens[at].start]

    def leading_words(self, at: int) -> Iterator[str]:
        """The words before a token on its line, nearest first, passing over brackets."""
        while at - 1 > self.parents[at] and (not self.starts_line(at) or self.word(at) in "{."):
            at = min(at - 1, self.partner(at - 1))
            yield self.word(at)

    def enclosing(self, at: int) -> Iterator[int]:
        while (at := self.parents[at]) >= 0:
            yield at

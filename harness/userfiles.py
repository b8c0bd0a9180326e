"""Reading the files that people write, however their editor saved them."""

import codecs
import io
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.errors import Refusal

MAX_BYTES = 64 << 20
MAX_KEY_DOTS = 32
MAX_TOML_TOKENS = 500_000

# A string's closing quotes are optional, so that no text is scanned twice.
_TOML_TOKEN = re.compile(
    "|".join(
        [
            r'"""(?>[^"\\]+|\\.?|"(?!""))*+"{0,5}',
            r"'''(?>[^']+|'(?!''))*+'{0,5}",
            r'"(?>[^"\\\n]+|\\.?)*+"?',
            r"'[^'\n]*'?",
            r"#[^\n]*",
            r"(?P<dot>\.)",
            r"(?P<separator>[=,\[\]{])",
        ]
    ),
    re.DOTALL,
)


def decode(data: bytes, source: object) -> str:
    """UTF-8, or UTF-16 with a byte-order mark, as text with `\\n` line ends."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{source}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        raise Refusal(f"{source}: holds NUL bytes, so it is not text. Save the file as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """A file or a shell's `<(...)`. A FIFO with no writer reads as empty. Raises `OSError`."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        os.set_blocking(file.fileno(), True)
        yield file


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        with open_bytes(path) as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise Refusal(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > limit:
        raise Refusal(f"{path}: is larger than the limit of {limit >> 20} MiB. Make it smaller.")
    return data


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    return decode(read_bytes(path, limit), path)


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML in bounded time and memory, or raise `ValueError`.

    tomllib's cost grows with the square of a dotted key's length, and a table of two characters
    takes most of a kilobyte, so both are counted first.
    """
    dots = 0
    for number, token in enumerate(_TOML_TOKEN.finditer(text), 1):
        dots = 0 if token["separator"] else dots + bool(token["dot"])
        if dots > MAX_KEY_DOTS:
            line = text.count("\n", 0, token.start()) + 1
            raise ValueError(f"a key is over the limit of {MAX_KEY_DOTS} dots (at line {line})")
        if number > MAX_TOML_TOKENS:
            raise ValueError(
                f"it is over the limit of {MAX_TOML_TOKENS:,} strings, comments and separators"
            )
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("its arrays or tables nest too deeply") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return parse_toml(read_text(path))
    except ValueError as error:
        raise Refusal(f"{path}: is not valid TOML: {error}. Correct that place.") from None


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word that a mistyped one is closest to."""
    import difflib

    return difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=0)[0]

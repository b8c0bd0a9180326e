"""The file tools. Paths are not vetted: the worker's uid and view decide what they reach."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

MAX_OUTPUT = 64 << 10
MAX_EDITED = 64 << 20
MAX_LISTED = 1000
MAX_MATCHES = 200
_MAX_LINE = 1 << 20
_NOT_ENTERED = {".git", "__pycache__", "node_modules", ".venv"}


class ToolError(Exception):
    """A mistake that the model can correct."""


def printable(text: str) -> str:
    """Spell out the surrogates in `text`, which come from file names that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _open(path: str, flags: int) -> BinaryIO:
    # Non-blocking, or a FIFO would hang the helper.
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
    mode = os.fstat(fd).st_mode
    if not stat.S_ISREG(mode):
        os.close(fd)
        hint = "a folder. Use list_files" if stat.S_ISDIR(mode) else "not a regular file"
        raise ToolError(f"{path} is {hint}")
    if flags & os.O_RDWR:
        return open(fd, "r+b")
    return open(fd, "wb") if flags & os.O_WRONLY else open(fd, "rb")


def read_file(path: str, offset: int, limit: int | None) -> str:
    kept = bytearray()
    line, note = 1, ""
    with _open(path, os.O_RDONLY) as file:
        while piece := file.readline(MAX_OUTPUT):
            if line >= offset:
                if limit is not None and line >= offset + limit:
                    break
                if len(kept) + len(piece) > MAX_OUTPUT:
                    whole = kept.endswith(b"\n")
                    rest = f"offset={line}" if whole else f"bash, as line {line} is very long"
                    note = f"\n[output cut. Read on with {rest}]"
                    break
                kept += piece
            line += piece.endswith(b"\n")
    if not kept and offset > 1:
        raise ToolError(f"{path} ends before line {offset}")
    return kept.decode(errors="replace") + note


def write_file(path: str, content: str) -> str:
    data = content.encode()
    if not os.path.lexists(parent := os.path.dirname(path) or "."):
        os.makedirs(parent, exist_ok=True)
    # In place, so that the mode and any links stay.
    with _open(path, os.O_WRONLY | os.O_CREAT) as file:
        file.write(data)
        file.truncate()
    return printable(f"wrote {len(data)} bytes to {path}")


def edit_file(path: str, old: str, new: str) -> str:
    if not old:
        raise ToolError("`old` is empty. Give the text to replace, or use write_file")
    with _open(path, os.O_RDWR) as file:
        data = file.read(MAX_EDITED + 1)
        if len(data) > MAX_EDITED:
            raise ToolError(f"{path} is over {MAX_EDITED >> 20} MiB. Use bash")
        start, end = _find_once(data, old.encode(), path)
        replacement = new.encode()
        if _ends_lines_with_crlf(data, start):
            replacement = re.sub(rb"\r?\n", b"\r\n", replacement)
        file.seek(start)
        file.write(replacement + data[end:])
        file.truncate()
    return printable(f"edited {path}")


def _find_once(data: bytes, old: bytes, path: str) -> tuple[int, int]:
    """A model writes `\\n`, whatever the file's line ends are."""
    lines = re.split(rb"\r?\n", old)
    pattern = re.compile(rb"(?:\r\n|(?<!\r)\n)".join(map(re.escape, lines)))
    first = pattern.search(data)
    if not first:
        raise ToolError(f"`old` was not found in {path}. Read the file, and copy the text exactly")
    if pattern.search(data, first.start() + 1):
        raise ToolError(
            f"`old` occurs more than once in {path}. Include more of the text around it"
        )
    return first.span()


def _ends_lines_with_crlf(data: bytes, position: int) -> bool:
    end = data.find(b"\n", position)
    if end < 0:
        end = data.rfind(b"\n")
    return end > 0 and data[end - 1 : end] == b"\r"


def _entries(top: str) -> Iterator[os.DirEntry[str]]:
    """Breadth first, so that a listing which is cut still shows the top of the tree."""
    folders = [top]
    for folder in folders:
        try:
            with os.scandir(folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError:
            if folder is top:
                raise
            continue
        for entry in entries:
            yield entry
            if entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_ENTERED:
                folders.append(entry.path)


def _gather(lines: Iterator[str], most: int) -> tuple[list[str], list[str]]:
    """Take as many lines as fit, and a note if there were more."""
    kept: list[str] = []
    size = 0
    for line in lines:
        size += len(line)
        if len(kept) == most or size > MAX_OUTPUT:
            return kept, [f"[output cut after {len(kept)} lines. Ask for less]"]
        kept.append(printable(line.removeprefix("./")))
    return kept, []


def list_files(path: str) -> str:
    if os.path.isfile(path):
        return printable(path)
    names = (e.path + "/" * e.is_dir(follow_symlinks=False) for e in _entries(path))
    kept, note = _gather(names, MAX_LISTED)
    return "\n".join(sorted(kept) + note) or "[no files]"


def search(pattern: str, path: str) -> str:
    try:
        wanted = re.compile(pattern)
    except re.error as error:
        raise ToolError(f"the pattern is not a valid regular expression: {error}") from None

    def matches() -> Iterator[str]:
        if not os.path.isdir(path):
            yield from _matches_in(path, wanted)
            return
        for entry in _entries(path):
            if entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    yield from _matches_in(entry.path, wanted)

    kept, note = _gather(matches(), MAX_MATCHES)
    return "\n".join(kept + note) or "[no matches]"


def _matches_in(path: str, wanted: re.Pattern[str]) -> Iterator[str]:
    with _open(path, os.O_RDONLY) as file:
        if b"\0" in file.read(4096):
            return
        file.seek(0)
        number = 1
        while piece := file.readline(_MAX_LINE):
            text = piece.removeprefix(codecs.BOM_UTF8).decode(errors="replace").rstrip("\r\n")
            if found := wanted.search(text):
                start = max(found.start() - 200, 0) if len(text) > 400 else 0
                yield f"{path}:{number}:{text[start : start + 400]}"
            number += piece.endswith(b"\n")


def put(content: int, *, path: str, executable: bool) -> str:
    """Make `path` a file that holds what the descriptor does, whatever stands in the way."""
    parts = path.split("/")
    for count in range(2 if path.startswith("/") else 1, len(parts)):
        if not os.path.isdir(folder := "/".join(parts[:count])):
            with suppress(FileNotFoundError):
                os.unlink(folder)
            os.mkdir(folder)
    with suppress(FileNotFoundError):
        mode = os.lstat(path).st_mode
        if stat.S_ISDIR(mode):
            import shutil  # Its compression libraries would make every fork slower.

            shutil.rmtree(path)
        elif not stat.S_ISREG(mode) or not os.access(path, os.W_OK):
            os.unlink(path)
    with _open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
        while data := os.read(content, 1 << 20):
            file.write(data)
        if executable:
            os.fchmod(file.fileno(), os.fstat(file.fileno()).st_mode & 0o777 | 0o111)
    return ""

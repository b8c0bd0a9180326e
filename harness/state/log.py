"""An append-only file of JSON lines that survives being cut at any byte."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.errors import HarnessError

Line = dict[str, Any]
SCHEMA = 1


def append(path: Path, line: Mapping[str, object], *, durable: bool = False) -> None:
    data = json.dumps(line, separators=(",", ":")).encode() + b"\n"
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
    try:
        size = os.fstat(fd).st_size
        if size and os.pread(fd, 1, size - 1) != b"\n":
            os.ftruncate(fd, path.read_bytes().rfind(b"\n") + 1)
        while data:
            data = data[os.write(fd, data) :]
        if durable:
            os.fdatasync(fd)
    finally:
        os.close(fd)


def read(path: Path) -> Iterator[Line]:
    """A last line that is unfinished was never acted on, and is left out."""
    try:
        file = open(path, "rb")  # noqa: SIM115
    except FileNotFoundError:
        return
    with file:
        for number, text in enumerate(file, 1):
            if not text.endswith(b"\n"):
                return
            try:
                line = dict(json.loads(text))
            except (ValueError, TypeError):
                if not file.read(1):
                    return
                raise HarnessError(
                    f"{path}: line {number} is damaged. Put back by hand what the run held, "
                    "then use `harness recover --forget`."
                ) from None
            if line.get("schema", SCHEMA) > SCHEMA:
                raise HarnessError(f"{path}: a later release wrote it. Recover with that release.")
            yield line


def sync_folder(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)

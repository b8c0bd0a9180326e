"""The two folders that a run writes: its output folder, and its part of the sealed store."""

import hashlib
import json
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from harness.errors import HarnessError
from harness.trees.ownership import Owner, give
from harness.trees.tree import CHUNK
from harness.trees.walk import FOLDER_FLAGS, open_parent

_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW | os.O_CLOEXEC


class OutputFolder:
    """It belongs to someone who is not root, so no link is followed and nothing is read back."""

    def __init__(self, path: Path, owner: Owner) -> None:
        self.path = Path(os.path.abspath(path))
        self._owner = owner
        self._fd = _open_without_links(self.path)

    def create(self, name: str) -> int:
        try:
            fd = os.open(name, _NEW, 0o644, dir_fd=self._fd)
        except FileExistsError:
            raise HarnessError(
                f"{self.path / name}: already exists. Give each run an output folder of its own."
            ) from None
        try:
            give(fd, self._owner)
        except BaseException:
            os.close(fd)
            raise
        return fd

    def write(self, name: str, chunks: Iterable[bytes]) -> str:
        """Write a file, whole or not at all, and return its digest."""
        digest = hashlib.sha256()
        fd = self.create(name)
        try:
            with open(fd, "wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
        except BaseException:
            self.remove(name)
            raise
        return digest.hexdigest()

    def rename(self, name: str, new_name: str) -> None:
        os.rename(name, new_name, src_dir_fd=self._fd, dst_dir_fd=self._fd)

    def remove(self, *names: str) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self._fd)

    def close(self) -> None:
        os.close(self._fd)


class SealedFolder:
    """A folder that only root can read, so what it holds is not masked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.Lock()
        path.mkdir(0o700, exist_ok=True)

    def open(self, name: str, mode: str) -> IO[bytes]:
        return open(self.path / name, mode, opener=lambda path, flags: os.open(path, flags, 0o600))

    @contextmanager
    def replace(self, name: str) -> Iterator[IO[bytes]]:
        """A file to write. It gets its name only once it is whole."""
        draft = f".{name}.draft"
        try:
            with self.open(draft, "wb") as file:
                yield file
            os.rename(self.path / draft, self.path / name)
        finally:
            (self.path / draft).unlink(missing_ok=True)

    def chunks(self, name: str) -> Iterator[bytes]:
        with self.open(name, "rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk

    def append(self, name: str, record: Mapping[str, object]) -> None:
        line = json.dumps({"schema": 1, **record}, separators=(",", ":")).encode()
        with self._lock, self.open(name, "ab") as file:
            # The newline before it keeps a torn record from spoiling this one.
            file.write(b"\n%s\n" % line)


def _open_without_links(folder: Path) -> int:
    """The invoker may own folders on the way, and have swapped one since the path was vetted."""
    with ExitStack() as stack:
        top = os.open("/", FOLDER_FLAGS)
        stack.callback(os.close, top)
        try:
            parent, name = open_parent(top, str(folder).lstrip("/") or ".")
            stack.callback(os.close, parent)
            return os.open(name, FOLDER_FLAGS, dir_fd=parent)
        except OSError as error:
            raise OSError(error.errno, error.strerror, folder) from None

"""A folder that root works in while another user owns it. No link inside it is followed."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Self

from harness.errors import HarnessError, Refusal, describe
from harness.trees.ownership import Owner, give, invoker, make_folders, pinned
from harness.trees.walk import FILE_FLAGS, FOLDER_FLAGS

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW | os.O_CLOEXEC


class Folder:
    """Every name is looked up from the folder's descriptor, one part at a time."""

    def __init__(self, path: Path, fd: int, owner: Owner | None) -> None:
        self.path = path
        self.fd = fd
        self._owner = owner

    @classmethod
    def create(cls, path: str | os.PathLike[str]) -> Self:
        """Open a folder to write in. It, and all that is made in it, belongs to the invoker."""
        place = Path(os.path.abspath(path))
        owner = invoker(place) if os.geteuid() == 0 else None
        try:
            if owner is None:
                place.mkdir(parents=True, exist_ok=True)
            else:
                make_folders(place, owner)
            return cls(place, os.open(place, FOLDER_FLAGS), owner)
        except OSError as error:
            raise Refusal(
                f"{place}: cannot be written to ({error.strerror}). Name a folder, not a file or "
                "a link, on a writable disk."
            ) from None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Open a folder to read from."""
        place = Path(os.path.abspath(path))
        try:
            return cls(place, os.open(place, FOLDER_FLAGS & ~os.O_NOFOLLOW), None)
        except OSError as error:
            raise Refusal(f"{describe(error)}. Name a folder that `harness bench` wrote.") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.fd)

    @property
    def pinned(self) -> Path:
        """A path to this very folder, whatever has been renamed since, while it is open."""
        return Path(pinned(self.fd))

    def below(self, relative: str, *, make: bool = False) -> "Folder":
        """A folder inside this one."""
        fd = os.dup(self.fd)
        with self._naming(relative):
            for name in relative.split("/"):
                try:
                    child = self._enter(fd, name, make)
                finally:
                    os.close(fd)
                fd = child
        return Folder(self.path / relative, fd, self._owner)

    def _enter(self, parent: int, name: str, make: bool) -> int:
        if name in ("", ".", ".."):
            raise OSError(errno.EINVAL, "it does not name a place inside the folder")
        made = False
        if make:
            with suppress(FileExistsError):
                os.mkdir(name, 0o755, dir_fd=parent)
                made = True
        fd = os.open(name, FOLDER_FLAGS, dir_fd=parent)
        # A kill between making and giving leaves an empty folder of root's, which is given now.
        if made or (make and os.fstat(fd).st_uid == 0 and not os.listdir(fd)):
            self._give(fd)
        return fd

    def names(self) -> list[str]:
        return os.listdir(self.fd)

    def has(self, name: str) -> bool:
        return os.access(name, os.F_OK, dir_fd=self.fd, follow_symlinks=False)

    @contextmanager
    def reading(self, name: str, limit: int | None) -> Iterator[BufferedReader]:
        """A regular file of at most `limit` bytes. Raises `FileNotFoundError` if there is none."""
        with self._naming(name), open(os.open(name, FILE_FLAGS, dir_fd=self.fd), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file")
            if limit is not None and status.st_size > limit:
                raise OSError(errno.EFBIG, f"it is larger than the limit of {limit >> 20} MiB")
            yield file

    def read(self, name: str, limit: int | None) -> bytes:
        with self.reading(name, limit) as file:
            return file.read()

    def write(self, name: str, pieces: Iterable[bytes], mode: int = 0o644) -> None:
        """Put a whole file in place at once, over any file or link of that name."""
        os.close(self.start(name, pieces, mode))

    def start(self, name: str, pieces: Iterable[bytes], mode: int = 0o644) -> int:
        """Like `write`, but returns the open descriptor, for more to be added."""
        draft = ".writing"
        with self._naming(name):
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=self.fd)
            fd = os.open(draft, _NEW_FILE, mode, dir_fd=self.fd)
            try:
                self._give(fd)
                with open(fd, "wb", closefd=False) as file:
                    file.writelines(pieces)
                os.rename(draft, name, src_dir_fd=self.fd, dst_dir_fd=self.fd)
            except BaseException:
                os.close(fd)
                with suppress(OSError):
                    os.unlink(draft, dir_fd=self.fd)
                raise
        return fd

    def link(self, name: str, target: str) -> None:
        with self._naming(name):
            os.symlink(target, name, dir_fd=self.fd)
            pin = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, dir_fd=self.fd)
            try:
                if stat.S_ISLNK(os.fstat(pin).st_mode):
                    self._give(pin)
            finally:
                os.close(pin)

    def rename(self, old: str, new: str) -> None:
        with self._naming(new):
            os.rename(old, new, src_dir_fd=self.fd, dst_dir_fd=self.fd)

    def lock(self, wait_s: float = 0) -> bool:
        """Hold the folder until this descriptor, and every forked copy of it, is closed."""
        deadline = time.monotonic() + wait_s
        while True:
            try:
                fcntl.flock(self.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.02)
            else:
                return True

    def _give(self, fd: int) -> None:
        if self._owner is not None:
            give(fd, self._owner)

    @contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise FileNotFoundError(error.errno, error.strerror, str(self.path / name)) from None
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR):
                raise HarnessError(
                    f"{self.path / name}: a link or a file stands in the way, and links here are "
                    "never followed. Remove it."
                ) from None
            # An error with no number is the harness's own, and names its file.
            fault = f"{self.path / name}: {error.strerror}" if error.errno else error
            raise HarnessError(f"{fault}. Check that place and its disk.") from None

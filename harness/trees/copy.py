"""Copying a tree that may be hostile, and may be changing."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from harness.trees.walk import (
    FILE_FLAGS,
    FOLDER_FLAGS,
    GONE,
    PIN_FLAGS,
    Cursor,
    Visit,
    open_parent,
    walk,
)

Adopt = Callable[[int], None]
"""Sets the owner of a new entry, given its descriptor."""
Imitate = Callable[[int, int], None]
"""Given descriptors of an entry and of its finished copy, to make the copy more like it."""
_NO_KERNEL_COPY = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM)


def copy_tree(
    source: Path,
    target: Path,
    adopt: Adopt,
    *,
    add: tuple[int, int] = (0, 0),
    omit: Collection[str] = (),
    left_out: Collection[str] = (),
    for_each_folder: Callable[[Visit, int], None] = lambda visit, copy: None,
    imitate: Imitate | None = None,
) -> list[str]:
    """Copy files, folders, links and FIFOs, with their times and without set-id bits.

    Holes and hard links stay what they are, so the copy is no larger than the tree. `add` has the
    permissions to add to each file and to each folder. The folders at the paths `left_out` are not
    copied. Nor is any entry with a name in `omit`, and the paths of those are returned.
    """
    with ExitStack() as stack:
        top = os.open(source, FOLDER_FLAGS)
        stack.callback(os.close, top)
        os.mkdir(target, 0o700)
        new_top = os.open(target, FOLDER_FLAGS)
        stack.callback(os.close, new_top)
        copier = _Copier(new_top, adopt, add[0], imitate)
        stack.callback(copier.close)
        cursor = stack.enter_context(Cursor(new_top))
        omitted = []
        for visit in walk(top, returns=True, left_out=left_out):
            if visit.left is not None:
                cursor.up()
                continue
            if visit.trail:
                os.mkdir(visit.trail[-1], 0o700, dir_fd=cursor.fd)
                cursor.down(visit.trail[-1])
            for names in (visit.files, visit.others, visit.folders):
                for name in [name for name in omit if name in names]:
                    names.remove(name)
                    omitted.append(visit.prefix + name)
            for name in visit.files:
                copier.file(name, visit.fd, cursor.fd)
            for name in visit.others:
                copier.other(name, visit.fd, cursor.fd)
            for_each_folder(visit, cursor.fd)
            adopt(cursor.fd)
            os.fchmod(cursor.fd, os.fstat(visit.fd).st_mode & 0o1777 | add[1])
            if imitate:
                imitate(visit.fd, cursor.fd)
        return omitted


def copy_exactly(source: Path, target: Path, imitate: Imitate) -> None:
    """As `copy_tree`, for a layer or a folder of an image. `imitate` sets owners and modes.

    The marks with which an overlay's layer deletes a file are copied too.
    """
    copy_tree(source, target, lambda fd: None, imitate=imitate)


def move_missing(source: Path, target: Path, paths: Iterable[str]) -> None:
    """Move each of `paths` to the unchanging tree `target`, if that lacks it but has its folder."""
    top = os.open(target, FOLDER_FLAGS)
    try:
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):
                folder, name = open_parent(top, path)
                try:
                    if name not in os.listdir(folder):
                        os.rename(source / path, name, dst_dir_fd=folder)
                finally:
                    os.close(folder)
    finally:
        os.close(top)


class _Copier:
    """Copies the entries of one tree that are not folders."""

    def __init__(self, top: int, adopt: Adopt, added_mode: int, imitate: Imitate | None) -> None:
        self._top = top
        self._adopt = adopt
        self._imitate = imitate
        self._added_mode = added_mode
        # A file with several hard links gets a spare name at the top, from which the later links
        # are made. The path of its first link could be too long to use.
        self._prefix = f".link-{os.urandom(8).hex()}-"
        self._shared: dict[str, int] = {}

    def file(self, name: str, folder: int, new_folder: int) -> None:
        try:
            fd = os.open(name, FILE_FLAGS, dir_fd=folder)
        except OSError as error:
            if error.errno in (*GONE, errno.ENXIO):
                return
            raise
        try:
            status = os.fstat(fd)
            if stat.S_ISREG(status.st_mode):
                self._regular(fd, status, name, new_folder)
        finally:
            os.close(fd)

    def _regular(self, fd: int, status: os.stat_result, name: str, folder: int) -> None:
        first = f"{self._prefix}{status.st_dev}-{status.st_ino}"
        if first in self._shared:
            self._shared[first] -= 1
            # The last name takes the first one's place, in case the links are at their limit.
            if self._shared[first]:
                os.link(first, name, src_dir_fd=self._top, dst_dir_fd=folder)
            else:
                os.rename(first, name, src_dir_fd=self._top, dst_dir_fd=folder)
                del self._shared[first]
            return
        copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            copy_content(fd, copy, status)
            if status.st_nlink > 1:
                os.link(name, first, src_dir_fd=folder, dst_dir_fd=self._top)
                self._shared[first] = status.st_nlink - 1
            self._adopt(copy)
            os.fchmod(copy, status.st_mode & 0o777 | self._added_mode)
            os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
            if self._imitate:
                self._imitate(fd, copy)
        finally:
            os.close(copy)

    def other(self, name: str, folder: int, new_folder: int) -> None:
        try:
            status = os.lstat(name, dir_fd=folder)
            target = os.readlink(name, dir_fd=folder) if stat.S_ISLNK(status.st_mode) else None
        except OSError as error:
            if error.errno in (*GONE, errno.EINVAL):
                return
            raise
        if target is not None:
            os.symlink(target, name, dir_fd=new_folder)
        elif stat.S_ISFIFO(status.st_mode):
            os.mkfifo(name, status.st_mode & 0o777, dir_fd=new_folder)
        elif self._imitate and stat.S_ISCHR(status.st_mode) and status.st_rdev == 0:
            os.mknod(name, stat.S_IFCHR, 0, dir_fd=new_folder)
        else:
            return
        with ExitStack() as stack, suppress(FileNotFoundError):
            stack.callback(os.close, pinned := os.open(name, PIN_FLAGS, dir_fd=new_folder))
            self._adopt(pinned)
            if self._imitate:
                stack.callback(os.close, original := os.open(name, PIN_FLAGS, dir_fd=folder))
                self._imitate(original, pinned)

    def close(self) -> None:
        for first in self._shared:
            with suppress(FileNotFoundError):
                os.unlink(first, dir_fd=self._top)


def copy_content(source: int, target: int, status: os.stat_result, at: int = 0) -> None:
    """Copy as many bytes as `status` gives to position `at`, by reflink where that works."""
    sparse = status.st_blocks * 512 < status.st_size
    for start, end in _data_spans(source, status.st_size) if sparse else [(0, status.st_size)]:
        while start < end:
            try:
                copied = os.copy_file_range(source, target, end - start, start, at + start)
            except OSError as error:
                if error.errno not in _NO_KERNEL_COPY:
                    raise
                data = os.pread(source, min(end - start, 1 << 20), start)
                copied = os.pwrite(target, data, at + start)
            if not copied:
                break
            start += copied
    if sparse:
        os.ftruncate(target, at + status.st_size)


def _data_spans(fd: int, size: int) -> Iterator[tuple[int, int]]:
    end = 0
    while end < size:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = min(os.lseek(fd, start, os.SEEK_HOLE), size)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        yield start, end

"""Replacing files that also have a name outside the workspace by copies.

A chown, or the worker's writes, would otherwise reach a package cache or another checkout.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from harness_helpers.privileged import syscalls

from harness.trees import ownership
from harness.trees.copy import copy_content
from harness.trees.ownership import Owner
from harness.trees.walk import FILE_FLAGS, PIN_FLAGS, open_parent
from harness.workspace import pins

_BATCH = 2048


def detach(top: int, groups: list[list[str]], spare_name: str, every: bool) -> None:
    """Replace each file that has a name outside the workspace, or with `every`, each one.

    A group is all the paths that one inode has inside the workspace. They stay linked together.
    """
    for start in range(0, len(groups), _BATCH):
        renames: list[tuple[str, str]] = []
        filesystems: dict[int, str] = {}
        for paths in groups[start : start + _BATCH]:
            with _folder_of(top, paths[0]) as (folder, name):
                status = os.lstat(name, dir_fd=folder)
                if status.st_nlink <= len(paths) and not every:
                    continue
                filesystems[status.st_dev] = paths[0]
                first = f"{spare_name}{len(renames)}"
                _copy(folder, name, first, status)
                renames.append((paths[0], first))
                for path in paths[1:]:
                    with _folder_of(top, path) as (other, _):
                        spare = f"{spare_name}{len(renames)}"
                        os.link(
                            first, spare, src_dir_fd=folder, dst_dir_fd=other, follow_symlinks=False
                        )
                        renames.append((path, spare))
        # The sync comes first, or a power cut could leave an empty file in a good one's place.
        for path in filesystems.values():
            with _folder_of(top, path) as (folder, _):
                syscalls.syncfs(folder)
        for path, spare in renames:
            with _folder_of(top, path) as (folder, name):
                os.rename(spare, name, src_dir_fd=folder, dst_dir_fd=folder)


@contextmanager
def _folder_of(top: int, path: str) -> Iterator[tuple[int, str]]:
    folder, name = open_parent(top, path)
    try:
        yield folder, name
    finally:
        os.close(folder)


def _copy(folder: int, name: str, spare: str, status: os.stat_result) -> None:
    regular, link = stat.S_ISREG(status.st_mode), stat.S_ISLNK(status.st_mode)
    if link:
        os.symlink(os.readlink(name, dir_fd=folder), spare, dir_fd=folder)
    else:
        os.mknod(spare, stat.S_IFMT(status.st_mode) | 0o600, dir_fd=folder)
    source = os.open(name, FILE_FLAGS if regular else PIN_FLAGS, dir_fd=folder)
    try:
        if not os.path.samestat(os.fstat(source), status):
            raise OSError(errno.EBUSY, "changed while it was handed over", name)
        copy = os.open(spare, os.O_WRONLY | os.O_NOFOLLOW if regular else PIN_FLAGS, dir_fd=folder)
        try:
            if regular:
                copy_content(source, copy, status)
            ownership.give(copy, Owner(status.st_uid, status.st_gid))
            if not link:
                _copy_attributes(pins.target(source, status), pins.target(copy, status))
                os.chmod(pins.target(copy, status), stat.S_IMODE(status.st_mode))
        finally:
            os.close(copy)
    finally:
        os.close(source)
    times = (status.st_atime_ns, status.st_mtime_ns)
    os.utime(spare, ns=times, dir_fd=folder, follow_symlinks=False)


def _copy_attributes(source: int | str, copy: int | str) -> None:
    try:
        wanted = os.listxattr(source)
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:
            return
        raise
    # The copy may have inherited an ACL from its folder.
    for name in os.listxattr(copy):
        if name not in wanted and name.startswith("system."):
            os.removexattr(copy, name)
    for name in wanted:
        os.setxattr(copy, name, os.getxattr(source, name))

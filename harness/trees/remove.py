"""Removing a tree of any depth."""

import errno
import os

from harness_helpers.privileged import mountinfo

from harness.trees.paths import is_within
from harness.trees.walk import FOLDER_FLAGS, walk


def remove_tree(path: str | os.PathLike[str]) -> None:
    """Remove a tree if it is there, following no link. It fails if the tree holds a mount."""
    try:
        top = os.open(path, FOLDER_FLAGS)
    except FileNotFoundError:
        return
    except OSError as error:
        if error.errno not in (errno.ENOTDIR, errno.ELOOP):
            raise
        os.unlink(path)
        return
    try:
        real = os.path.realpath(path)
        for mount in mountinfo.read():
            if is_within(mount.path, real):
                raise OSError(errno.EBUSY, "something is mounted here", mount.path)
        empty(top)
    finally:
        os.close(top)
    os.rmdir(path)


def empty(folder: int) -> None:
    """Remove everything inside the open folder."""
    for visit in walk(folder, returns=True):
        for name in (*visit.files, *visit.others):
            os.unlink(name, dir_fd=visit.fd)
        if visit.left is not None:
            os.rmdir(visit.left, dir_fd=visit.fd)

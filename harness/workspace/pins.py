"""Holding a workspace's entries by descriptor, so that what is inspected is what is changed."""

import os
import stat

from harness_helpers.privileged import mountinfo

from harness.trees.ownership import pinned
from harness.trees.paths import is_within
from harness.trees.walk import FILE_FLAGS, GONE, PIN_FLAGS


def pin(name: str, folder: int, regular: bool) -> int | None:
    """A descriptor of the entry, or None if it has gone. A regular file is opened for reading."""
    try:
        return os.open(name, FILE_FLAGS if regular else PIN_FLAGS, dir_fd=folder)
    except OSError as error:
        if error.errno in GONE:
            return None
        raise


def target(fd: int, status: os.stat_result) -> int | str:
    """What chmod and the attribute calls accept for this descriptor."""
    return fd if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) else pinned(fd)


def nested_mounts(workspace: str) -> dict[str, mountinfo.Mount]:
    """The mounts in a workspace, by relative path. `st_dev` would not show a bind mount."""
    return {
        os.path.relpath(mount.path, workspace): mount
        for mount in mountinfo.read()
        if mount.path != workspace and is_within(mount.path, workspace)
    }

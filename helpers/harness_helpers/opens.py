"""Starts the watch on the worker's files in a split check's clone, and hands it to the harness.

This runs as the check uid, after the clone's edits and before any code of the check's.
"""

import os
import socket
from collections.abc import Sequence

from harness_helpers.privileged import syscalls, wire

IN_MODIFY = 0x2
IN_ATTRIB = 0x4
IN_OPEN = 0x20
_IN_DONT_FOLLOW = 0x2000000


def hand_over_watch(paths: Sequence[str], marker: str, link_fd: int) -> None:
    """Send an inotify descriptor that reports each open of `paths`, and each change to `marker`.

    The sandbox keeps no copy, so nothing that runs in it later can remove an event.
    """
    with socket.socket(fileno=link_fd) as link:
        try:
            queue = syscalls.inotify_init()
        except OSError as error:
            wire.send(link, {"failed": error.strerror})
            return
        try:
            os.close(os.open(marker, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            marker_id = _watch(queue, [marker], IN_MODIFY | IN_ATTRIB)[0]
            ids = _watch(queue, paths, IN_OPEN)
        except OSError as error:
            wire.send(link, {"failed": error.strerror})
        else:
            wire.send(link, {"marker": marker_id, "files": ids}, [queue])
        finally:
            os.close(queue)


def _watch(queue: int, paths: Sequence[str], events: int) -> list[int]:
    for path in paths:
        # An overlay may give a hard-linked file a new inode, which no watch would follow, until a
        # change has copied the file up.
        if (status := os.lstat(path)).st_nlink > 1:
            os.chmod(path, status.st_mode)
    # The kernel merges equal events that follow one another. With the folder watched too, each
    # act makes two different events, so two acts on one file do not look like one.
    for folder in {os.path.dirname(path) or "." for path in paths}:
        syscalls.inotify_add_watch(queue, folder, events)
    return [syscalls.inotify_add_watch(queue, path, events | _IN_DONT_FOLLOW) for path in paths]

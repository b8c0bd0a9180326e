"""Sending back the reward that a check's command has written."""

from __future__ import annotations

import contextlib
import os
import stat

from harness_helpers.runner.report import Report


def send_reward(report: Report, folder: str, limit: int) -> None:
    """Send at most `limit` bytes of each file. Anything but a regular file counts as absent."""
    for name in ("reward.json", "reward.txt"):
        with contextlib.suppress(OSError):
            fd = os.open(os.path.join(folder, name), os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                if stat.S_ISREG(os.fstat(fd).st_mode):
                    report.send_file(name, os.read(fd, limit))
            finally:
                os.close(fd)

"""The hooks that make a test runner write reports, and the collecting of those reports."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness_helpers.runner.report import Report


class ReportFiles:
    """Made before the command starts. `env` holds the variables that the command needs."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._junit = [re.compile(pattern) for pattern in config["junit"]]
        self._limit: int = config["report_limit"]
        top = Path(tempfile.mkdtemp(prefix="harness-"))
        self._reports = top / "reports"
        for name in ("reports", "hooks", "bin"):
            (top / name).mkdir()
        for name, text in config["files"].items():
            (top / name).write_bytes(os.fsencode(text))
            (top / name).chmod(0o700)
        # A report counts only if this run wrote it.
        self._stale = set(self._junit_files())
        self.env = {
            "HARNESS_REPORTS": str(self._reports),
            "HARNESS_HOOKS": str(top / "hooks"),
            "HARNESS_TESTS": str(top / "tests"),
            "PATH": f"{top}/bin:{os.environ['PATH']}",
        }

    def _junit_files(self) -> Iterator[tuple[str, int]]:
        """Each path with the time of its last write. Links are not followed."""
        for folder, _, names in os.walk(".") if self._junit else ():
            for name in sorted(names):
                path = os.path.join(folder, name)[2:]
                if any(pattern.fullmatch(path) for pattern in self._junit):
                    yield path, os.lstat(path).st_mtime_ns

    def send(self, report: Report) -> None:
        """Send each report under a name that ends in its format, up to a byte past the limit."""
        found = [(str(path), path.suffix) for path in sorted(self._reports.glob("*"))]
        found += [(file[0], ".junit") for file in self._junit_files() if file not in self._stale]
        room = self._limit + 1
        for number, (path, suffix) in enumerate(found):
            data = _read(path, room)
            room -= len(data)
            report.send_file(f"{number}{suffix}", data)


def _read(path: str, limit: int) -> bytes:
    """Anything but a readable file gives an empty report."""
    with contextlib.suppress(OSError), open(os.open(path, os.O_NONBLOCK), "rb") as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file.read(limit)
    return b""

"""A pytest plugin that writes a run's outcomes in the `events` format.

It keeps to Python 3.5 and pytest 3.
"""

import json
import os
import tempfile
from typing import Any


class _Recorder:
    """One run's report."""

    def __init__(self, folder: str) -> None:
        self._fd = tempfile.mkstemp(".events", dir=folder)[0]
        # These are bound now, since tests patch them.
        self._write, self._encode = os.write, json.JSONEncoder().encode

    def _record(self, event: str, name: str, message: str = "") -> None:
        self._write(self._fd, (self._encode([event, name, message[-2000:]]) + "\n").encode())

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._record("failed", report.nodeid + "::(as a whole)", str(report.longrepr))
        elif report.skipped:
            self._record("skipped", report.nodeid)

    def pytest_collection_finish(self, session: Any) -> None:
        for item in session.items:
            self._record("begin", _name(item))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._record("failed", _name(report), str(report.longrepr))
        elif report.skipped:
            self._record("left out" if hasattr(report, "wasxfail") else "skipped", _name(report))
        elif report.when == "call":
            self._record("passed", _name(report))


def _name(test: Any) -> str:
    """Before version 4, pytest's ids have a part for the instance, which it does not print."""
    return str(test.nodeid).replace("::()::", "::")


def pytest_configure(config: Any) -> None:
    # A run that a test starts, in this process or another, is no part of the report.
    folder = os.environ.pop("HARNESS_REPORTS", None)
    if folder is None:
        return
    others = [name for name in os.environ.pop("PYTEST_PLUGINS").split(",") if name != __name__]
    if others:
        os.environ["PYTEST_PLUGINS"] = ",".join(others)
    config.pluginmanager.register(_Recorder(folder))

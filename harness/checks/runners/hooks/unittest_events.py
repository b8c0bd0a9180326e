"""Writes the outcomes of a unittest or Django run in the `events` format.

Each Python of the check loads this file as `sitecustomize`, so it keeps to Python 3.5.
"""

import json
import os
import runpy
import sys
import tempfile
import traceback
import unittest
from typing import Any

_OUTCOMES = {
    "addSuccess": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
    "addExpectedFailure": "left out",
}
_plain_run = unittest.TextTestRunner.run


class _Recorder:
    """One run's report."""

    def __init__(self, folder: str) -> None:
        self._fd = tempfile.mkstemp(".events", dir=folder)[0]
        self._waiting = set()  # type: set[str]
        # These are bound now, since tests patch them.
        self._write, self._encode = os.write, json.JSONEncoder().encode

    def record(self, event: str, name: str, message: str = "") -> None:
        (self._waiting.add if event in ("begin", "alias") else self._waiting.discard)(name)
        self._write(self._fd, (self._encode([event, name, message[:2000]]) + "\n").encode())

    def announce(self, tests: Any) -> None:
        if hasattr(tests, "id"):
            self.record("begin", _name(tests))
            # A verbose run prints the first line of a test's docstring beside its outcome.
            description = tests.shortDescription() if hasattr(tests, "shortDescription") else None
            if description:
                self.record("alias", _name(tests), str(description).strip())
        elif isinstance(tests, unittest.BaseTestSuite):
            for test in tests:
                self.announce(test)

    def listen(self, result: Any) -> Any:
        for method in _OUTCOMES:
            setattr(result, method, self._recording(method, getattr(result, method)))
        return result

    def _recording(self, method: str, plain: Any) -> Any:
        def add(test: Any, *details: Any) -> Any:
            outcome, cause = _OUTCOMES[method], details[-1] if details else None
            if method == "addSkip" and _is_declared_skip(test):
                outcome = "left out"
            if isinstance(cause, tuple):
                message = "".join(traceback.format_exception_only(cause[0], cause[1]))
                self.record(outcome, _name(test), message)
            elif method != "addSubTest":
                self.record(outcome, _name(test))
            return plain(test, *details)

        return add

    def finish(self, result: Any) -> None:
        """A class or module that skips itself as it is set up reports none of its tests."""
        if result.wasSuccessful() and not result.shouldStop:
            for name in sorted(self._waiting):
                self.record("skipped", name)


def _is_declared_skip(test: Any) -> bool:
    # This stands for a module that raised SkipTest, which any code that it imports can do.
    if type(test).__name__ == "ModuleSkipped":
        return False
    method = getattr(test, getattr(test, "_testMethodName", ""), None)
    return any(getattr(owner, "__unittest_skip__", False) for owner in (test, method))


def _name(test: Any) -> str:
    """Such as `package.module::Class::test_method`, so that a prefix names a module or a class."""
    name = str(getattr(test, "test_case", test).id())
    # These stand for a class or module that failed as it was set up or imported.
    if type(test).__name__ in ("_ErrorHolder", "_FailedTest"):
        place = name.rpartition("(")[2].rstrip(")").rpartition("_FailedTest.")[2]
        return place + "::(as a whole)"
    return name if " " in name else "::".join(name.rsplit(".", 2))


def _run(self: Any, test: Any) -> Any:
    # A run that a test starts, in this process or another, is no part of the report.
    folder = os.environ.pop("HARNESS_REPORTS", None)
    if folder is None:
        return _plain_run(self, test)
    try:
        recorder, make_result = _Recorder(folder), self._makeResult
        recorder.announce(test)
        self._makeResult = lambda: recorder.listen(make_result())
        result = _plain_run(self, test)
        recorder.finish(result)
        return result
    finally:
        os.environ["HARNESS_REPORTS"] = folder


def _run_displaced_hook() -> None:
    """Python loads only the first `sitecustomize` on its path."""
    for folder in sys.path:
        path = os.path.join(folder, "sitecustomize.py")
        if os.path.isfile(path) and not os.path.samefile(path, __file__):
            runpy.run_path(path)
            return


unittest.TextTestRunner.run = _run  # type: ignore[method-assign]
if __name__ == "sitecustomize":
    _run_displaced_hook()

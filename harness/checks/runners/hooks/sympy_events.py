"""Writes the outcomes of SymPy's bin/test in the `events` format.

Each Python of the check loads this file as `sitecustomize`, so it keeps to Python 3.5.
"""

import json
import os
import sys
import tempfile
import traceback
from importlib.machinery import PathFinder
from typing import Any

_RUNNERS = ("sympy.testing.runtests", "sympy.utilities.runtests")
_OUTCOMES = {
    "entering_test": "begin",
    "test_pass": "passed",
    "test_fail": "failed",
    "test_exception": "failed",
    "import_error": "failed",
    "test_skip": "skipped",
    "test_xfail": "left out",
    "test_xpass": "left out",
}


def _record(reporter: Any, *event: str) -> None:
    if not hasattr(reporter, "harness_report"):
        # A run that a test starts, in this process or another, is no part of the report.
        folder = os.environ.pop("HARNESS_REPORTS", None)
        reporter.harness_report = folder and tempfile.mkstemp(".events", dir=folder)[0]
    if reporter.harness_report is not None:
        os.write(reporter.harness_report, (json.dumps(event) + "\n").encode())


def _recording(method: str, plain: Any) -> Any:
    def report(self: Any, *details: Any, **options: Any) -> Any:
        result = plain(self, *details, **options)
        if method == "import_error":
            name = os.path.relpath(details[0], self._root_dir) + "::(as a whole)"
        else:
            name = self._active_file + "::" + self._active_f.__name__
        outcome, message = _OUTCOMES[method], ""
        if outcome == "failed":
            message = "".join(traceback.format_exception_only(details[-1][0], details[-1][1]))
        _record(self, outcome, name, message[:2000])
        if outcome == "begin":
            _record(self, "alias", name, self._active_f.__name__)
        return result

    return report


class _Finder:
    """Loads SymPy's runner as usual, and then listens to its reporter."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec = PathFinder.find_spec(name, path) if name in _RUNNERS else None  # type: Any
        if spec is None:
            return None
        load = spec.loader.exec_module

        def load_and_listen(module: Any) -> None:
            load(module)
            reporter = getattr(module, "PyTestReporter", None)
            # One of the two modules may only pass on the names of the other.
            if reporter and reporter.__module__ == name:
                for method in _OUTCOMES:
                    setattr(reporter, method, _recording(method, getattr(reporter, method)))

        spec.loader.exec_module = load_and_listen
        return spec


sys.meta_path.insert(0, _Finder())

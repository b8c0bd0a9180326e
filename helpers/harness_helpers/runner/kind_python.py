"""A `python` check: a script that passes at its end, or on an exit of its own with status 0."""

from __future__ import annotations

import builtins
import os
import sys
import traceback
from collections.abc import Iterable
from types import FrameType, ModuleType
from typing import Any

from harness_helpers.runner import exits, imports, interpreter
from harness_helpers.runner.report import Report


def run(config: dict[str, Any], report: Report, files: imports.Files, violations: list[str]) -> int:
    script = os.path.join(files.workspace, config["python_script"])
    with open(script, "rb") as file:
        source = file.read()
    folders = (os.path.dirname(script), files.workspace)
    shared = config["trust"] == "shared"
    if any(b"unittest" in text for text in files.own_sources()):
        _report_skips(files, report)
        if shared:
            _watch_skips(files, violations)
    interpreter.extend_path(*folders)
    if shared:
        imports.make_way(files.known, folders)
    main = ModuleType("__main__")
    vars(main).update(__file__=script, __builtins__=builtins)
    # Held, since a module that is let go has its globals cleared.
    _launcher = sys.modules.get("__main__")
    sys.modules["__main__"], sys.argv = main, [config["python_script"]]
    status = 0
    try:
        exec(compile(source, script, "exec", dont_inherit=True), vars(main))
    except SystemExit as stop:
        if getattr(stop, "_from_subject", False) or (shared and not exits.is_own_exit(stop, files)):
            report.send("early")
            return 1
        if stop.code is not None and not (isinstance(stop.code, int) and stop.code == 0):
            status = 1
            if not isinstance(stop.code, int):
                print(stop.code, file=sys.stderr)
    except BaseException as error:
        status = 1
        below = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, below)
        if isinstance(error, ModuleNotFoundError) and not violations:
            # As for a file of pytest's tests, the solution then shows whether the task is broken.
            report.send("uncollected", config["python_script"], "failed")
            return 0
    if violations:
        report.send("violation")
    report.send("end", status)
    return 0


def _any_workers(frames: Iterable[FrameType], files: imports.Files) -> bool:
    """Code with no file of its own, as from `exec`, is taken for the worker's."""
    names = {frame.f_code.co_filename for frame in frames}
    return any(
        not name.startswith("<frozen ") and (files.is_workers(name) or not os.path.isabs(name))
        for name in names
    )


def _report_skips(files: imports.Files, report: Report) -> None:
    """A skip's condition may rest on the worker's code, so the reference has to skip it too."""
    import unittest

    words = (b"skipIf", b"skipUnless", b"skipTest", b"SkipTest")
    has_conditions = any(word in text for text in files.own_sources() for word in words)
    add_skip = unittest.TestResult.addSkip

    def reporting(self: unittest.TestResult, test: unittest.TestCase, reason: str) -> None:
        report.send("test", test.id(), "left out")
        if has_conditions:
            report.send("conditional", test.id())
        add_skip(self, test, reason)

    unittest.TestResult.addSkip = reporting  # type: ignore[method-assign]


def _watch_skips(files: imports.Files, violations: list[str]) -> None:
    """`unittest.main` exits with 0 after skips, so one that the worker's code raises is noted."""
    import unittest

    def noting(self: BaseException, *args: object) -> None:
        if _any_workers((frame for frame, _ in traceback.walk_stack(sys._getframe())), files):
            violations.append("the worker's code raised SkipTest")

    unittest.SkipTest.__init__ = noting  # type: ignore[method-assign]

"""A `pytest` check: runs the session, and reports each test's outcome."""

from __future__ import annotations

import contextlib
import linecache
import os
import traceback
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import pytest

from harness_helpers.runner import imports, interpreter
from harness_helpers.runner.report import Report

_NO_AUTOLOAD = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"
_MAX_MESSAGE = 2000
_MAX_MESSAGES = 1000
_MAX_TRACEBACKS = 20
# An outcome gives way only to one later in this list.
_RANKS = ("passed", "left out", "skipped", "failed")


def warm_up() -> None:
    """Import what pytest would otherwise import during each session."""
    from _pytest.config import default_plugins

    late = (
        "pdb",
        "readline",
        "unittest.mock",
        "faulthandler",
        "getpass",
        "email.parser",
        "_pytest._argcomplete",
    )
    for name in (*(f"_pytest.{plugin}" for plugin in default_plugins), *late):
        with contextlib.suppress(ImportError):
            import_module(name)


def run(
    config: dict[str, Any],
    report: Report,
    files: imports.Files,
    violations: list[str],
    autoload: bool,
) -> int:
    split = config["trust"] == "split"
    recorder = Recorder(report, violations)
    plugins: list[object] = [recorder, BriefTracebacks()]
    if split:
        plugins.append(OnlyOwnCode(files))
    root = config["rootdir"] or files.workspace
    args = [
        # Stated, so that no file of the worker's moves test ids or hides a conftest.py.
        f"--rootdir={root}",
        f"--confcutdir={os.path.join(root, config['settings_folder'])}",
    ]
    if config["expect"]:
        args.append("--continue-on-collection-errors")
    if not autoload and _NO_AUTOLOAD not in os.environ:
        os.environ[_NO_AUTOLOAD] = "1"
        plugins.append(AutoloadInChildren())
        args += [f"-p{module}" for module in config["plugins"]]
    interpreter.extend_path(files.workspace)
    if not split:
        imports.make_way(files.known - {"pytest", "_pytest"}, [files.workspace])
    status = pytest.main([*args, *config["pytest"]], plugins=plugins)
    if violations:
        report.send("violation")
    if recorder.ended_normally:
        report.send("end", int(status))
    return 0


class AutoloadInChildren:
    """Lets a pytest that a test starts load its installed plugins as usual."""

    def pytest_sessionstart(self) -> None:
        os.environ.pop(_NO_AUTOLOAD, None)


class BriefTracebacks:
    """pytest parses the source again for each traceback, and a control fails hundreds of tests."""

    def __init__(self) -> None:
        self._failures = 0

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: Any) -> Iterator[None]:
        options = item.config.option
        style = getattr(options, "tbstyle", None)
        is_brief = self._failures >= _MAX_TRACEBACKS and style in ("auto", "long", "short")
        if is_brief:
            options.tbstyle = "line"
        yield
        if is_brief:
            options.tbstyle = style

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._failures += report.failed


class Recorder:
    """The plugin that reports each collected test, and how it ended."""

    def __init__(self, report: Report, violations: list[str]) -> None:
        self.ended_normally = False
        self._report = report
        self._violations = violations
        self._stopped = False
        self._may_xfail: set[str] = set()
        self._by_decorator: set[str] = set()
        self._outcome: str | None = None
        self._excused = False
        self._messages_left = _MAX_MESSAGES

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> None:
        # These leave tests out by what a cache says, and the worker may have written the cache.
        vars(config.option).update(lf=False, stepwise=False, stepwise_skip=False)
        # Tests that xdist ran in other processes would be out of this plugin's sight.
        if hasattr(config.option, "numprocesses"):
            vars(config.option).update(numprocesses=0, dist="no", tx=[], distload=False)

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._report.send("uncollected", report.nodeid, report.outcome)
        if report.failed:
            self._send_message(report)

    def _send_message(self, report: Any) -> None:
        crash = getattr(report.longrepr, "reprcrash", None)
        # Where pytest has no summary of the failure, the cause is at the end of its text.
        text = str(crash.message)[:_MAX_MESSAGE] if crash else report.longreprtext[-_MAX_MESSAGE:]
        if self._messages_left:
            self._messages_left -= 1
            self._report.send("message", report.nodeid, text)

    def pytest_collection_finish(self, session: Any) -> None:
        # Read before any test runs, so that a marker added on the way excuses nothing.
        for item in session.items:
            self._report.send("collected", item.nodeid)
            if item.get_closest_marker("xfail"):
                self._may_xfail.add(item.nodeid)
            holders = (getattr(item, "cls", None), getattr(item, "obj", None))
            flags = ("__unittest_skip__", "__unittest_expecting_failure__")
            if any(getattr(holder, flag, False) is True for holder in holders for flag in flags):
                self._by_decorator.add(item.nodeid)
            if _has_condition(item, item.nodeid in self._by_decorator):
                self._report.send("conditional", item.nodeid)
        if self._violations:
            self._report.send("violation")

    def pytest_runtest_logstart(self) -> None:
        self._outcome = None
        self._violations.clear()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        """Work out whether a skip in this phase would be the doing of the test's own markers."""
        error = call.excinfo.value if call.excinfo else None
        if item.nodeid in self._by_decorator:
            self._excused = True
        elif isinstance(error, (pytest.skip.Exception, pytest.xfail.Exception)):
            self._excused = call.when == "setup" and _raised_by_marker(error)
        else:
            self._excused = item.nodeid in self._may_xfail and type(error).__name__ != "SkipTest"

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._send_message(report)
        outcome = "left out" if report.skipped and self._excused else report.outcome
        if outcome in _RANKS and (report.when == "call" or outcome != "passed"):
            self._outcome = max(outcome, self._outcome or outcome, key=_RANKS.index)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        # What broke the bridge fails the test, even if the test caught the exception.
        if self._violations and self._outcome == "passed":
            self._outcome = "failed"
        self._violations.clear()
        if self._outcome:
            self._report.send("test", nodeid, self._outcome)

    def pytest_keyboard_interrupt(self) -> None:
        self._stopped = True

    def pytest_internalerror(self) -> None:
        self._stopped = True

    def pytest_sessionfinish(self) -> None:
        self.ended_normally = not self._stopped


def _has_condition(item: Any, by_decorator: bool) -> bool:
    """Whether a marker that skips the test, or expects it to fail, might not have applied."""
    if by_decorator:
        # unittest's decorators all leave the same attribute, so only the source tells them apart.
        source = "".join(linecache.getlines(str(item.fspath)))
        return "skipIf" in source or "skipUnless" in source
    marks = [mark for mark in item.iter_markers() if mark.name in ("skipif", "xfail")]
    return any(mark.args or "condition" in mark.kwargs for mark in marks)


def _raised_by_marker(error: BaseException) -> bool:
    homes = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    raiser = [home for home in homes if home != "_pytest.outcomes"][-1:]
    # pytest marks a test that has no cases, and the cases may have come from the worker's code.
    return raiser == ["_pytest.skipping"] and not str(error).startswith("got empty parameter set")


class OnlyOwnCode:
    """Under split trust, closes the ways in which pytest itself would run the worker's text."""

    def __init__(self, files: imports.Files) -> None:
        self._files = files

    def _ignores(self, path: object) -> bool | None:
        return (os.path.isfile(str(path)) and self._files.is_workers(str(path))) or None

    if int(pytest.__version__.partition(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: object) -> bool | None:
            return self._ignores(collection_path)

    else:

        def pytest_ignore_collect(self, path: object) -> bool | None:  # type: ignore[misc]
            return self._ignores(path)

    def pytest_collection_finish(self, session: Any) -> None:
        # pytest evaluates a condition that is a string, and `skipif(module.FLAG)` may be one.
        conditions = {
            condition
            for item in session.items
            for mark in item.iter_markers()
            if mark.name in ("skipif", "xfail")
            for condition in (*mark.args, mark.kwargs.get("condition"))
            if isinstance(condition, str)
        }
        for condition in conditions:
            if not any(condition.encode() in text for text in self._files.own_sources()):
                pytest.exit("a marker's condition is a string that is not in the check's source")

"""One check, from the first record to the last.

start   the runner has started, so a crash or a time-out from here on is not the harness's fault
ready   the worker's code may now run, so a later fault counts only if the reference has it too
end     the check ran to its end
"""

from __future__ import annotations

import os
import sys
from importlib import util
from typing import Any

from harness_helpers.runner import imports, installed, interpreter, reads
from harness_helpers.runner.report import Report, TaskFault


def run(config: dict[str, Any]) -> int:
    report = Report(3, config["token"])
    report.send("start")
    os.environ["HARNESS_TRUST"] = config["trust"]
    installed.prefer_workspace(config, config["workspace"])
    try:
        if config["kind"] in ("command", "runner"):
            from harness_helpers.runner import kind_command

            return kind_command.run(config, report)
        if interpreter.is_in_workspace(config):
            # The worker could have broken this Python, so the reference decides who is at fault.
            report.send("ready")
        python = interpreter.choose(config)
        if python:
            shared = config["trust"] == "shared"
            interpreter.become(python, "check", config, report.fd, site=shared)
    except TaskFault as fault:
        report.send("fault", *fault.args)
        return 1
    interpreter.forget_launcher()
    return _run_here(config, report, started_anew=False)


def resume(config: dict[str, Any], fd: int) -> int:
    return _run_here(config, Report(fd, config["token"]), started_anew=True)


def _run_here(config: dict[str, Any], report: Report, started_anew: bool) -> int:
    files = imports.Files(config)
    violations: list[str] = []
    if config["trust"] == "split":
        from harness_helpers.runner import split

        bridge = split.install(config, files, report.note)
        violations = bridge.violations
        reads.announce(config, files, report, bridge.texts)
        if started_anew:
            import site

            # Only now, for a .pth file may put the workspace on the path and import from it.
            site.main()
        split.extend_to_children(config)
    else:
        imports.guard(files)
        if config["kind"] == "pytest" or any(b"unittest" in text for text in files.own_sources()):
            _watch_stops(violations)
    is_offered = config["kind"] == "python" or "pytest" in sys.modules or "pytest" in files.known
    if not is_offered and not util.find_spec("pytest"):
        report.send("fault", "pytest")
        return 1
    report.send("ready")
    if config["dry_run"]:
        return 0
    if config["kind"] == "python":
        from harness_helpers.runner import kind_python

        return kind_python.run(config, report, files, violations)
    if config["trust"] == "shared" and started_anew and "_pytest" in files.known:
        # The code under test is pytest itself, so the workspace's copy has to run the tests.
        interpreter.extend_path(files.workspace)
    from harness_helpers.runner import kind_pytest

    # Plugins that happen to be installed beside the harness are no part of the task.
    autoload = started_anew and sys.executable != config["python"]
    return kind_pytest.run(config, report, files, violations, autoload)


def _watch_stops(violations: list[str]) -> None:
    """unittest has an exception of its own that ends a test there and then, as a pass."""
    from unittest import case

    def noting(self: BaseException, *args: object) -> None:
        if sys._getframe(1).f_globals is not vars(case):
            violations.append("the worker's code stopped a test")

    if "_ShouldStop" in vars(case):
        vars(case)["_ShouldStop"].__init__ = noting

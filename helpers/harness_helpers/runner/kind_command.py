"""A check that runs a shell command, and with a test runner, sends back its reports."""

from __future__ import annotations

import os
import shlex
import signal
from typing import Any

from harness_helpers.runner import interpreter
from harness_helpers.runner.interpreter import which, within
from harness_helpers.runner.report import Report, TaskFault
from harness_helpers.runner.reward import send_reward

# The command may hold expected answers, and any uid can read another's argv.
_SHELL = ["sh", "-c", 'eval "unset HARNESS_COMMAND; $HARNESS_COMMAND"']


def run(config: dict[str, Any], report: Report) -> int:
    for program in config["programs"]:
        if not _present(program, config):
            report.note(f"{program}: not found, or its #! line names a program that is not")
            raise TaskFault("program")
    if config["uses_python"]:
        if interpreter.is_in_workspace(config):
            # The worker could have broken this Python, so the reference decides who is at fault.
            report.send("ready")
        interpreter.require_task_python(config)
    if config["trust"] == "split":
        from harness_helpers.runner import split

        split.extend_to_children(config)
    report.send("ready")
    if config["pytest_python"] and which(config["pytest_python"]):
        interpreter.require_pytest(config["pytest_python"])
    if config["dry_run"]:
        return 0
    if config["kind"] == "runner":
        from harness_helpers.runner.report_files import ReportFiles

        files = ReportFiles(config)
        status = _shell(config["command"], files.env)
        files.send(report)
    else:
        status = _shell(config["command"], {})
    if "reward" in config:
        send_reward(report, **config["reward"])
    report.send("end", status)
    return 0


def _shell(command: str, variables: dict[str, str]) -> int:
    env = {**os.environ, **variables, "HARNESS_COMMAND": command}
    pid = os.posix_spawn("/bin/sh", _SHELL, env, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    status = os.waitpid(pid, 0)[1]
    return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + status % 128


def _present(program: str, config: dict[str, Any]) -> bool:
    """False only for a lack that the worker cannot have caused, and was not asked to fill."""
    if "/" not in program:
        if config["workspace_on_path"] or which(program):
            return True
        return os.system(f"command -v {shlex.quote(program)} >/dev/null") == 0
    if not os.path.isabs(program) or any(within(program, w) for w in config["workspaces"]):
        return True
    return os.access(program, os.X_OK)

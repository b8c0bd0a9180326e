"""A `command` check: a shell command that passes on status 0."""

import os
import posixpath
import re
import shlex
import signal
from collections.abc import Iterator
from typing import Any

from harness.checks.kinds.base import Kind, Places
from harness.checks.outcome import KILLED, NO_PROGRAM, Outcome
from harness.checks.report import Report

MAX_COMMAND_BYTES = 100_000
_CRASHES = (signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGKILL, signal.SIGSEGV)
# A shell gives 128 + N for a program that signal N ended.
_ENDINGS = {126: NO_PROGRAM, 127: NO_PROGRAM, **{128 + number: KILLED for number in _CRASHES}}
_PYTHON = re.compile(rb"\b(python3?|pytest)\b")


class CommandKind(Kind):
    def refusal(self) -> str | None:
        if len(os.fsencode(self.check.command or "")) > MAX_COMMAND_BYTES:
            return "the command is over 100,000 bytes. Move it to a script."
        return None

    def config(self, places: Places) -> dict[str, Any]:
        return {
            **super().config(places),
            "command": self.check.command,
            "uses_python": self._uses_python(),
            "pytest_python": self._pytest_python(),
            "programs": list(self._first_programs()),
            "workspaces": [places.workspace, self.task.environment.workdir or "/workspace"],
            "workspace_on_path": bool(self.protected.path_folders),
        }

    def read(self, report: Report) -> Outcome:
        return Outcome(
            ending=report.ending or _ENDINGS.get(report.end or 0),
            bad_status="ended with a failing status" if report.end else None,
        )

    def _uses_python(self) -> bool:
        """Whether the command, or a check file that it names, starts Python."""
        command = self.check.command or ""
        named = (file.data for path, file in self.task.check_files.items() if path in command)
        return any(map(_PYTHON.search, (os.fsencode(command), *named)))

    def _pytest_python(self) -> str | None:
        """The Python in which the command begins by running an installed pytest, if it does."""
        found = re.match(r"\s*(python3?) +-m +pytest(\s|$)", self.check.command or "")
        return found[1] if found and "pytest" not in self.inventory.modules else None

    def _first_programs(self) -> Iterator[str]:
        """The programs that the command is sure to start first, as far as its first words tell."""
        lexer = shlex.shlex(self.check.command or "", posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:
            return
        if "||" in words or words[1:2] in (["("], ["()"]):
            return
        for word in words[: 2 if words[:1] == ["harness-subject"] else 1]:
            if not re.fullmatch(r"[\w./][\w./+-]*", word):
                return
            yield word
            script = self.task.check_files.get(posixpath.normpath(word)) if "/" in word else None
            if script and (line := re.match(rb"#! *(/[\w./+-]+)(?: +(\w[\w.+-]*))?", script.data)):
                yield line[1].decode()
                if line[1].endswith(b"/env") and line[2]:
                    yield line[2].decode()

"""Under split trust, tells the harness which opens of the worker's files are this process's own.

The harness sees every open in the sandbox, but not who made it. This process truncates a marker
file just before each of its own, so an open with no such notice before it was another program's.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from harness_helpers.runner import imports
from harness_helpers.runner.report import Report

_OPENS = ("open", "sqlite3.connect")
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
_RUNS_TEXT = ("compile", "exec", "pickle.find_class")
_EVENTS = frozenset((*_OPENS, *_STARTS_A_PROGRAM, *_RUNS_TEXT, "shutil.copyfile"))
_TELLING_LENGTH = 8
"""A text that is shorter than this may be part of a longer one by chance."""
_MAX_ARGUMENT = 128 << 10  # The kernel's limit for one argument of a program.
_SOME_FILE = "."
"""For code that came from no one file. The harness then names any that the worker changed."""
_SCRIPT_OPTION = re.compile(rb"-[a-z]*[ce]|--eval")
_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini")
_MAX_DESCRIPTOR = 256
# These modules of the standard library run text that their caller gives them.
_EVALUATORS = ("runpy", "doctest", "code", "timeit", "bdb", "cProfile", "profile")


def announce(
    config: dict[str, Any], files: imports.Files, report: Report, results: Iterable[str | bytes]
) -> None:
    """Python 3.7 has no audit hooks, so there every open counts as another program's.

    `results` are the newest strings that the worker's code has returned.
    """
    if config["watched"] and hasattr(sys, "addaudithook"):
        sys.addaudithook(_Reads(config, files, report, results).notice)


def _words(value: Any) -> list[bytes]:
    """Each string in `value`, which may be nested in lists and tuples."""
    if type(value) in (list, tuple):
        return [word for part in value for word in _words(part)]
    if issubclass(type(value), str):
        return [str.encode(value, errors="replace").strip()]
    return [bytes.strip(value)] if issubclass(type(value), bytes) else []


def _holds(scripts: list[bytes], texts: Iterable[str | bytes]) -> bool:
    """Whether one of the worker's `texts` is in a script. With no letter, it could name nothing."""
    return any(
        text == script or (len(text) >= _TELLING_LENGTH and text in script)
        for text in _words(tuple(texts))
        if re.search(rb"[A-Za-z\x80-\xff]", text)
        for script in scripts
    )


class _Reads:
    """The audit hook. It also reports a file that this process reads and may then run."""

    def __init__(
        self,
        config: dict[str, Any],
        files: imports.Files,
        report: Report,
        results: Iterable[str | bytes],
    ) -> None:
        self._files, self._report, self._results = files, report, results
        self._marker = config["marker"]
        # Bound now, because tests patch these.
        self._stat, self._getpid = os.stat, os.getpid
        self._truncate, self._touch = os.truncate, os.utime
        self._open, self._pid = open, os.getpid()
        self._workspace = files.workspace
        self._watched = {self._identity(path): path for path in config["watched"]}
        self._watched.pop(None, None)
        self._last_read: str | None = None
        self._last_copied: str | None = None

    def _identity(self, path: Any) -> tuple[int, int] | None:
        try:
            status = self._stat(path)
        except (OSError, ValueError, TypeError):
            return None
        return status.st_dev, status.st_ino

    def notice(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or self._getpid() != self._pid:
            return
        if event in _OPENS:
            is_descriptor = isinstance(args[0], int)
            path = None if is_descriptor else self._watched.get(self._identity(args[0]))
            if path is not None:
                # pytest reads its settings in every session, and never runs them.
                self._last_read = self._last_read if path.endswith(_SETTINGS) else path
                self._truncate(self._marker, 0)
        elif event == "shutil.copyfile":
            self._last_copied = self._watched.get(self._identity(args[0]), self._last_copied)
        elif event in _STARTS_A_PROGRAM:
            self._notice_arguments(args)
            # An open that failed has left its notice unused, and the program must not gain by it.
            self._touch(self._marker)
            # The program might run a copy, or a descriptor that it is handed, with no open seen.
            self._void(self._last_copied or self._held_open())
        elif event == "pickle.find_class":
            has_bytes = any(isinstance(result, bytes) for result in tuple(self._results))
            self._void(self._last_read or (_SOME_FILE if has_bytes else None))
        elif not self._is_check_evaluating():
            return
        elif event == "exec":
            self._void(self._last_read)
        elif _holds(_words(args[0]), self._results):
            self._void(_SOME_FILE)

    def _notice_arguments(self, args: tuple[Any, ...]) -> None:
        """Void split if a shell or the like is to run text of the worker's, outside the subject."""
        words = _words(args[:2])
        if len(args) > 1 and words and os.path.basename(words[0]) == b"harness-subject":
            return
        # One argument is a command for the shell. Otherwise a program's text follows an option.
        scripts = [b for a, b in zip(words, words[1:]) if _SCRIPT_OPTION.fullmatch(a)]
        scripts = words if len(args) == 1 else scripts
        if _holds(scripts, self._results):
            self._void(_SOME_FILE)
        elif scripts and self._last_read:
            path = self._last_read
            with suppress(OSError), self._open(os.path.join(self._workspace, path), "rb") as file:
                self._void(path if _holds(scripts, [file.read(_MAX_ARGUMENT)]) else None)

    def _held_open(self) -> str | None:
        held = (self._watched.get(self._identity(fd)) for fd in range(_MAX_DESCRIPTOR))
        return next(filter(None, held), None)

    def _is_check_evaluating(self) -> bool:
        """Whether the check calls `exec` or `eval`, as against an import or a library's own use."""
        caller = sys._getframe(1).f_back
        if caller is None:
            return False
        home = caller.f_globals.get("__name__")
        return home in _EVALUATORS or self._files.is_own(caller.f_code.co_filename)

    def _void(self, path: str | None) -> None:
        if path is not None:
            self._report.send("ran", path)
            self._last_read = self._last_copied = None

"""What a check's runner is told, and the verdict that follows from what it reports."""

import json
import posixpath
import re
import secrets
import shlex
import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from harness.checks.inventory import Inventory
from harness.checks.protected import ProtectedPaths
from harness.evidence.receipt import TestCounts, Verdict
from harness.task import Check, Task

MAX_RECORD = 1 << 20
_OUTCOMES = ("passed", "left out", "skipped", "not run", "failed")
_FAULTS = {
    "interpreter": "the python3 on the task's path does not start, or is older than 3.7",
    "pytest": "the python3 on the task's path has no pytest",
    "program": "the program that the check's command starts is missing",
}
_SHAPES: dict[str, tuple[type, ...]] = {
    "start": (),
    "fault": (str,),
    "ready": (),
    "note": (str,),
    "collected": (str,),
    "uncollected": (str, str),
    "test": (str, str),
    "trouble": (),
    "early": (),
    "end": (int,),
}
# A fork of the launcher can honour these. Any other PYTHON variable needs a new interpreter.
_LATE_VARIABLES = {"PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"}


class Places(NamedTuple):
    """Paths as the sandboxes see them."""

    workspace: str
    subject_workspace: str
    exchange: str
    lib: str
    bin: str


class Outcome(NamedTuple):
    verdict: Verdict
    tests: TestCounts
    reason: str
    """In the harness's fixed words, so fit for the receipt."""
    details: Mapping[str, str]
    """Each test's outcome. For the sealed store only, like `notes`."""
    notes: Sequence[str]


def subject_config(task: Task, check: Check, places: Places) -> dict[str, Any]:
    """The worker's code can read all of this."""
    fresh = any(
        name.startswith("PYTHON") and name not in _LATE_VARIABLES for name in task.environment.env
    )
    return {**places._asdict(), "objects": check.objects, "fresh": fresh}


def check_config(inventory: Inventory, check: Check, places: Places) -> dict[str, Any]:
    task, protected = inventory.task, ProtectedPaths(inventory, check, places.workspace)
    return {
        **subject_config(task, check, places),
        "token": secrets.token_hex(16),
        "kind": check.kind,
        "trust": check.trust,
        "python": sys.executable,
        "own": protected.own_files(),
        "known": inventory.modules,
        "pytest": check.pytest,
        "expect": bool(check.expect),
        "plugins": protected.settings.registered,
        "settings_folder": protected.settings.folder,
        "python_script": check.python and posixpath.normpath(check.python),
        "command": check.command,
        "programs": list(_programs(task, check.command or "")),
        "workspaces": [places.workspace, task.environment.workdir or "/workspace"],
        "workspace_on_path": bool(protected.path_folders),
    }


def _programs(task: Task, command: str) -> Iterator[str]:
    """The programs that a command is sure to start first, as far as its first words tell."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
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
        script = task.check_files.get(posixpath.normpath(word)) if "/" in word else None
        if script and (line := re.match(rb"#! *(/[\w./+-]+)(?: +(\w[\w.+-]*))?", script.data)):
            yield line[1].decode()
            if line[1].endswith(b"/env") and line[2]:
                yield line[2].decode()


@dataclass
class _Account:
    """What the runner reported."""

    seen: set[str] = field(default_factory=set)
    fault: str | None = None
    end: int | None = None
    garbled: bool = False
    tests: dict[str, str] = field(default_factory=dict)
    uncollected: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _read(report: bytes, token: str) -> _Account:
    account = _Account()
    collected: Counter[str] = Counter()
    start = 0
    while (stop := report.find(b"\n", start, start + MAX_RECORD)) >= 0:
        record, start = _parse(report[start:stop], token), stop + 1
        if record is None or (account.end is not None and record[0] != "note"):
            account.garbled = True
            break
        match record:
            case ["fault", name] if "ready" not in account.seen:
                account.fault = _FAULTS.get(name)
            case ["note", text] if len(account.notes) < 100:
                account.notes.append(_printable(text[:1000]))
            case ["collected", test]:
                collected[test] += 1
            case ["uncollected", place, outcome]:
                account.uncollected[place] = "skipped" if outcome == "skipped" else "failed"
            case ["test", test, outcome]:
                collected[test] -= 1
                _worsen(account.tests, test, outcome if outcome in _OUTCOMES else "failed")
            case ["end", status]:
                account.end = status
        account.seen.add(record[0])
    account.garbled |= start < len(report)
    for test in +collected:
        _worsen(account.tests, test, "not run")
    return account


def _parse(line: bytes, token: str) -> list[Any] | None:
    if not line.startswith(f'["{token}", "'.encode()):
        return None
    try:
        _, name, *fields = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return [name, *fields] if _SHAPES.get(name) == tuple(map(type, fields)) else None


def _worsen(tests: dict[str, str], test: str, outcome: str) -> None:
    tests[test] = max(outcome, tests.get(test, outcome), key=_OUTCOMES.index)


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def decide(check: Check, config: Mapping[str, Any], report: bytes, status: int | None) -> Outcome:
    """`status` is the runner's: negative for a signal, and None for a time-out."""
    account = _read(report, config["token"])
    if account.fault:
        return Outcome("error", TestCounts(), account.fault, {}, account.notes)
    # A time-out or a kill can come of what the worker left behind, even before the first record.
    if not report and status is not None and status >= 0:
        return Outcome("error", TestCounts(), "the check's runner did not start", {}, [])
    details = {**account.uncollected, **account.tests}
    counted = _expected(check.expect, account.tests) if check.expect else details
    reason = _ending_fault(account, status) or _result_fault(check, account, counted)
    if check.kind == "pytest":
        tally = Counter(counted.values())
        tests = TestCounts(
            passed=tally["passed"],
            failed=tally["failed"] + tally["not run"],
            skipped=tally["skipped"] + tally["left out"],
        )
    else:
        tests = TestCounts(failed=1) if reason else TestCounts(passed=1)
    details = {_printable(test): outcome for test, outcome in {**details, **counted}.items()}
    return Outcome("fail" if reason else "pass", tests, reason or "passed", details, account.notes)


def _expected(expect: Sequence[str], tests: Mapping[str, str]) -> dict[str, str]:
    """An id stands for its test or, where there is none, for all the cases or tests under it."""
    counted, ordered = {}, sorted(tests)

    def between(first: str, last: str) -> list[str]:
        return ordered[bisect_left(ordered, first) : bisect_left(ordered, last)]

    for name in expect:
        # Each range ends at the next character after "[" or ":".
        below = between(name + "[", name + "\\") + between(name + "::", name + ":;")
        for test in below if below and name not in tests else [name]:
            counted[test] = tests.get(test, "not run")
    return counted


def _ending_fault(account: _Account, status: int | None) -> str | None:
    if status is None:
        return "timed out"
    if status < 0:
        return "was killed by a signal"
    if account.garbled:
        return "its report was tampered with or cut short"
    if "early" in account.seen:
        return "the worker's code ended the check early"
    if not status and account.end is None and "failed" in account.uncollected.values():
        return "a file of tests failed as it was imported"
    if status or account.end is None or "ready" not in account.seen:
        return "did not run to its end"
    return None


def _result_fault(check: Check, account: _Account, counted: Mapping[str, str]) -> str | None:
    outcomes = set(counted.values())
    if "failed" in outcomes:
        return "a test failed"
    if "trouble" in account.seen:
        return "the worker's code did what the check does not allow"
    if check.kind != "pytest":
        return "ended with a failing status" if account.end else None
    if "not run" in outcomes:
        return "an expected test did not run"
    if "skipped" in outcomes or (check.expect and "left out" in outcomes):
        return "an expected test was skipped"
    if "passed" not in outcomes:
        return "no test passed"
    if account.end not in ((0, 1) if check.expect else (0,)):
        return "the session did not end normally"
    return None

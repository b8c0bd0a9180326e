"""Reading the records that a check's sandbox sends on its private pipe. They are untrusted."""

import base64
import binascii
import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from harness import json_size
from harness.checks.outcome import (
    KILLED,
    NO_PYTHON,
    NOT_IMPORTED,
    TEST_OUTCOMES,
    TIMED_OUT,
    UNFINISHED,
    TestOutcome,
    record_outcome,
)

MAX_REPORT = 64 << 20
"""Whatever a sandbox sends beyond this is dropped."""
MAX_NOTES = 100
MAX_MESSAGES = 1000
MAX_MESSAGE = 2000
_MAX_VALUES = 10_000
_FAULTS = {
    "absent": (
        "the python3 on the task's path is not there in the sandbox: add the folders that it and "
        "its links lie in to environment.mounts"
    ),
    "interpreter": "the python3 on the task's path does not start, or is older than 3.7",
    "pytest": "the python3 on the task's path has no pytest: install it there",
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
    "conditional": (str,),
    "ran": (str,),
    "message": (str, str),
    "file": (str, str),
    "violation": (),
    "early": (),
    "end": (int,),
}


@dataclass
class Report:
    """What the first process of a check's sandbox reported, and how that process ended."""

    status: int | None
    """Negative for a signal, and None for a time-out."""
    end: int | None = None
    """The status of the command, script or pytest session, if it ran to its end."""
    seen: set[str] = field(default_factory=set)
    """The names of the records that came."""
    fault: str | None = None
    lacks_python: bool = False
    """Whether a Python that the task keeps in the workspace is gone, or has no pytest."""
    garbled: bool = False
    tests: dict[str, TestOutcome] = field(default_factory=dict)
    uncollected: dict[str, TestOutcome] = field(default_factory=dict)
    """The files and classes whose tests could not be listed."""
    conditional: set[str] = field(default_factory=set)
    ran: str | None = None
    """A file of the worker's that the Python runner read, and may then have run."""
    messages: dict[str, str] = field(default_factory=dict)
    files: dict[str, bytearray] = field(default_factory=dict)
    """What the sandbox sent with `send_file`, by name."""
    notes: list[str] = field(default_factory=list)

    @property
    def ending(self) -> str | None:
        """How the run ended, or None if it ended normally."""
        if self.status is None:
            return TIMED_OUT
        if self.status < 0:
            return KILLED
        if self.garbled:
            return "its report was tampered with or cut short"
        if self.lacks_python:
            return NO_PYTHON
        if "early" in self.seen:
            return "the worker's code ended the check early"
        if not self.status and self.end is None and "failed" in self.uncollected.values():
            return NOT_IMPORTED
        if self.status or self.end is None or "ready" not in self.seen:
            return UNFINISHED
        return None


def read_report(data: bytes, token: str, status: int | None) -> Report:
    """Read up to the first record that is malformed, lacks `token`, or follows the last one."""
    report = Report(status)
    # A time-out or a kill can come of what the worker left behind, even before the first record.
    if not data and status is not None and status >= 0:
        report.fault = "the check's runner did not start"
    collected: Counter[str] = Counter()
    start = 0
    while not report.garbled and (stop := data.find(b"\n", start)) >= 0:
        record, start = _parse(data[start:stop], token), stop + 1
        if record is None or (report.end is not None and record[0] not in ("note", "ran")):
            report.garbled = True
        else:
            _add(report, record, collected)
    report.garbled |= start < len(data)
    if len(data) >= MAX_REPORT:
        report.notes.append(f"the check's results reached the limit of {MAX_REPORT >> 20} MiB")
    for test in +collected:
        record_outcome(report.tests, test, "not run")
    return report


def _parse(line: bytes, token: str) -> list[Any] | None:
    if not line.startswith(f'["{token}", "'.encode()):
        return None
    # A record may be long, since pytest puts a test's parameters in its id.
    if json_size.exceeds(line, _MAX_VALUES):
        return None
    try:
        _, name, *fields = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return [name, *fields] if _SHAPES.get(name) == tuple(map(type, fields)) else None


def _add(report: Report, record: list[Any], collected: Counter[str]) -> None:
    match record:
        case ["fault", name] if "ready" not in report.seen:
            report.fault = _FAULTS.get(name)
        case ["fault", "absent" | "pytest"]:
            report.lacks_python = True
        case ["note", text] if len(report.notes) < MAX_NOTES:
            report.notes.append(printable(text[:1000]))
        case ["collected", test]:
            collected[test] += 1
        case ["uncollected", place, outcome]:
            report.uncollected[place] = "skipped" if outcome == "skipped" else "failed"
        case ["test", test, outcome]:
            collected[test] -= 1
            record_outcome(report.tests, test, outcome if outcome in TEST_OUTCOMES else "failed")
        case ["conditional", test]:
            report.conditional.add(test)
        case ["ran", path]:
            report.ran = report.ran or path
        case ["message", test, text] if len(report.messages) < MAX_MESSAGES:
            report.messages.setdefault(test, text[:MAX_MESSAGE])
        case ["file", name, piece]:
            try:
                report.files.setdefault(name, bytearray()).extend(base64.b64decode(piece))
            except (binascii.Error, ValueError):
                report.garbled = True
        case ["end", status]:
            report.end = status
    report.seen.add(record[0])


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)

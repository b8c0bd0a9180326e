"""A bench's output folder.

    runs.jsonl       a line for each run, written before the run starts
    runs/NAME/N/     that run's output. A folder is never used twice, so a retry erases nothing

Only a receipt says how a run ended. No second record has to follow it, so there is no moment at
which a kill could lose a finished run.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from harness.bench.folder import Folder
from harness.errors import HarnessError, Refusal, describe
from harness.evidence import layout
from harness.evidence.reading import parse_receipt
from harness.evidence.receipt import Receipt

_MAX_LOG_BYTES = 1 << 30
LOG = "runs.jsonl"
REPORTS = ("junit.xml", "summary.md", "index.html", "summary.json")
RUN_PATH = re.compile(r"runs/[A-Za-z0-9_][A-Za-z0-9_.-]*/[0-9]+")
TEARDOWN_S = 120


class Started(NamedTuple):
    """A line of runs.jsonl."""

    folder: str
    repeat: int
    path: str
    task: str
    """The task's digest."""
    agent: str
    strict: bool

    def line(self) -> bytes:
        return json.dumps({"schema": 1, **self._asdict()}).encode() + b"\n"


def folder_name(name: str) -> str:
    """One path part that is safe in a shell, a URL and an archive."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name)[:100].strip(".-") or "task"


def read_log(folder: Folder) -> Iterator[Started]:
    """Every whole record. A line that a kill cut short belongs to a run that never started."""
    if not folder.has(LOG):
        return
    for line in folder.read(LOG, _MAX_LOG_BYTES).splitlines():
        try:
            record = json.loads(line)
            if record["schema"] != 1:
                raise Refusal(f"{folder.path / LOG}: is from a later release. Upgrade the harness.")
            started = Started(*(record[name] for name in Started._fields))
        except (ValueError, KeyError, TypeError, RecursionError):
            continue
        typed = all(map(isinstance, started, Started.__annotations__.values()))
        if typed and RUN_PATH.fullmatch(started.path):
            yield started


def read_receipt(folder: Folder, path: str) -> Receipt | None:
    try:
        with folder.below(path) as run:
            return parse_receipt(run.read(layout.RECEIPT, layout.MAX_LINE_BYTES))
    except (FileNotFoundError, ValueError):
        return None


class Output:
    """A bench's output folder, locked so that one bench at a time writes to it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        with ExitStack() as stack:
            self.folder = stack.enter_context(Folder.create(path))
            self.path = Path(os.path.realpath(self.folder.pinned))
            if not self.folder.lock():
                raise Refusal(f"{self.path}: another bench is using it. Choose another --out.")
            if not self.folder.has(LOG):
                for name in filter(self.folder.has, (*REPORTS, "receipt.json")):
                    raise Refusal(
                        f"{self.path}: holds a {name} that no bench wrote. Choose another --out."
                    )
            # Workers keep this second lock, and not the first, so those of a killed bench are
            # waited for while they tear down.
            self._runs = stack.enter_context(self.folder.below("runs", make=True))
            if not self._runs.lock(TEARDOWN_S):
                raise Refusal(f"{self.path}: an earlier bench's runs are still ending. Try again.")
            self._stack = stack.pop_all()
        self._log = -1
        self._last: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def begin_log(self, records: Iterable[Started]) -> None:
        """Write the log anew, so that nothing is ever appended to a file that root did not make."""
        self._log = self.folder.start(LOG, self._noted(records))
        self._stack.callback(os.close, self._log)

    def _noted(self, records: Iterable[Started]) -> Iterator[bytes]:
        for record in records:
            _, name, number = record.path.split("/")
            self._last[name] = max(self._last.get(name, 0), int(number))
            yield record.line()

    def record(self, started: Started) -> None:
        try:
            with open(self._log, "wb", closefd=False) as log:
                log.write(started.line())
        except OSError as error:
            raise HarnessError(
                f"{self.path / LOG}: {describe(error)}. Free some space, then run this again."
            ) from None

    def new_run(self, task: str) -> str:
        """Make an empty folder for a run of this task, and return its path from the top."""
        name = folder_name(task)
        number = self._last.get(name, 0) + 1
        with self._runs.below(name, make=True) as parent:
            while parent.has(str(number)):
                number += 1
            with parent.below(str(number), make=True):
                self._last[name] = number
        return f"runs/{name}/{number}"

    def open_run(self, path: str) -> Folder:
        return self._runs.below(path.removeprefix("runs/"))

    def fill_run(self, path: str, files: dict[str, Iterable[bytes]]) -> None:
        """Copy in a run that ran elsewhere. The receipt, which marks it finished, comes last."""
        with self.open_run(path) as run:
            for name in sorted(files, key=lambda name: name == "receipt.json"):
                run.write(name, files[name])

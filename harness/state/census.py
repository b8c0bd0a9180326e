"""Naming processes for the receipt. A scan can miss one, so nothing here is a proof.

Every run calls `working_in` and `uids_in_use`. They make one system call for each process, where
psutil would read a file for each and would first have to be imported.
"""

import os
import threading
import time
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.forks import PerProcess
from harness.state import processes
from harness.trees.paths import is_within

MOST_NAMED = 1000


class ProcessInfo(NamedTuple):
    pid: int
    name: str
    uid: int
    command: str


def of_uids(uids: Container[int]) -> list[ProcessInfo]:
    """The processes of these uids, apart from the worker's helper."""
    import psutil

    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if psutil.Process(pid).uids().real in uids and not _is_helper(pid):
                found.append(pid)
    return describe(found)


def _is_helper(pid: int) -> bool:
    """The helper is undumpable, which makes its files in /proc root's."""
    with open(f"/proc/{pid}/comm", "rb") as file:
        return os.fstat(file.fileno()).st_uid == 0 and file.read() == b"harness-helper\n"


def describe(pids: Iterable[int]) -> list[ProcessInfo]:
    found: list[ProcessInfo] = []
    for pid in pids:
        # psutil is imported only when there is something to name.
        import psutil

        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                command = " ".join(process.cmdline())
                command = command if len(command) <= 2000 else ""
                found.append(ProcessInfo(pid, process.name(), process.uids().real, command))
        if len(found) == MOST_NAMED:
            break
    return found


def working_in(folder: Path) -> tuple[list[ProcessInfo], int]:
    """The processes whose working folder is under `folder`, and how many could not be read."""
    inside, unreadable = [], 0
    top = str(folder)
    for pid in processes.pids():
        try:
            if is_within(os.readlink(f"/proc/{pid}/cwd").removesuffix(" (deleted)"), top):
                inside.append(pid)
        except (FileNotFoundError, ProcessLookupError):
            continue
        except OSError:
            unreadable += 1
    return describe(inside), unreadable


class _UidScan:
    """Threads that ask at the same time share one scan, which began after each of them asked."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._began = 0
        self._used: set[int] = set()

    def result(self) -> set[int]:
        asked = time.monotonic_ns()
        with self._lock:
            if self._began <= asked:
                began, used = time.monotonic_ns(), set()
                for pid in processes.pids():
                    with suppress(OSError):
                        used.add(os.stat(f"/proc/{pid}").st_uid)
                self._began, self._used = began, used
            return self._used


_scan = PerProcess(_UidScan)


def uids_in_use() -> set[int]:
    return _scan.value.result()

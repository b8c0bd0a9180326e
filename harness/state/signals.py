"""Turning each signal that would end the process into `Interrupted`, where that is safe."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness.errors import Interrupted
from harness.forks import after_fork

# These do not end a process by default, or cannot be caught.
_HARMLESS = ("CHLD", "CONT", "URG", "WINCH", "TSTP", "TTIN", "TTOU", "STOP", "KILL")
# After one of these faults the same instruction runs again, so a Python handler would never run.
_FAULTS = ("SEGV", "BUS", "FPE", "ILL")
_ENDING = sorted(signal.valid_signals() - {signal.Signals[f"SIG{n}"] for n in _HARMLESS + _FAULTS})


class _Signals:
    def __init__(self) -> None:
        self.installed = False
        self.deferring = False
        self.received: int | None = None
        self.raised = False
        self.replaced: dict[int, Any] = {}
        """The handlers that the program had."""

    def uninstall(self) -> None:
        while self.replaced:
            number, handler = self.replaced.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        self.installed, self.received = False, None

    def forget_parents_run(self) -> None:
        """A fork has no run to tear down, so signals act on it as its program meant them to."""
        self.uninstall()
        self.deferring = False

    def handle(self, number: int, frame: object) -> None:
        self.received = self.received or number
        self.raise_if_due()

    def raise_if_due(self) -> None:
        # Only once: a second Ctrl-C must not cut short what the first one began.
        if self.received and not (self.deferring or self.raised):
            self.raised = True
            raise Interrupted(self.received)


_signals = _Signals()
after_fork(_signals.forget_parents_run)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _is_ours_to_handle(number: int) -> bool:
    """The host program keeps its own use of a signal, such as an alarm, or SIGHUP under nohup."""
    handler = signal.getsignal(number)
    if number == signal.SIGHUP:
        return handler != signal.SIG_IGN
    return number in (signal.SIGINT, signal.SIGTERM) or handler == signal.SIG_DFL


@contextmanager
def interruptible() -> Iterator[None]:
    """In the block, signals raise `Interrupted`. It nests, and acts only in the main thread."""
    if _signals.installed or not _in_main_thread():
        yield
        return
    _signals.installed, _signals.received, _signals.raised = True, None, False
    try:
        for number in _ENDING:
            if _is_ours_to_handle(number):
                _signals.replaced[number] = signal.signal(number, _signals.handle)
        yield
    finally:
        _signals.uninstall()


@contextmanager
def deferred(deferring: bool = True) -> Iterator[None]:
    """A signal waits for the end of the block. With False, one that has been waiting is raised."""
    if not _in_main_thread():
        yield
        return
    before, _signals.deferring = _signals.deferring, deferring
    try:
        _signals.raise_if_due()
        yield
    finally:
        _signals.deferring = before
    _signals.raise_if_due()


@contextmanager
def allowed() -> Iterator[None]:
    """Mark a long step, inside `deferred`, that a signal may cut short."""
    with deferred(False):
        yield

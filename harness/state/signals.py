"""Turning SIGINT, SIGTERM and SIGHUP into one exception, raised only where that is safe."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness.errors import Interrupted

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class _Signals:
    installed: bool = False
    deferring: bool = False
    received: int | None = None
    raised: bool = False

    def handle(self, number: int, frame: object) -> None:
        self.received = self.received or number
        self.raise_if_due()

    def raise_if_due(self) -> None:
        # Only once: a second Ctrl-C must not cut short what the first one began.
        if self.received and not (self.deferring or self.raised):
            self.raised = True
            raise Interrupted(self.received)


_signals = _Signals()


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def interruptible() -> Iterator[None]:
    """Signals raise `Interrupted`. Nests. Does nothing outside the main thread."""
    if _signals.installed or not _in_main_thread():
        yield
        return
    _signals.installed, _signals.received, _signals.raised = True, None, False
    before = {}
    try:
        for number in _ENDING:
            # Under nohup, SIGHUP is meant to be ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                before[number] = signal.signal(number, _signals.handle)
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _signals.installed, _signals.received = False, None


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

"""Cancelling a run from another thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.errors import Cancelled


class Cancellation(threading.Event):
    """An event that also wakes the run's own thread, by ending whatever that is waiting for."""

    def __init__(self) -> None:
        super().__init__()
        self._wakers: list[Callable[[], None]] = []

    def set(self) -> None:
        super().set()
        for wake in self._wakers.copy():
            wake()

    def raise_if_set(self) -> None:
        if self.is_set():
            raise Cancelled

    @contextmanager
    def calls(self, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake` on cancellation. What then fails in the block is raised as `Cancelled`."""
        self._wakers.append(wake)
        try:
            yield
        except Exception:
            self.raise_if_set()
            raise
        finally:
            self._wakers.remove(wake)

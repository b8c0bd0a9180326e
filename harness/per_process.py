"""State that the threads of a process share, and that a fork of it must not inherit."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """Holds what `make` returns, and calls it again in each fork. Use it at a module's top level.

    A fork has none of its parent's other threads, so a lock that one of them held would stay held.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        # A fork keeps its parent's value too, whose finalizers are for the parent alone to run.
        self._values = [make()]
        os.register_at_fork(after_in_child=lambda: self._values.append(make()))

    @property
    def value(self) -> T:
        return self._values[-1]

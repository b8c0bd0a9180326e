"""What a fork of this process must not inherit: locks, and the means to end its parent's runs.

A program that drives runs may fork at any moment and from any thread, as a data loader does.
"""

import gc
import os
import socket
import subprocess
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_unshared_fds: set[int] = set()
_never_finalized: WeakSet[object] = WeakSet()


def after_fork(action: Callable[[], object]) -> None:
    """Call `action` in each later fork. It cannot be taken back, so ask at a module's top level."""
    os.register_at_fork(after_in_child=action)


class PerProcess(Generic[T]):
    """Holds what `make` returns, and calls it again in each fork. Use it at a module's top level.

    A fork has none of its parent's other threads, so a lock that one of them held would stay held.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        # A fork keeps its parent's value too, whose finalizers are for the parent alone to run.
        self._values = [make()]
        after_fork(lambda: self._values.append(make()))

    @property
    def value(self) -> T:
        return self._values[-1]


_no_fork = PerProcess(threading.RLock)
"""Each fork waits for this lock."""


class Unshared:
    """A descriptor whose closing means something, so a fork has /dev/null in its place.

    A fork's copy would keep a file locked, an address bound, or a socket's peer waiting.
    """

    def __init__(self, open_it: Callable[[], int]) -> None:
        with _no_fork.value:
            self.fd = open_it()
            _unshared_fds.add(self.fd)

    @classmethod
    def open(cls, path: str | os.PathLike[str], flags: int) -> "Unshared":
        return cls(lambda: os.open(path, flags, 0o600))

    def close(self) -> None:
        with _no_fork.value:
            fd, self.fd = self.fd, -1
            if fd >= 0:
                _unshared_fds.discard(fd)
                os.close(fd)

    def __enter__(self) -> int:
        return self.fd

    def __exit__(self, *exception: object) -> None:
        self.close()


def socket_pair() -> tuple[socket.socket, Unshared]:
    """This process's end, and the far end, which it passes to another process and then closes."""
    with _no_fork.value:
        near, far = socket.socketpair()
        return near, Unshared(far.detach)


def start_program(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """`Popen`, with no fork meanwhile to keep the program's ends of its pipes open."""
    with _no_fork.value:
        return subprocess.Popen(command, **options)


def never_finalize_in_forks(value: object) -> None:
    """A fork that exits would otherwise run the `finally` blocks of the generators in `value`."""
    with _no_fork.value:
        _never_finalized.add(value)


def _disown() -> None:
    if kept := list(_never_finalized):
        # Nothing frees a list that holds itself and that the collector no longer looks at.
        kept.append(kept)
        gc.freeze()
    if _unshared_fds:
        with open(os.devnull, "r+b", buffering=0) as nothing:
            while _unshared_fds:
                os.dup2(nothing.fileno(), _unshared_fds.pop(), inheritable=False)


os.register_at_fork(
    before=lambda: _no_fork.value.acquire(),
    after_in_parent=lambda: _no_fork.value.release(),
    after_in_child=_disown,
)

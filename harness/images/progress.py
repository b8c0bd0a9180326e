"""How far a pull or a build has come. It happens before a run has a journal to tell of it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

_STEP = re.compile(r"(?:\[\d+/\d+\] )?STEP (\d{1,6})/([1-9]\d{0,5}): (.*)")
_BAR_WIDTH = 20


class Status(NamedTuple):
    title: str
    bar: str = ""
    """A bar and the current step. It is empty at the start."""


Watcher = Callable[[Status | None], None]
"""Is given each new status, and None at the end."""
_watcher: ContextVar[Watcher] = ContextVar("watcher", default=lambda status: None)


@contextmanager
def watching_images(watcher: Watcher) -> Iterator[None]:
    """Tell `watcher` of each pull and build that this thread does during the block."""
    before = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(before)


@contextmanager
def reporting(title: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that takes each line that skopeo or buildah prints."""
    tell, layers, is_build = _watcher.get(), set[str](), False

    def read(line: str) -> None:
        nonlocal is_build
        if step := _STEP.match(line):
            is_build = True
            tell(Status(title, _bar(int(step[1]), int(step[2]), step[3][:40])))
        elif line.startswith("Copying blob") and not is_build:
            # Neither tool says how many layers there are, so one more is always to come.
            layers.add(line)
            tell(Status(title, _bar(len(layers), len(layers) + 1, f"layer {len(layers)}")))

    tell(Status(title))
    try:
        yield read
    finally:
        tell(None)


def _bar(step: int, steps: int, doing: str) -> str:
    done = _BAR_WIDTH * min(max(step - 1, 0), steps) // steps
    return f"[{'#' * done:.<{_BAR_WIDTH}}] {doing}"

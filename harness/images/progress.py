"""A progress bar for a pull or a build. It is drawn only where standard error is a terminal."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STEP = re.compile(r"(?:\[\d+/\d+\] )?STEP (\d+)/(\d+): (.*)")
_BLOB = re.compile(r"Copying blob (\S+)")


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that takes each line that skopeo or buildah prints."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda line: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[now]:.40}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True) as bars:
        bar = bars.add_task(title[:60], total=None, now="")
        layers: set[str] = set()

        def show(line: str) -> None:
            if step := _STEP.match(line):
                bars.update(bar, completed=int(step[1]) - 1, total=int(step[2]), now=step[3])
            elif blob := _BLOB.match(line):
                layers.add(blob[1])
                bars.update(bar, now=f"layer {len(layers)}")

        yield show

"""Progress on standard error: a bar in a terminal, a line for each run elsewhere."""

import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from harness.bench.summary import Result, Summary
from harness.bench.wording import cautions, counts, printable, rates, run_name
from harness.pages.text import count, inert

if TYPE_CHECKING:
    from rich.progress import Progress

_REDRAW_S = 0.1


def say(line: str, *, stdout: bool = False) -> None:
    with suppress(OSError):  # A closed pipe or terminal must not stop the runs.
        print(inert(printable(line)), file=sys.stdout if stdout else sys.stderr, flush=True)


class Display:
    def __init__(self, repeats: int) -> None:
        self._repeats = repeats
        self._total = 0
        self._count: Counter[str] = Counter()
        self._bar: Progress | None = None
        self._drawn = 0.0
        self._problem = ""
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._stack.close()

    def begin(self, total: int, kept: list[Result]) -> None:
        self._total = total
        self._count.update(result.verdict for result in kept)
        if kept:
            say(f"Keeping {count(len(kept), 'finished run')}; {total - len(kept)} to go.")
        if sys.stderr.isatty():
            self._bar = self._stack.enter_context(_bar())
            self._bar.add_task(self._totals(), total=total, completed=len(kept))

    def ended(self, result: Result, problem: str) -> None:
        self._count[result.verdict] += 1
        name = run_name(result, self._repeats)
        if self._bar is None:
            done = f"{self._count.total():>{len(str(self._total))}}/{self._total}"
            say(f"[{done}] {result.verdict:<5} {name} ({self._totals()})")
        else:
            bar = self._bar
            bar.update(bar.task_ids[0], description=self._totals(), completed=self._count.total())
        why = problem or result.reason
        if result.verdict == "error" and why != self._problem:
            self._problem = why
            for line in why.splitlines():
                say(f"  {name}: {line}")

    def tick(self) -> None:
        if self._bar and time.monotonic() - self._drawn >= _REDRAW_S:
            self._drawn = time.monotonic()
            with suppress(OSError):
                self._bar.refresh()

    def _totals(self) -> str:
        so_far = self._count
        return (
            f"{so_far['pass']} passed, {so_far['fail']} failed, {count(so_far['error'], 'error')}"
        )


def _bar() -> "Progress":
    from rich import console, progress

    return progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.description}"),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,  # It would start a thread, and the pool forks.
        redirect_stdout=False,
        transient=True,
    )


def conclude(summary: Summary, out: Path) -> None:
    for line in (counts(summary), *rates(summary), *cautions(summary)):
        say(line)
    for gate in summary.gates:
        say(f"Gate {gate.name} {'met' if gate.met else 'MISSED'}: {gate.detail}")
        for task in gate.regressions:
            say(f"  regressed: {task}")
    say(f"Report: {out / 'index.html'}")

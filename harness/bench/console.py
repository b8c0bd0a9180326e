"""Progress on standard error. A terminal gets a bar and a row for each live run; a log, lines."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from harness.bench import wording
from harness.bench.running import LiveRun
from harness.bench.summary import Result, Summary
from harness.bench.wording import printable, run_name
from harness.pages.text import count, dollars, inert

if TYPE_CHECKING:
    from rich.table import Table

_REDRAW_S = 0.2
LOG_EVERY_S = 30
"""Outside a terminal: how long a run goes on before it gets a line, and then another."""


def say(line: str, *, stdout: bool = False) -> None:
    with suppress(OSError):  # A closed pipe or terminal must not stop the runs.
        print(inert(printable(line)), file=sys.stdout if stdout else sys.stderr, flush=True)


class Display:
    """The `Watcher` of the command line."""

    def __init__(self, repeats: int) -> None:
        self._repeats = repeats
        self._total = 0
        self._verdicts: Counter[str] = Counter()
        self._cost_usd = 0.0
        self._screen: _Screen | None = None
        self._drawn = 0.0
        self._logged: dict[float, float] = {}
        """When each live run last got a line in the log. The key is the run's start time."""
        self._last_problem = ""
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(OSError):
            self._stack.close()

    def begin(self, total: int, kept: list[Result]) -> None:
        self._total = total
        for result in kept:
            self._count(result)
        if kept:
            say(f"Keeping {count(len(kept), 'finished run')}; {total - len(kept)} to go.")
        if sys.stderr.isatty():
            self._screen = _Screen(total, len(kept))
            self._stack.enter_context(self._screen.live)

    def ended(self, result: Result, problem: str) -> None:
        self._count(result)
        name = run_name(result, self._repeats)
        if self._screen is None:
            done = f"{self._verdicts.total():>{len(str(self._total))}}/{self._total}"
            say(f"[{done}] {result.verdict:<5} {name} ({self._totals(0)})")
        elif self._verdicts.total() == self._total:
            with suppress(OSError):
                self._screen.draw(self._total, self._totals(0), [])
        why = problem or result.reason
        if result.verdict == "error" and why != self._last_problem:
            self._last_problem = why
            for line in why.splitlines():
                say(f"  {name}: {line}")

    def tick(self, live: Sequence[LiveRun]) -> None:
        now = time.monotonic()
        if self._screen is None:
            self._log(live, now)
        elif now - self._drawn >= _REDRAW_S:
            self._drawn = now
            totals = self._totals(sum(run.activity.cost_usd for run in live))
            rows = [self._row(run, now) for run in live]
            with suppress(OSError):
                self._screen.draw(self._verdicts.total(), totals, rows)

    def _log(self, live: Sequence[LiveRun], now: float) -> None:
        self._logged = {run.started: self._logged.get(run.started, run.started) for run in live}
        for run in live:
            if now - self._logged[run.started] >= LOG_EVERY_S:
                self._logged[run.started] = now
                name, *facts, doing = self._row(run, now)
                say(f"  running {name} ({', '.join(filter(None, facts))}): {doing}")

    def _row(self, run: LiveRun, now: float) -> list[str]:
        activity = run.activity
        minutes, seconds = divmod(int(now - run.started), 60)
        return [
            run_name(run.planned, self._repeats),
            f"{minutes}:{seconds:02}",
            f"step {activity.steps}" if activity.steps else "",
            count(activity.tokens, "token") if activity.tokens else "",
            dollars(activity.cost_usd) if activity.cost_usd else "",
            activity.doing,
        ]

    def _count(self, result: Result) -> None:
        self._verdicts[result.verdict] += 1
        self._cost_usd += result.cost_usd or 0

    def _totals(self, live_cost_usd: float) -> str:
        seen, cost = self._verdicts, self._cost_usd + live_cost_usd
        verdicts = f"{seen['pass']} passed, {seen['fail']} failed, {count(seen['error'], 'error')}"
        return f"{verdicts}, {dollars(cost)}" if cost else verdicts


class _Screen:
    """The part of a terminal that is drawn again as the bench goes on."""

    def __init__(self, total: int, done: int) -> None:
        from rich import console, live, progress

        terminal = console.Console(stderr=True)
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(),
            console=terminal,
            speed_estimate_period=24 * 3600,  # Runs can end many minutes apart.
        )
        self._task = self._bar.add_task("", total=total, completed=done)
        self.live = live.Live(
            console=terminal,
            auto_refresh=False,  # It would start a thread, and the pool forks.
            redirect_stdout=False,
            transient=True,
        )

    def draw(self, done: int, totals: str, rows: list[list[str]]) -> None:
        from rich.console import Group

        self._bar.update(self._task, description=totals, completed=done)
        room = max(self.live.console.height - 3, 1)
        more = [f"and {len(rows) - room} more"] if len(rows) > room else []
        table = self._table(rows[:room])
        self.live.update(Group(table, *more, self._bar.get_renderable()), refresh=True)

    def _table(self, rows: list[list[str]]) -> "Table":
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 2), expand=True)
        table.add_column(no_wrap=True, style="bold", max_width=self.live.console.width // 3)
        shown = [column for column in range(1, 5) if any(row[column] for row in rows)]
        for _ in shown:
            table.add_column(no_wrap=True, justify="right", style="dim")
        table.add_column(no_wrap=True, ratio=1)
        for row in rows:
            table.add_row(*(Text(printable(row[column])) for column in (0, *shown, 5)))
        return table


def conclude(summary: Summary, out: Path) -> None:
    for line in (wording.counts(summary), *wording.rates(summary), *wording.totals(summary)):
        say(line)
    if summary.causes:
        say("Commonest causes of failure:")
    for cause in summary.causes[:5]:
        say(f"  {cause.runs:>{len(str(summary.causes[0].runs))}}  {cause.cause}")
    for line in wording.cautions(summary):
        say(line)
    for gate in summary.gates:
        say(f"Gate {gate.name} {'met' if gate.met else 'MISSED'}: {gate.detail}")
        for task in gate.regressions:
            say(f"  regressed: {task}")
    say(f"Report: {out / 'index.html'}")

"""Today's code beside the first release, on the rows that both can run."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import calls
import growth
import peers
import suites
import trees
import work
from measure import HARNESS, Command, interleaved, peak_pss, report, run, timed

Trial = Callable[[Path], float]
"""One measurement of the given `harness` program."""


def beside_first_release(folder: Path) -> None:
    """each row that the first release had, against that release"""
    for name, rounds, trial in _trials(folder):
        print(f" {name}")
        figures = interleaved(
            rounds,
            first_release=partial(trial, peers.first_release()),
            harness=partial(trial, Path(HARNESS)),
        )
        report(figures, "first_release", {"harness": 1.1}, "MB" if "memory" in name else "ms")


def _trials(folder: Path) -> Iterator[tuple[str, int, Trial]]:
    yield "help", 21, _whole(lambda: [HARNESS, "--help"])
    yield "call", 21, _part("call", *calls.quick_calls(folder / "call"))
    for trust in ("shared", "split"):
        start = calls.twenty_calls(folder, trust).copy
        yield f"task, {trust}", 31, _whole(start)
        yield f"memory, {trust}", 5, lambda program, s=start: peak_pss([program, *s()[1:]])
    checks = trees.twenty_checks(folder / "sandbox")
    yield "sandbox, 1k files", 21, _part("sandbox", *checks, work.tree(folder / "small", 1000))
    large = work.tree(folder / "large", 100_000)
    yield "sandbox, 100k files", 15, _part("sandbox", *checks, large)
    yield "handover", 5, _part("hand_over", large)
    yield "humaneval", 7, _whole(suites.bench_of_humaneval(folder))
    for what, make, size in growth.SIZES:
        for count, rounds in ((size, 25), (10 * size, 7)):
            yield f"growth, {count} {what}", rounds, _whole(make(folder / f"{count}-{what}", count))


def _whole(start: Callable[[], Command]) -> Trial:
    return lambda program: timed(run, [program, *start()[1:]])


def _part(*arguments: str | Path) -> Trial:
    driver = peers.DRIVERS / "with_internals.py"
    return lambda program: float(run([program.with_name("python"), driver, *arguments]))

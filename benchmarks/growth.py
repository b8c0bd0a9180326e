"""What ten times as much costs."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import work
from measure import HARNESS, Command, interleaved, peak_pss, report, run, timed

Start = Callable[[], Command]


def tenfold(folder: Path) -> None:
    """ten times the files, steps, output or tasks, as whole processes"""
    for what, make, size in SIZES:
        starts = {f"{n}_{what}": make(folder / f"{n}-{what}", n) for n in (size, 10 * size)}
        small, large = starts
        times = {name: lambda s=start: timed(run, s()) for name, start in starts.items()}
        report(interleaved(3, **times), small, {large: 12}, "s")
        if make in (_output, _tasks):
            peaks = {name: lambda s=start: peak_pss(s()) for name, start in starts.items()}
            report(interleaved(1, **peaks), small, {large: 1.1}, "MB")


def _run(folder: Path, commands: list[str], *more: str | Path) -> Start:
    task = work.task(folder / "task")
    script = work.script(folder / "calls.jsonl", commands)
    return partial(list, [HARNESS, "run", task, "--strict", "--script", script, *more])


def _files(folder: Path, count: int) -> Start:
    return _run(folder, ["date +%N > 0/1.py"], "--workspace", work.tree(folder / "tree", count))


def _steps(folder: Path, count: int) -> Start:
    return _run(folder, [f"echo step {number}" for number in range(count)])


def _output(folder: Path, megabytes: int) -> Start:
    return _run(folder, [f"yes 'a line of output' | head -c {megabytes}M"])


def _tasks(folder: Path, count: int) -> Start:
    for number in range(count):
        work.task(folder / f"suite/{number}")
    bench = [HARNESS, "bench", folder / "suite", "--untouched", "--strict", "-j2", "--out"]
    return lambda: [*bench, tempfile.mkdtemp(dir=folder)]


SIZES = (
    ("files", _files, 10_000),
    ("steps", _steps, 1000),
    ("MB_of_output", _output, 100),
    ("tasks", _tasks, 50),
)

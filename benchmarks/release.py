"""Today's code beside the first release, on the rows that both can run."""

import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import calls
import growth
import peers
import suites
import trees
import work
from measure import HARNESS, Command, environment, interleaved, peak_pss, report, run, timed

Trial = Callable[[Path], float]
"""One measurement of the given `harness` program."""
_TARGET = {"harness": 1.1}
_DRIVER = peers.DRIVERS / "with_internals.py"


def beside_first_release(folder: Path) -> None:
    """each row that the first release had, against that release"""
    for files, rounds in ((1000, 21), (100_000, 11)):
        print(f" sandbox, {files} files")
        report(
            _checks_in_turn(folder / f"sandbox-{files}", files, rounds), "first_release", _TARGET
        )
    for name, rounds, trial in _trials(folder):
        print(f" {name}")
        figures = interleaved(
            rounds,
            first_release=partial(trial, peers.first_release()),
            harness=partial(trial, Path(HARNESS)),
        )
        report(figures, "first_release", _TARGET, "MB" if "memory" in name else "ms")


def _trials(folder: Path) -> Iterator[tuple[str, int, Trial]]:
    yield "help", 21, _whole(lambda: [HARNESS, "--help"])
    yield "call", 41, _part("call", *calls.quick_calls(folder / "call"))
    for trust in ("shared", "split"):
        start = calls.twenty_calls(folder, trust).copy
        yield f"task, {trust}", 61, _whole(start)
        yield f"memory, {trust}", 5, lambda program, s=start: peak_pss([program, *s()[1:]])
    yield "handover", 5, _part("hand_over", work.tree(folder / "large", 100_000))
    yield "humaneval", 7, _whole(suites.bench_of_humaneval(folder))
    for what, make, size in growth.SIZES:
        for count, rounds in ((size, 15 if what in ("steps", "tasks") else 61), (10 * size, 5)):
            yield f"growth, {count} {what}", rounds, _whole(make(folder / f"{count}-{what}", count))


def _checks_in_turn(folder: Path, files: int, rounds: int) -> dict[str, float]:
    """Both releases have a run open, and take turns check by check.

    The machine's speed changes from second to second, and a run on a large tree takes several.
    """
    checks = trees.twenty_checks(folder)
    programs = {"first_release": peers.first_release(), "harness": Path(HARNESS)}
    commands = [
        [
            program.with_name("python"),
            _DRIVER,
            "sandbox_in_turn",
            *checks,
            work.tree(folder / name, files),
        ]
        for name, program in programs.items()
    ]
    samples = zip(*[_take_turns(commands) for _ in range(rounds + 1)][1:], strict=True)
    return dict(zip(programs, map(statistics.median, samples), strict=True))


def _take_turns(commands: list[Command]) -> list[float]:
    """Each command prints an empty line when it wants a turn, and at last its figure."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        children = [
            stack.enter_context(subprocess.Popen(c, env=environment(), **pipes)) for c in commands
        ]
        said = [child.stdout.readline() for child in children]
        while b"\n" in said:
            for number, child in enumerate(children):
                child.stdin.write(b"\n")
                said[number] = child.stdout.readline()
    return list(map(float, said))


def _whole(start: Callable[[], Command]) -> Trial:
    return lambda program: timed(run, [program, *start()[1:]])


def _part(*arguments: str | Path) -> Trial:
    return lambda program: float(run([program.with_name("python"), _DRIVER, *arguments]))

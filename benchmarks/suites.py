"""A whole public suite."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import peers
from measure import HARNESS, Command, interleaved, report, run, timed


def _evaluator(action: str) -> Command:
    return [peers.python("human-eval"), peers.DRIVERS / "with_human_eval.py", action]


def bench_of_humaneval(folder: Path) -> Callable[[], Command]:
    """Import the suite. The function gives a command, which fails unless every solution passes."""
    data = run(_evaluator("prepare"), folder).strip()
    run([HARNESS, "import", "humaneval", data, folder / "suite"])
    options = ["--solution", "--strict", "-j2", "--min-pass-rate=1", "--out"]
    return lambda: [HARNESS, "bench", folder / "suite", *options, tempfile.mkdtemp(dir=folder)]


def humaneval(folder: Path) -> None:
    """164 HumanEval solutions, split, -j 2, with receipts, against human-eval's own evaluator"""
    ours = bench_of_humaneval(folder)
    figures = interleaved(
        9,
        human_eval=partial(timed, run, _evaluator("evaluate"), folder),
        harness=lambda: timed(run, ours()),
    )
    report(figures, "human_eval", {"harness": 2}, "s")

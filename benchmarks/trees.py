"""Clones and ownership, on large trees."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import peers
import work
from measure import interleaved, report, run, timed

import harness
from harness.checks.clones import CheckRun
from harness.checks.grader import Grader
from harness.sandbox.launcher import Launcher
from harness.sandbox.network.connection import Connection
from harness.sandbox.sandbox import Sandbox
from harness.trees.archive import ArchivedTree

BWRAP = [
    "bwrap",
    "--unshare-all",
    "--ro-bind",
    "/",
    "/",
    "--proc",
    "/proc",
    "--dev",
    "/dev",
    "true",
]


STEPS = {
    "forking the init": (Launcher, "fork"),
    "the network namespace": (Connection, "plug_in"),
    "mounts, second fork, drop": (Sandbox, "await_ready"),
    "the command": (CheckRun, "_wait"),
    "the init's exit": (Sandbox, "end"),
}


def twenty_checks(folder: Path) -> tuple[Path, Path]:
    """A task with 20 checks of `true`, and a script that edits one file of a `work.tree`."""
    checks = "".join(work.TRUE_CHECK.replace("unit", f"check-{number}") for number in range(20))
    task = work.task(folder / "task", checks)
    return task, work.script(folder / "calls.jsonl", ["echo edited > 0/1.py"])


def check_sandbox(folder: Path) -> None:
    """clone, start and end one check sandbox that runs `true`, against bwrap --unshare-all"""
    task, script = twenty_checks(folder)
    agent = harness.ScriptAgent(script)
    small, large = work.tree(folder / "small", 1000), work.tree(folder / "large", 100_000)

    def ours(tree: Path, method: tuple[type, str] = (Grader, "_grade")) -> float:
        with _timing(*method) as times:
            receipt = harness.run_task(task, agent, workspace=tree, strict=True)
        assert receipt.verdict == "pass", receipt.errors
        return statistics.median(times)

    def bwrap() -> float:
        return statistics.median(timed(subprocess.check_call, BWRAP) for _ in range(20))

    figures = interleaved(
        9,
        bwrap=bwrap,
        harness_1k_files=partial(ours, small),
        harness_100k_files=partial(ours, large),
    )
    report(figures, "bwrap", {"harness_1k_files": 2, "harness_100k_files": 2})
    steps = {name: partial(ours, small, method) for name, method in STEPS.items()}
    report(interleaved(9, one_check=partial(ours, small), **steps), "one_check", {})


@contextmanager
def _timing(owner: type, name: str) -> Iterator[list[float]]:
    """The time of each call of a method."""
    times: list[float] = []
    method = getattr(owner, name)

    def timing(*args: object, **options: object) -> object:
        results = []
        times.append(timed(lambda: results.append(method(*args, **options))))
        return results[0]

    with mock.patch.object(owner, name, timing):
        yield times


def hand_over_and_restore(folder: Path) -> None:
    """hand over and restore 100k files, ledger and syncs included, against chown -R both ways"""
    tree = work.tree(folder / "tree", 100_000)
    ours = [sys.executable, peers.DRIVERS / "with_internals.py", "hand_over", tree]

    def chown() -> None:
        for uid in (65534, 0):
            subprocess.run(["chown", "-R", f"{uid}:{uid}", tree], check=True)

    def archive() -> None:
        with ArchivedTree(tree, folder) as archive:
            archive.path.unlink()

    def settled(action: Callable[[], None]) -> float:
        os.sync()
        return timed(action)

    figures = interleaved(
        5,
        chown=partial(settled, chown),
        harness=lambda: float(run(ours)),
        keeping_the_starting_tree=partial(settled, archive),
    )
    report(figures, "chown", {"harness": 2.5}, "s")

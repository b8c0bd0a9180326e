"""Hundreds of runs at once."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import peers
import psutil
import work
from measure import Command, environment, interleaved, report, run, timed, total_pss

COUNT = 200


def many_runs(folder: Path) -> None:
    """200 runs at once: `Run`s in one process, against the first release's `bench -j 200`"""
    task = work.task(folder / "suite/task")

    def release(command: str) -> Command:
        script = work.script(folder / "calls.jsonl", [command])
        out = tempfile.mkdtemp(dir=folder)
        options = ["--strict", f"--repeat={COUNT}", f"--jobs={COUNT}", "--out", out]
        return [peers.first_release(), "bench", task.parent, "--script", script, *options]

    def ours(command: str) -> Command:
        return [sys.executable, peers.DRIVERS / "with_runs.py", task, str(COUNT), command]

    starts = {"first_release": release, "harness": ours}
    times = {name: lambda start=start: timed(run, start(":")) for name, start in starts.items()}
    report(interleaved(3, **times), "first_release", {"harness": 0.5}, "s")
    memory = {name: partial(_pss_of_each, start("sleep 110")) for name, start in starts.items()}
    report({name: pss() for name, pss in memory.items()}, "first_release", {"harness": 0.33}, "MB")


def _pss_of_each(command: Command) -> float:
    """Taken once every run's worker is asleep. The sleepers are then woken."""
    quiet = subprocess.DEVNULL
    with psutil.Popen(command, env=environment(), stdout=quiet, stderr=quiet) as top:
        while len(sleepers := _sleepers(top)) < COUNT:
            if top.poll() is not None:
                sys.exit(f"{command} ended with status {top.returncode}")
            time.sleep(1)
        total = total_pss(top)
        for sleeper in sleepers:
            sleeper.terminate()
    return total / COUNT


def _sleepers(top: psutil.Process) -> list[psutil.Process]:
    found = []
    for process in top.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if process.name() == "sleep" else []
    return found

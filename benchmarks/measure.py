"""Interleaved timing, peak memory, and printing a row."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

HARNESS = str(Path(sys.executable).with_name("harness"))
Command = Sequence[str | Path]


def environment() -> dict[str, str]:
    """None of the caller's keys, and no telemetry or update check in any peer."""
    state = Path(os.environ["HARNESS_STATE"])
    return {
        "PATH": "/usr/local/bin:/usr/bin:/bin",
        "HOME": str(state.parent),
        "LANG": "C.UTF-8",
        "HARNESS_STATE": str(state),
        "MSWEA_SILENT_STARTUP": "1",
        "MSWEA_CONFIGURED": "true",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "DO_NOT_TRACK": "1",
        # The harness loads no plugin that the task does not name, so nobody else pays for any.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def run(command: Command, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def timed(action: Callable[..., object], *args: object) -> float:
    began = time.perf_counter()
    action(*args)
    return time.perf_counter() - began


def interleaved(rounds: int, **trials: Callable[[], float]) -> dict[str, float]:
    """Each trial's median. Every round runs all of them, in turn, after one round to warm up."""
    samples: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds + 1):
        for name, trial in trials.items():
            samples[name].append(trial())
    return {name: statistics.median(values[1:]) for name, values in samples.items()}


def peak_pss(command: Command, cwd: Path | None = None) -> float:
    """Of the command and all its descendants together, in bytes, sampled as fast as possible."""
    quiet = subprocess.DEVNULL
    peak = 0
    with psutil.Popen(command, cwd=cwd, env=environment(), stdout=quiet, stderr=quiet) as top:
        while top.poll() is None:
            peak = max(peak, total_pss(top))
    if top.returncode:
        sys.exit(f"{command} ended with status {top.returncode}")
    return peak


def total_pss(top: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def peak_rss(command: Command) -> float:
    """Of the largest process that the command had, in bytes, as the kernel recorded it."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return 1024 * int(run([sys.executable, "-c", measure, *command]).split()[-1])


def report(
    figures: Mapping[str, float], base: str, targets: Mapping[str, float], unit: str = "ms"
) -> None:
    scale = {"ms": 1e3, "s": 1, "MB": 1e-6}[unit]
    for name, figure in figures.items():
        ratio = figure / figures[base]
        line = f"  {name.replace('_', ' '):40}{figure * scale:10.2f} {unit:2}{ratio:8.2f}x"
        if name in targets:
            line += f"   target {targets[name]}x: {'met' if ratio <= targets[name] else 'MISSED'}"
        print(line, flush=True)

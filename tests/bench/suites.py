"""Small suites, and ways to look at what a bench did with them."""

import json
import os
import subprocess
from pathlib import Path

import psutil

from tests.support import cli, command_line, make_task

CHECK = '[[check]]\nname = "done"\ncommand = "test -f done"\ntrust = "shared"\n'


def task(folder, *, solved=True, toml=""):
    """With --solution, it passes if `solved`."""
    return make_task(
        folder,
        toml=toml + CHECK,
        workspace={"README": "start\n"},
        checks={"hidden.txt": "the-hidden-answer-4711\n"},
        solution={"done" if solved else "other": ""},
    )


def suite(folder, verdicts):
    """`"pf"` gives t0, which passes with --solution, and t1, which fails."""
    for number, letter in enumerate(verdicts):
        task(folder / f"t{number}", solved=letter == "p")
    return folder


def bench(folder, out, *options, status=0, **how):
    done = cli("bench", folder, "--out", out, *options, timeout=900, **how)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def start_bench(folder, out, *options):
    command = command_line("bench", folder, "--out", out, *options)
    return subprocess.Popen(command, start_new_session=True)


def summary(out):
    return json.loads((out / "summary.json").read_text())


def verdicts(out):
    return {run["task"]: run["verdict"] for run in summary(out)["runs"]}


def receipts(out):
    """Every receipt in the folder, kept or not, by its path from there."""
    return {
        str(path.parent.relative_to(out)): json.loads(path.read_text())
        for path in sorted(out.glob("runs/*/*/receipt.json"))
    }


def graded(out):
    return {path: r["run_id"] for path, r in receipts(out).items() if r["verdict"] != "error"}


def live_runs(state=None):
    return list(Path(state or os.environ["HARNESS_STATE"]).glob("live/*"))


def sleepers(pid):
    """The `sleep` commands that runs under this process have started."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        try:
            if process.name() == "sleep":
                found.append(process)
        except psutil.NoSuchProcess:
            continue
    return found


def ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True

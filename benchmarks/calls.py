"""Tool calls, a whole small task, and start-up."""

import shutil
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import peers
import work
from measure import HARNESS, Command, interleaved, peak_pss, report, run, timed

import harness

CHECK = "test_hidden.py"


def _drivers(script: Path, *check: str) -> dict[str, Command]:
    return {
        "baseline": [sys.executable, peers.DRIVERS / "bare.py", script, *check],
        "inspect": [peers.python("inspect-ai"), peers.DRIVERS / "with_inspect.py", script, *check],
        "mini_swe_agent": [
            *(peers.python("mini-swe-agent"), peers.DRIVERS / "with_mini.py", script, *check)
        ],
    }


def one_call(folder: Path) -> None:
    """one `bash` call of `:`, journalled, against subprocess.run"""
    task, script = work.task(folder / "task"), work.script(folder / "calls.jsonl", [":"] * 200)

    def ours() -> float:
        moments = []

        def note(event: dict[str, Any]) -> None:
            if event["type"] == "tool_result":
                moments.append(time.perf_counter())

        harness.run_task(task, harness.ScriptAgent(script), on_event=note, strict=True)
        return statistics.median(after - before for before, after in pairwise(moments))

    def theirs(command: Command) -> float:
        return float(run(command, task / "workspace").split()[-1])

    trials = {name: partial(theirs, command) for name, command in _drivers(script).items()}
    report(interleaved(7, **trials, harness=ours), "baseline", {"harness": 1.15})


def _twenty_calls(folder: Path) -> dict[str, Callable[[], tuple[Command, Path]]]:
    """For each contender, a function that sets up one round and gives its command and folder."""
    fix = (work.MEDIAN / "solution/stats.py").read_text()
    looks = ["ls -la", "cat stats.py", "grep -n median *.py", "wc -l *.py", "sed -n 1,3p stats.py"]
    commands = [*(looks * 4)[:19], f"cat > stats.py <<'END'\n{fix}END"]
    script = work.script(folder / "calls.jsonl", commands)
    commands_by_name = _drivers(script, CHECK)
    for trust in ("shared", "split"):
        task = shutil.copytree(work.MEDIAN, folder / trust)
        work.task(task, f'[[check]]\nname = "unit"\npytest = ["{CHECK}"]\ntrust = "{trust}"\n')
        commands_by_name[f"harness_{trust}"] = [
            HARNESS,
            "run",
            task,
            "--strict",
            "--script",
            script,
        ]

    def afresh(command: Command) -> tuple[Command, Path]:
        shutil.rmtree(folder / "tree", ignore_errors=True)
        tree = shutil.copytree(work.MEDIAN / "workspace", folder / "tree")
        shutil.copy(work.MEDIAN / "checks" / CHECK, tree)
        return command, tree

    return {name: partial(afresh, command) for name, command in commands_by_name.items()}


def whole_task(folder: Path) -> None:
    """20 quick shell calls and a pytest check, as a whole process"""
    trials = {
        name: lambda start=start: timed(run, *start())
        for name, start in _twenty_calls(folder).items()
    }
    report(interleaved(11, **trials), "baseline", {"harness_shared": 1.4, "harness_split": 1.4})


def peak_memory(folder: Path) -> None:
    """peak PSS of that task, all processes together"""
    trials = {
        name: lambda start=start: peak_pss(*start())
        for name, start in _twenty_calls(folder).items()
    }
    report(interleaved(5, **trials), "inspect", {"harness_shared": 0.6, "harness_split": 0.6}, "MB")


def help_text(folder: Path) -> None:
    """`--help`"""
    inspect = peers.python("inspect-ai").with_name("inspect")
    figures = interleaved(
        11,
        inspect=partial(timed, run, [inspect, "--help"]),
        harness=partial(timed, run, [HARNESS, "--help"]),
    )
    report(figures, "inspect", {"harness": 0.1})

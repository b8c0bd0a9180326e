"""Tool calls, a whole small task, and start-up."""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import peers
import work
from measure import HARNESS, Command, interleaved, peak_pss, report, run, timed

CHECK = "test_hidden.py"


def _drivers(script: Path, *check: str) -> dict[str, Command]:
    return {
        "baseline": [sys.executable, peers.DRIVERS / "bare.py", script, *check],
        "inspect": [peers.python("inspect-ai"), peers.DRIVERS / "with_inspect.py", script, *check],
        "mini_swe_agent": [
            *(peers.python("mini-swe-agent"), peers.DRIVERS / "with_mini.py", script, *check)
        ],
    }


def quick_calls(folder: Path) -> tuple[Path, Path]:
    """A task, and a script of 200 calls that do nothing."""
    return work.task(folder / "task"), work.script(folder / "calls.jsonl", [":"] * 200)


def one_call(folder: Path) -> None:
    """one `bash` call of `:`, journalled, against subprocess.run"""
    task, script = quick_calls(folder)
    ours = [sys.executable, peers.DRIVERS / "with_internals.py", "call", task, script]

    def printed(command: Command) -> float:
        return float(run(command, task / "workspace").split()[-1])

    commands = {**_drivers(script), "harness": ours}
    trials = {name: partial(printed, command) for name, command in commands.items()}
    report(interleaved(7, **trials), "baseline", {"harness": 1.15})


def _looks_and_a_fix(folder: Path) -> Path:
    fix = (work.MEDIAN / "solution/stats.py").read_text()
    looks = ["ls -la", "cat stats.py", "grep -n median *.py", "wc -l *.py", "sed -n 1,3p stats.py"]
    commands = [*(looks * 4)[:19], f"cat > stats.py <<'END'\n{fix}END"]
    return work.script(folder / "calls.jsonl", commands)


def twenty_calls(folder: Path, trust: str) -> list[str | Path]:
    """The command for the harness's run of the small task."""
    task = shutil.copytree(work.MEDIAN, folder / trust)
    work.task(task, f'[[check]]\nname = "unit"\npytest = ["{CHECK}"]\ntrust = "{trust}"\n')
    return [HARNESS, "run", task, "--strict", "--script", _looks_and_a_fix(folder)]


def _contenders(folder: Path) -> dict[str, Callable[[], tuple[Command, Path]]]:
    """For each, a function that sets up one round and gives its command and folder."""
    commands = _drivers(_looks_and_a_fix(folder), CHECK)
    commands |= {f"harness_{trust}": twenty_calls(folder, trust) for trust in ("shared", "split")}

    def afresh(command: Command) -> tuple[Command, Path]:
        shutil.rmtree(folder / "tree", ignore_errors=True)
        tree = shutil.copytree(work.MEDIAN / "workspace", folder / "tree")
        shutil.copy(work.MEDIAN / "checks" / CHECK, tree)
        return command, tree

    return {name: partial(afresh, command) for name, command in commands.items()}


def whole_task(folder: Path) -> None:
    """20 quick shell calls and a pytest check, as a whole process"""
    trials = {
        name: lambda start=start: timed(run, *start())
        for name, start in _contenders(folder).items()
    }
    report(interleaved(11, **trials), "baseline", {"harness_shared": 1.4, "harness_split": 1.4})


def peak_memory(folder: Path) -> None:
    """peak PSS of that task, all processes together"""
    trials = {
        name: lambda start=start: peak_pss(*start()) for name, start in _contenders(folder).items()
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

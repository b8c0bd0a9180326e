"""The tasks, scripts and trees that are measured."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

MEDIAN = Path(__file__).resolve().parent.parent / "examples/median"
TRUE_CHECK = '[[check]]\nname = "unit"\ncommand = "true"\ntrust = "shared"\n'


def task(folder: Path, toml: str = "") -> Path:
    (folder / "workspace").mkdir(parents=True, exist_ok=True)
    (folder / "task.toml").write_text(toml or f"[limits]\nsteps = 100_000\n{TRUE_CHECK}")
    (folder / "prompt.md").write_text("Go.")
    return folder


def script(path: Path, commands: Iterable[str]) -> Path:
    calls = ({"tool": "bash", "args": {"command": command}} for command in commands)
    path.write_text("".join(json.dumps(call) + "\n" for call in calls))
    return path


def tree(folder: Path, files: int) -> Path:
    """Python files of 1 KB, a hundred to a package."""
    for number in range(files):
        path = folder / f"{number // 100}/{number % 100 or '__init__'}.py"
        if number % 100 == 0:
            path.parent.mkdir(parents=True)
        path.write_bytes(b"%1023d\n" % number)
    os.sync()
    return folder

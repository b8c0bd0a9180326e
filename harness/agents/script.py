"""`--script`: a JSON Lines file plays the model, one call a line."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness import json_size, userfiles
from harness.agents import jsontext
from harness.agents.base import Job, Needs, Progress, ToolResult
from harness.agents.loop import Call, Turn, run_loop
from harness.errors import Refusal
from harness.evidence.receipt import AgentInfo
from harness.task import Task

MAX_VALUES = 1_000_000
"""Keys and values in a whole script."""

_EXAMPLE = 'Write one call a line, like {"tool": "bash", "args": {"command": "ls"}}'


class ScriptAgent:
    """Makes the calls of the script at `path`. Given `text`, `path` is only the script's name."""

    def __init__(self, path: str | os.PathLike[str], *, text: str | None = None) -> None:
        self.info = AgentInfo(kind="script", name=Path(path).name)
        text = userfiles.read_text(Path(path)) if text is None else text
        self._calls = [_read_call(line, path, number) for number, line in _lines(text, path)]

    def prepare(self, task: Task) -> Needs:
        return Needs()

    def work(self, job: Job) -> str:
        return run_loop(job, _ScriptTurns(self._calls, job.progress)) if self._calls else "finished"


class _ScriptTurns(NamedTuple):
    calls: Sequence[Call]
    progress: Progress

    def next_turn(self, results: Sequence[ToolResult]) -> Turn:
        call = self.calls[self.progress.steps]
        self.progress.steps += 1
        return Turn([call], last=self.progress.steps == len(self.calls))


def _lines(text: str, path: object) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, with its number. Refuses the one that passes `MAX_VALUES`."""
    number, position, room = 1, 0, MAX_VALUES
    for line in re.finditer(r"\S.*", text):
        number += text.count("\n", position, line.start())
        position = line.end()
        room -= json_size.count(line[0], room)
        if room < 0:
            raise Refusal(
                f"{path}: line {number} takes the script over {json_size.describe(MAX_VALUES)}. "
                "Make it shorter."
            )
        yield number, line[0]


def _read_call(line: str, path: object, number: int) -> Call:
    place = f"{path}: line {number}"
    try:
        entry = jsontext.loads(line.strip())
    except ValueError as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else error
        raise Refusal(f"{place} is not JSON ({cause}). {_EXAMPLE}") from None
    for key in jsontext.as_dict(entry):
        if key not in ("tool", "args"):
            meant = userfiles.nearest(key, ("tool", "args"))
            raise Refusal(f"{place} has the unknown key {key[:100]!r}. Did you mean {meant!r}?")
    if not isinstance(jsontext.as_dict(entry).get("tool"), str):
        raise Refusal(f"{place} names no tool. {_EXAMPLE}")
    args = entry.get("args")
    return Call(f"line_{number}", entry["tool"], {} if args is None else args)

"""A job with no sandbox, for what an agent decides before any tool runs."""

import json
import time
from pathlib import Path

from harness.agents.base import Job, Progress, ToolResult
from harness.task import Environment, Limits, Task


class Journal:
    def __init__(self):
        self.events = []

    def event(self, type, /, **fields):
        self.events.append(json.loads(json.dumps({"type": type, **fields}, allow_nan=False)))

    def of(self, type):
        return [event for event in self.events if event["type"] == type]


class Recorder:
    """Notes the calls that reach it, and runs none."""

    workspace = "/workspace"

    def __init__(self, output):
        self.calls, self.output = [], output

    def call(self, tool, args):
        self.calls.append((tool, dict(args)))
        return ToolResult(True, self.output)

    def run_checks(self):
        return self.call("run_checks", {})


def make_job(*, prompt="Mend it.", output="done", **limits):
    task = Task(Path("/task"), "t", prompt, Limits(**limits), Environment(), (), {}, None, None)
    deadline = time.monotonic() + task.limits.wall_s
    return Job(task, Recorder(output), Journal(), deadline, Progress())

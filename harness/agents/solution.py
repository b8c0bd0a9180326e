"""`--solution`: the task's own solution/ is written over the workspace."""

import time

from harness.agents.base import Job, Needs, ToolResult
from harness.agents.loop import Call, record_call, record_result
from harness.errors import Refusal
from harness.evidence.receipt import AgentInfo
from harness.task import Task


class SolutionAgent:
    """One step, however many files it has: the step limit is meant for agents."""

    def __init__(self) -> None:
        self.info = AgentInfo(kind="solution")

    def prepare(self, task: Task) -> Needs:
        if task.solution_files is None:
            raise Refusal(
                f"{task.root}: has no solution/ folder. Add one, or choose another agent."
            )
        return Needs()

    def work(self, job: Job) -> str:
        job.progress.steps = 1
        for number, (path, file) in enumerate((job.task.solution_files or {}).items(), 1):
            # The content is hidden, so the journal gets the path alone.
            call = Call(f"file_{number}", "write_file", {"path": path})
            record_call(job, 1, call)
            started = time.monotonic()
            job.bench.put(path, file)
            record_result(job, 1, call, ToolResult(True, f"Wrote {path}."), started)
        return "finished"

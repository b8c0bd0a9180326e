"""`--solution`: the task's own solution/ is written over the workspace, or its script is run."""

import shlex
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
        if job.task.solution == "script":
            return self._run_script(job)
        if job.task.deleted_by_solution:
            self._delete(job)
        for number, (path, file) in enumerate(job.task.solved_files.items(), 1):
            # The content is hidden, so the journal gets the path alone.
            call = Call(f"file_{number}", "write_file", {"path": path})
            record_call(job, 1, call)
            started = time.monotonic()
            job.bench.put(path, file)
            record_result(job, 1, call, ToolResult(True, f"Wrote {path}."), started)
        return "finished"

    def _delete(self, job: Job) -> None:
        command = shlex.join(["rm", "--", *job.task.deleted_by_solution])
        call, started = Call("delete", "bash", {"command": command}), time.monotonic()
        record_call(job, 1, call)
        result = job.bench.call("bash", {"command": command, "timeout_s": 60})
        record_result(job, 1, call, result, started)

    def _run_script(self, job: Job) -> str:
        call, started = Call("script", "bash", {"command": "/solution/solve.sh"}), time.monotonic()
        record_call(job, 1, call)
        ok = job.bench.run_solution_script()
        said = f"It {'succeeded' if ok else 'failed'}. `harness reveal` shows its output."
        record_result(job, 1, call, ToolResult(ok, said), started)
        return "finished" if time.monotonic() < job.deadline else "time_limit"

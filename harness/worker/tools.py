"""The tools that an agent is given, each carried out by the helper in the worker's sandbox."""

import math
import socket
import threading
import time
from collections.abc import Mapping

from harness.agents.base import Program, ToolResult
from harness.checks.grader import Grader
from harness.checks.solution_script import run_script
from harness.errors import HarnessError, HarnessFault, describe
from harness.evidence.receipt import CheckResult
from harness.task import HiddenFile
from harness.worker.sandbox import Worker

_NOT_RUN = 2
"""The exit status of `harness-checks` when it ran no check."""


class WorkerTools:
    """The `Workbench` of agents/base.py. `deadline` is when the task's `wall_s` runs out."""

    def __init__(self, worker: Worker, grader: Grader, deadline: float) -> None:
        self._worker = worker
        self._grader = grader
        self._deadline = deadline
        self._check_runs = 0

    @property
    def workspace(self) -> str:
        return self._worker.sandboxes.rootfs.workspace_of(self._worker.dirs)

    @property
    def home(self) -> str:
        return self._worker.sandboxes.rootfs.home_of(self._worker.dirs)

    def call(self, tool: str, args: Mapping[str, object]) -> ToolResult:
        return ToolResult(*self._worker.helper.call(tool, args))

    def put(self, path: str, file: HiddenFile) -> None:
        ok, problem = self._worker.helper.put(path, file.data, file.executable)
        if not ok:
            raise HarnessFault(f"the worker cannot write {problem}. Check the task's limits.")

    def run_solution_script(self) -> bool:
        worker, left_s = self._worker, max(self._deadline - time.monotonic(), 0.001)
        ok, output = run_script(worker.sandboxes, worker.dirs, worker.helper, left_s)
        self._grader.seal_solution_output(output)
        return ok

    def listen(self) -> socket.socket:
        return self._worker.connection.listen()

    def run_program(self, program: Program, deadline: float, stop: threading.Event) -> int | None:
        def answer() -> dict[str, object]:
            status, output = self._spend_check_run()
            return {"status": status, "output": output}

        requests = f"{self.home}/.harness-checks"
        args = {"command": program.command, "env": dict(program.env), "requests": requests}
        return self._worker.helper.run_program(
            args, program.stdin, program.on_output, answer, deadline, stop
        )

    def run_checks(self) -> ToolResult:
        status, output = self._spend_check_run()
        return ToolResult(status != _NOT_RUN, output)

    def check_now(self, deadline: float = math.inf) -> list[CheckResult]:
        """Grade the workspace as it is. Raises `OSError` if it changes too fast to be copied."""
        grader = self._grader
        try:
            with self._worker.unchanging_tree() as folder:
                work = grader.survey(folder)._replace(services=self._worker.services)
                graded = grader.grade(work, final=False, deadline=deadline)
                results = [result for result, _ in graded]
        except HarnessError as error:
            raise HarnessFault(str(error)) from error
        grader.sandboxes.raise_if_cancelled()
        for result in results:
            grader.evidence.event("check_result", **result.model_dump(), final=False)
        return results

    def _spend_check_run(self) -> tuple[int, str]:
        """The status of `harness-checks`, and all that the agent is told."""
        budget = self._worker.sandboxes.task.limits.check_runs
        if self._check_runs >= budget:
            return _NOT_RUN, f"No check runs are left: the task allows {budget}."
        self._check_runs += 1
        try:
            results = self.check_now(self._deadline)
        except OSError as error:
            cause = error.strerror or describe(error)
            return (
                _NOT_RUN,
                f"The workspace could not be copied ({cause}). Stop what is changing it.",
            )
        return int(any(r.verdict != "pass" for r in results)), "\n".join(map(_summary, results))


def _summary(result: CheckResult) -> str:
    tests = result.tests
    counts = f"{tests.passed} passed, {tests.failed} failed, {tests.skipped} skipped"
    return f"{result.name}: {result.verdict} ({counts})"

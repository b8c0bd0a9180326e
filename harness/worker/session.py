"""The time in which the worker works, whether an agent or a `Run`'s caller makes the calls."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from harness_helpers.excerpt import Excerpt

from harness.agents import loop
from harness.agents.base import Job, JournalStream, ToolResult
from harness.checks.grader import Grader
from harness.errors import (
    DISK_FULL,
    Cancelled,
    HarnessError,
    HarnessFault,
    Refusal,
    UnknownUser,
    WorkerLost,
)
from harness.evidence.hidden import HiddenPaths
from harness.evidence.receipt import CheckResult, Receipt
from harness.evidence.store import Evidence
from harness.output import Output
from harness.request import StrPath
from harness.results import Failure, Results
from harness.run_config import RunConfig
from harness.state import signals
from harness.state.cancellation import Cancellation
from harness.worker import git
from harness.worker.sandbox import Worker
from harness.worker.saved_work import apply_saved_work
from harness.worker.tools import WorkerTools

NOT_RUN = 125
"""The status of an `exec` that could not be seen through, since the work had ended."""
_KILLED = 137
_JOURNALLED_BYTES = 16 << 10
_NO_REPOSITORY = (
    "the workspace is a git worktree or submodule whose repository cannot be shown, so git does "
    "not work in the sandbox. Use a `git clone` if the agent needs git."
)
_COPIED_REPOSITORY = (
    "the workspace is a git worktree or submodule, so the agent has a copy of its repository. "
    "The agent's changes stay in the folder, as uncommitted changes, and its commits do not."
)


@dataclass(frozen=True)
class ExecResult:
    """How a program ended, and exactly what it wrote."""

    status: int
    """As a shell gives it: 128 plus a signal's number, 126 or 127 if the program cannot start."""
    stdout: bytes = b""
    stderr: bytes = b""
    timed_out: bool = False
    """Whether it was ended at its time-out. The status is then 124."""
    truncated: bool = False
    """Whether a stream was over the limit of 64 MiB, and only its start was kept."""


class _WatchfulJournal(NamedTuple):
    """The journal that an agent gets. A tool call that names a hidden path becomes a finding."""

    evidence: Evidence
    hidden: HiddenPaths
    output: Output

    def event(self, type: str, /, **fields: object) -> None:
        self.evidence.event(type, **fields)
        if type == "tool_call" and isinstance(args := fields.get("args"), Mapping):
            self.output.add_findings(self.hidden.findings(str(fields.get("tool")), args))

    def stream(self, type: str, /) -> JournalStream:
        return self.evidence.stream(type)


class Session:
    """Runs each call, and sorts what goes wrong into the worker's doing and everything else.

    The worker's doing ends the work, which is then graded. Anything else is a `Failure`.
    """

    def __init__(
        self,
        config: RunConfig,
        worker: Worker,
        grader: Grader,
        output: Output,
        results: Results,
        cancellation: Cancellation,
    ) -> None:
        self._config = config
        self._worker = worker
        self._grader = grader
        self._output = output
        self._results = results
        self._cancellation = cancellation
        self._failure: Failure | None = None
        deadline = time.monotonic() + config.task.limits.wall_s
        self.tools = WorkerTools(worker, grader, deadline)
        shown = [*config.view.shown, self.tools.workspace]
        hidden = HiddenPaths(config.hidden, shown, self.tools.workspace)
        journal = _WatchfulJournal(grader.evidence, hidden, output)
        # The inventory has the task with its patches applied.
        task = replace(grader.inventory.task, environment=config.task.environment)
        self._job = Job(task, self.tools, journal, deadline, results.progress)

    def failure(self) -> Failure | None:
        """Why the run can no longer be graded, if it cannot."""
        return Failure.of(Cancelled()) if self._cancellation.is_set() else self._failure

    @signals.allowed()
    def apply_given_changes(self) -> None:
        config, before = self._config, self._grader.inventory.tree
        if earlier := config.earlier:
            changes = earlier.changes_to_apply(before, config.source, config.in_place)
            apply_saved_work(self._worker.helper, earlier.saved.archive, changes)
        if config.patch is not None:
            git.apply_patch(self.tools, config.patch)

    def inspect_history(self) -> None:
        """In place, find out whether git's history gives the worker more than HEAD's own."""
        entry = self._grader.inventory.tree.entries.get(".git") if self._config.in_place else None
        if entry and entry.is_folder:
            with self._step():
                self._output.add_findings(git.history_findings(self.tools))
        elif entry:
            is_copied = self._worker.sandboxes.rootfs.surroundings.repository.exists()
            message = _COPIED_REPOSITORY if is_copied else _NO_REPOSITORY
            self._job.journal.event("warning", message=message)

    def let_agent_work(self) -> None:
        agent = self._config.agent
        if regraded := self._config.regraded:
            self._copy_agent_results(regraded.receipt)
        elif agent is None:
            self._results.end_reason = "no_agent"
        elif not self._results.end_reason:
            with self._step():
                # A script costs no tokens. In continued work, a lack could be the worker's doing.
                if agent.info.kind not in ("script", "solution") and not self._config.earlier:
                    self._grader.require_startable(self._worker.dirs.tree)
                self._results.end_reason = agent.work(self._job)

    def _copy_agent_results(self, earlier: Receipt) -> None:
        results = self._results
        results.end_reason = earlier.end_reason
        results.progress.steps, results.progress.summary = earlier.steps, earlier.summary
        results.progress.usage = earlier.usage

    def call(self, tool: str, args: Mapping[str, object]) -> ToolResult:
        with self._step():
            if self._can_work():
                result = loop.answer_call(self._job, self._next_call(tool, dict(args)))
                self._can_work()
                return result
        return ToolResult(False, f"The work has ended: {self._results.end_reason}.")

    def exec(
        self,
        argv: Sequence[str],
        input: bytes,
        cwd: StrPath | None,
        env: Mapping[str, str],
        timeout_s: float | None,
        user: str | None,
    ) -> ExecResult:
        request = _exec_request(argv, cwd, env, timeout_s)
        stdin = bytes(memoryview(input))
        if user is not None:
            request["user"] = self._find_user(str(user))
        with self._step():
            if self._can_work():
                left_s = self._job.deadline - time.monotonic()
                timeout_s = min(timeout_s or self._config.task.limits.command_s, left_s)
                # The values of `env` are left out of the journal, since they may be secrets.
                shown = {**request, "env": sorted(env), "input": _excerpt(stdin)}
                call, started = self._next_call("exec", shown), time.monotonic()
                loop.record_call(self._job, self._job.progress.steps, call)
                done = ExecResult(*self._worker.helper.exec(request, stdin, timeout_s))
                loop.record_result(self._job, self._job.progress.steps, call, _shown(done), started)
                self._can_work()
                return done
        return ExecResult(
            NOT_RUN, stderr=f"the work has ended: {self._results.end_reason}\n".encode()
        )

    def _find_user(self, user: str) -> str | None:
        """What the helper is told. An unknown user is refused, and the run goes on."""
        try:
            name = self._worker.sandboxes.rootfs.identity_of(self._worker.dirs).exec_user(user)
        except ValueError as error:
            raise UnknownUser(f"exec: {error}.") from None
        is_known = True
        with self._step():
            if name is not None and self._can_work():
                is_known = self._worker.helper.call("find_user", {"user": name})[0]
        if not is_known:
            raise UnknownUser(f"exec: the image has no user {user!r}. See its /etc/passwd.")
        return name

    def attach_terminal(self) -> int:
        """Give the user a shell as the worker, and return its exit status."""
        from harness.worker import terminal

        with self._step():
            return terminal.attach(self._worker.helper)
        return _KILLED

    def check(self) -> list[CheckResult]:
        with self._step():
            try:
                return self.tools.check_now()
            except OSError as error:
                # The worker's own processes can cause this, so it must not cost the run its grade.
                reason = f"the workspace could not be copied ({error.strerror})"
        return [
            CheckResult(name=check.name, verdict="fail", trust=check.trust, reason=reason)
            for check in self._config.task.checks
        ]

    def stop_command(self) -> None:
        """From any thread: end the command that is running now, as its time-out would."""
        self._worker.helper.stop_command()

    def _next_call(self, tool: str, args: dict[str, object]) -> loop.Call:
        self._job.progress.steps += 1
        return loop.Call(f"call_{self._job.progress.steps}", str(tool), args)

    def _can_work(self) -> bool:
        if not self._results.end_reason and time.monotonic() >= self._job.deadline:
            self._results.end_reason = "time_limit"
        return not self._results.end_reason

    @contextmanager
    def _step(self) -> Iterator[None]:
        """Swallow what the worker can cause, and end the work. Remember and raise the rest."""
        self._cancellation.raise_if_set()
        if self._failure:
            raise HarnessFault(f"the run has failed: {self._failure.message}")
        try:
            with signals.allowed():
                yield
        except BaseException as error:
            self._cancellation.raise_if_set()
            if isinstance(error, WorkerLost):
                self._results.end_reason = "helper_lost"
            elif isinstance(error, OSError) and error.errno in DISK_FULL:
                # Whether the worker filled the disk is judged once its sandbox has ended.
                self._results.end_reason = "disk_limit"
                self._worker.report.used_up_disk = True
            else:
                self._failure = self._blame(error)
                raise

    def _blame(self, error: BaseException) -> Failure:
        """An agent with a model reports its provider's faults as a plain `HarnessError`."""
        is_agents = isinstance(error, HarnessError) and not isinstance(
            error, HarnessFault | Refusal
        )
        if is_agents and self._config.agent_info.model:
            return Failure("model_error", str(error))
        return Failure.of(error)


def _exec_request(
    argv: Sequence[str], cwd: StrPath | None, env: Mapping[str, str], timeout_s: float | None
) -> dict[str, object]:
    if isinstance(argv, str | bytes) or not argv:
        raise Refusal('exec: argv must be a list, such as ["sh", "-c", "ls"].')
    if timeout_s is not None and not timeout_s > 0:
        raise Refusal("exec: timeout_s must be more than 0. Leave it out for the task's command_s.")
    return {
        "argv": [os.fsdecode(word) for word in argv],
        "cwd": None if cwd is None else os.fsdecode(cwd),
        "env": {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()},
    }


def _excerpt(data: bytes) -> str:
    excerpt = Excerpt(_JOURNALLED_BYTES)
    excerpt.add(data)
    return str(excerpt)


def _shown(done: ExecResult) -> ToolResult:
    """What the journal says of an `exec`."""
    ending = "timed out" if done.timed_out else f"exit status {done.status}"
    parts = [_excerpt(done.stdout), _excerpt(done.stderr), f"[{ending}]" if done.status else ""]
    return ToolResult(done.status == 0, "\n".join(filter(None, parts)))

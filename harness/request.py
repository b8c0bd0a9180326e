"""What a caller asks of one run. preflight.py compares it with the machine."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from harness.agents.base import Agent, Job, Needs
from harness.errors import Refusal
from harness.evidence.earlier import EarlierRun
from harness.evidence.receipt import AgentInfo
from harness.sandbox.launcher import Launcher
from harness.state.folder import State, require_root
from harness.task import Task, load_task

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
OnEvent = Callable[[dict[str, Any]], None]


class Caller:
    """Stands in for the agent of a `Run`, whose caller makes the tool calls."""

    @property
    def info(self) -> AgentInfo:
        return AgentInfo(kind="caller")

    def prepare(self, task: Task) -> Needs:
        return Needs()

    def work(self, job: Job) -> str:
        return "finished"


class Request(NamedTuple):
    """What the caller asked for, not yet compared with the machine."""

    task: Task
    agent: Agent | None
    workspace: str | None
    """A folder that is handed to the agent. With no agent, it is copied and graded."""
    out: str | None
    strict: bool
    state: Path | None
    hide: list[str]
    on_event: OnEvent | None
    launcher: Launcher | None
    patch: bytes | None = None
    """Applied to the starting tree before anything else."""
    earlier: EarlierRun | None = None
    """The stored run whose work the worker begins with. `starting_from` sets it."""
    feedback: tuple[str, ...] = ()
    """What the user said about each earlier round, oldest first."""
    is_regrade: bool = False
    """Whether the receipt repeats what `earlier` says of its agent."""

    def starting_from(self, run: StrPath | None, feedback: str | None = None) -> "Request":
        """Return this request, on the saved work of `run`: an output folder, or a run's id."""
        if run is None:
            if feedback is not None:
                raise Refusal("feedback needs a run to go on from. Name one, or leave it out.")
            return self
        earlier = EarlierRun.load(_path("continue_from", run), State.locate(self.state))
        return self.on_work_of(earlier, feedback)

    def on_work_of(self, earlier: EarlierRun, feedback: str | None = None) -> "Request":
        """Return this request, on the saved work of `earlier`. Refuses work that does not fit."""
        if self.agent and earlier.is_solution:
            raise Refusal(
                f"run {earlier.receipt.run_id} holds the task's solution, which no agent may see. "
                "Go on from an agent's run."
            )
        if earlier.origin.get("name", earlier.receipt.task) != self.task.name:
            raise Refusal(
                f"run {earlier.receipt.run_id} is of the task {earlier.receipt.task!r}, not of "
                f"{self.task.name!r}. Name a run of this task."
            )
        if unsaved := _unsaved_work(self.task):
            raise Refusal(
                f"run {earlier.receipt.run_id} saved only its workspace, and this task's checks "
                f"also see {unsaved}. Run the agent again."
            )
        rounds = (*earlier.origin.get("feedback", ()), *filter(None, [feedback]))
        workspace = self.workspace or earlier.workspace
        return self._replace(earlier=earlier, feedback=rounds, workspace=workspace)

    @classmethod
    def of(
        cls,
        task: Task | StrPath,
        agent: Agent | None,
        workspace: StrPath | None,
        out: StrPath | None,
        strict: bool,
        state: State | StrPath | None,
        hide: Paths,
        on_event: OnEvent | None,
        launcher: Launcher | None,
    ) -> "Request":
        """Build a request from the public arguments. Refuses a caller that is not root."""
        require_root()
        return cls(
            task if isinstance(task, Task) else load_task(_path("task", task)),
            agent,
            None if workspace is None else _path("workspace", workspace),
            None if out is None else _path("out", out),
            bool(strict),
            (state if isinstance(state, State) else State.locate(state)).root,
            [_path("hide", path) for path in one_or_many(hide)],
            on_event,
            launcher,
        )


def _unsaved_work(task: Task) -> str | None:
    """What the task's checks see of a worker's work, besides its workspace."""
    if task.environment.artifacts or any(check.view == "system" for check in task.checks):
        return "the worker's changes to its image"
    return "the worker's services" if any(check.services for check in task.checks) else None


def _path(argument: str, value: object) -> str:
    """An empty path would mean the current folder, which is never what was meant."""
    path = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not path or "\0" in path:
        raise Refusal(f"{argument}: {value!r} is not a path. Give a string or a Path.")
    return path


def one_or_many(value: object) -> list[Any]:
    """A string is one value, and not a sequence of its characters."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike)
    return list(value) if is_many else [value]  # type: ignore[call-overload]

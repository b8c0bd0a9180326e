"""One run of a bench, and the interface of the executors that do runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from harness.agents.base import Agent
from harness.agents.select import AgentChoice
from harness.bench.activity import Activity
from harness.bench.output import Output
from harness.errors import Refusal, describe
from harness.evidence.earlier import EarlierRun
from harness.evidence.receipt import Receipt
from harness.output import OnEvent
from harness.regrade import regrade_run
from harness.run import check_task, run_task
from harness.sandbox.launcher import Launcher
from harness.state.folder import State
from harness.task import Task


@dataclass(frozen=True)
class Settings:
    """What every run of a bench has in common."""

    agent: AgentChoice | None
    """With no agent, the untouched tree is graded."""
    strict: bool
    hide: Sequence[Path]
    only_regrade: bool = False
    """Whether a run whose earlier work cannot be graded is an error, and is not done anew."""
    max_cost: float | None = None
    """The dollars after which no more runs start."""


class Ended(NamedTuple):
    """An executor's word that the run at `path` is over."""

    path: str
    problem: str = ""
    """Why the run may have no receipt. It is not masked, so it goes in no file."""
    refused: bool = False

    @classmethod
    def by(cls, path: str, error: BaseException) -> "Ended":
        return cls(path, describe(error), isinstance(error, Refusal))


class Executor(Protocol):
    """Runs that end leave their output at their `path` in the bench's folder."""

    def has_room(self) -> bool: ...

    def submit(self, task: Task, path: str, earlier: str | None) -> None:
        """`earlier` is as for `attempt`. Raises `Refusal` for a task that cannot run here."""

    def wait(self, timeout_s: float) -> list[Ended]: ...

    def activities(self) -> Mapping[str, Activity]:
        """What each live run is doing, by its path. One that has not begun may be absent."""

    def close(self) -> None:
        """End every run that is still going."""


MakeExecutor = Callable[[Settings, Output], Executor]


def attempt(
    task: Task,
    agent: Agent | None,
    settings: Settings,
    out: Path | None,
    launcher: Launcher,
    earlier: str | None,
    on_event: OnEvent,
) -> Receipt:
    """Do one run. If the run `earlier` left finished work for this task, only grade that."""
    options: dict[str, Any] = {
        "out": out,
        "strict": settings.strict,
        "hide": settings.hide,
        "launcher": launcher,
        "on_event": on_event,
    }
    if earlier:
        try:
            work = EarlierRun.before_grading(earlier, State.locate())
            if settings.only_regrade or work.origin.get("prompt") == task.prompt:
                return regrade_run(work, task, **options)
        except Refusal:
            if settings.only_regrade:
                raise
    if agent is None:
        return check_task(task, **options)
    return run_task(task, agent, **options)

"""One run, from top to bottom."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from harness import userfiles
from harness.agents.base import Agent
from harness.checks.grader import Grader
from harness.errors import HarnessError, Interrupted, Refusal
from harness.evidence.receipt import Receipt
from harness.recovery import recover_quietly
from harness.sandbox.launcher import Launcher
from harness.stages import closing, errands, playing
from harness.stages.course import Course, OnEvent
from harness.stages.preflight import Brief, Request, StrPath, preflight
from harness.stages.worker import worker_sandbox
from harness.state import signals
from harness.state.folder import State, require_root
from harness.state.record import Record
from harness.task import Task, load_task

MAX_PATCH = 1 << 30


def run_task(
    task: Task | StrPath,
    agent: Agent,
    *,
    workspace: StrPath | None = None,
    out: StrPath | None = None,
    strict: bool = False,
    state: State | StrPath | None = None,
    hide: Iterable[StrPath] = (),
    on_event: OnEvent | None = None,
    launcher: Launcher | None = None,
) -> Receipt:
    """Let `agent` work on `task`, grade its work, and return the receipt.

    `workspace` is a folder to work on in place. `hide` names more that no sandbox may see.
    `on_event` gets each masked event of the journal. Raises `Refusal` if nothing ran, and
    `Interrupted`, after teardown, on a signal. Any other failure is a receipt with verdict `error`.
    """
    request = Request(_loaded(task), agent, workspace, None, out, strict, hide)
    return _run(request, state, on_event, launcher)


def check_task(
    task: Task | StrPath,
    *,
    workspace: StrPath | None = None,
    patch: StrPath | None = None,
    out: StrPath | None = None,
    strict: bool = False,
    state: State | StrPath | None = None,
    hide: Iterable[StrPath] = (),
    on_event: OnEvent | None = None,
    launcher: Launcher | None = None,
) -> Receipt:
    """Grade with no agent: a copy of `workspace`, or the task's tree with or without `patch`."""
    if workspace is not None and patch is not None:
        raise Refusal("--workspace and --patch each name the work to grade. Give only one.")
    changes = None if patch is None else userfiles.read_bytes(Path(patch), MAX_PATCH)
    request = Request(_loaded(task), None, workspace, changes, out, strict, hide)
    return _run(request, state, on_event, launcher)


def _loaded(task: Task | StrPath) -> Task:
    require_root()
    return task if isinstance(task, Task) else load_task(task)


def _run(
    request: Request,
    named_state: State | StrPath | None,
    on_event: OnEvent | None,
    launcher: Launcher | None,
) -> Receipt:
    with signals.interruptible(), ExitStack() as stack:
        state = State.open(named_state.root if isinstance(named_state, State) else named_state)
        launcher = launcher or stack.enter_context(Launcher())
        launcher.revive()
        warnings = recover_quietly(state)
        brief = preflight(request, state, launcher)
        receipt = None
        try:
            with signals.deferred(), ExitStack() as held:
                record = held.enter_context(Record.begin(state, closing.facts(brief)))
                course = Course(brief, record, held, on_event)
                course.warnings += warnings
                failure = _attempt(brief, course, launcher)
                receipt = course.finish()
            if isinstance(failure, BaseException) and not isinstance(failure, Exception):
                raise failure
        except Interrupted as interruption:
            interruption.receipt = receipt
            raise
        return receipt


def _attempt(brief: Brief, course: Course, launcher: Launcher) -> BaseException | None:
    """The one stretch that a signal can cut short. Teardown follows, however it ends."""
    try:
        with signals.deferred(False):
            _play(brief, course, launcher)
    except BaseException as error:
        course.stopped_by(error)
        if isinstance(error, Refusal) and course.refused():
            raise
        return error
    return None


def _play(brief: Brief, course: Course, launcher: Launcher) -> None:
    sandboxes, start = course.set_up(launcher)
    grader = None
    try:
        with worker_sandbox(brief, sandboxes, start.dirs, course, course.receipt) as worker:
            launcher.preload(_runners(brief.task))
            if brief.patch is not None:
                errands.apply_patch(worker, brief.patch)
            grader = Grader(sandboxes, course.evidence(), start.inventory, start.since_ns)
            playing.let_agent_work(brief, course, worker, grader)
    except (HarnessError, Interrupted):
        # There is no verdict, but the work so far is kept.
        if grader and not sandboxes.record.unproven_inits():
            with suppress(HarnessError, OSError):
                playing.keep_changes(brief, course, grader, grader.survey(start.dirs.tree))
        raise
    playing.grade(brief, course, grader, grader.survey(start.dirs.tree))


def _runners(task: Task) -> list[str]:
    """What the launcher should import while the agent works."""
    return [
        "check",
        *(["subject"] if any(check.trust == "split" for check in task.checks) else ()),
        *(["pytest"] if any(check.kind == "pytest" for check in task.checks) else ()),
    ]

"""Grading a stored run's work again, against today's checks, with no agent."""

from harness.evidence import reading
from harness.evidence.earlier import EarlierRun
from harness.evidence.receipt import Receipt
from harness.request import OnEvent, Paths, Request, StrPath
from harness.run import run_request
from harness.sandbox.launcher import Launcher
from harness.state.folder import State, require_root
from harness.task import Task


def regrade_run(
    run: StrPath | EarlierRun,
    task: Task | StrPath | None = None,
    *,
    out: StrPath | None = None,
    strict: bool = False,
    state: State | StrPath | None = None,
    hide: Paths = (),
    on_event: OnEvent | None = None,
    launcher: Launcher | None = None,
) -> Receipt:
    """Grade the saved work of `run`, an output folder or a run's id, and return a new receipt.

    That receipt names `run`, and repeats its agent, steps and usage. By default `task` is the one
    that the run was given, as it is now. A run that was strict is regraded strictly.
    """
    earlier = run if isinstance(run, EarlierRun) else load_for_regrade(run, state)
    task = earlier.task() if task is None else task
    strict = strict or earlier.receipt.strict
    request = Request.of(task, None, None, out, strict, state, hide, on_event, launcher)
    return run_request(request.on_work_of(earlier)._replace(is_regrade=True))


def load_for_regrade(run: StrPath, state: State | StrPath | None = None) -> EarlierRun:
    require_root()
    state = state if isinstance(state, State) else State.locate(state)
    run_id = reading.load_receipt(reading.find_run(run, state)).run_id
    return EarlierRun.before_grading(run_id, state)

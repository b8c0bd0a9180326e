"""One run from top to bottom, in `_steps`, and the ways to drive it: `Run` and `run_task`."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from harness import userfiles
from harness.agents.base import Agent, ToolResult
from harness.checks.grader import Grader
from harness.errors import Cancelled, HarnessFault, Interrupted, Refusal
from harness.evidence.prune import remove_run
from harness.evidence.receipt import CheckResult, Receipt
from harness.forks import never_finalize_in_forks
from harness.grading import final_grading, grade_with_services
from harness.output import OnEvent, run_output
from harness.preflight import preflight
from harness.request import Caller, Paths, Request, StrPath
from harness.results import Failure, Results, Stopped
from harness.run_config import with_image
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.launcher import Launcher, open_launcher
from harness.starting_tree.prepare import lock_workspace, prepare_tree
from harness.state import signals
from harness.state.cancellation import Cancellation
from harness.state.folder import State
from harness.state.leases import lease_uids
from harness.state.record import Record
from harness.task import Task
from harness.teardown import torn_down
from harness.worker.sandbox import worker_sandbox
from harness.worker.session import ExecResult, Session

MAX_PATCH_BYTES = 1 << 30


@contextmanager
def _steps(request: Request, results: Results, cancellation: Cancellation) -> Iterator[Session]:
    """Set a run up, yield for the work to be done, then grade it and undo the set-up.

    Things are released in the reverse order of the `with` lines, however the run ends. Each step
    leaves what it returned in `results`, from which `run_output` builds the receipt.
    """
    with open_launcher(request.launcher) as launcher:
        vetted = preflight(request, launcher)
        with (
            with_image(vetted, launcher, cancellation) as config,
            Record.begin(config.state, config.header()) as record,
            run_output(config, record, results) as output,
            lock_workspace(config, record) as locked,
            lease_uids(record, cancellation, config.uid_pool()) as lease,
            torn_down(record, lease.claims, locked, results.teardown),
        ):
            rootfs = config.make_rootfs(record, lease.uids)
            for_setup = SandboxFactory(launcher, record, rootfs, cancellation)
            with cancellation.calls(for_setup.abort_all):
                start = prepare_tree(config, record, for_setup, locked, output.until_receipt)
            sandboxes = start.sandboxes
            evidence = output.open_evidence(start.inventory, cancellation.raise_if_set)
            grader = Grader(sandboxes, evidence, start.inventory, start.since_ns)
            with (
                results.measuring(sandboxes),
                cancellation.calls(sandboxes.abort_all),
                final_grading(config, record, grader, start.dirs.tree, output, results),
                worker_sandbox(config, record, sandboxes, start.dirs, evidence) as worker,
            ):
                results.worker = worker.report
                sandboxes.prepare_for_checks()
                session = Session(config, worker, grader, output, results, cancellation)
                session.apply_given_changes()
                output.announce_start()
                start.setup.record(config.task.environment.setup, evidence)
                session.inspect_history()
                yield session
                # Leaving these blocks ends the worker, grades, tears down and writes the receipt.
                grade_with_services(config, grader, worker, output, results)
            launcher.after_run()


class Run:
    """A run that the caller drives: open it with `with`, call tools, and `finish`.

    The options are those of `run_task`, but for `feedback`, which is for an agent. Leaving the
    block without `finish` tears the run down and writes a receipt with no grade. Any thread may
    use it, one call at a time. It installs no signal handler.
    """

    def __init__(
        self,
        task: Task | StrPath,
        *,
        workspace: StrPath | None = None,
        out: StrPath | None = None,
        strict: bool = False,
        state: State | StrPath | None = None,
        hide: Paths = (),
        on_event: OnEvent | None = None,
        launcher: Launcher | None = None,
        continue_from: StrPath | None = None,
    ) -> None:
        request = Request.of(
            task, Caller(), workspace, out, strict, state, hide, on_event, launcher
        )
        self._set_up(request.starting_from(continue_from))

    @classmethod
    def _of(cls, request: Request) -> Self:
        """A run of a request that is already made, which may name an agent or a patch."""
        run = cls.__new__(cls)
        run._set_up(request)
        return run

    def _set_up(self, request: Request) -> None:
        self._request = request
        self._results = Results()
        self._cancellation = Cancellation()
        self._lock = threading.RLock()
        self._open_steps = ExitStack()
        self._session: Session | None = None
        self._opened_by: int | None = None
        """The PID of the process that opened it."""

    @property
    def prompt(self) -> str:
        """What the task tells the agent."""
        return self._request.task.prompt

    @property
    def workspace(self) -> str:
        """The workspace's path, as the worker sees it."""
        return self._live_session().tools.workspace

    @property
    def end_reason(self) -> str | None:
        """Why no more tools can be called, such as `time_limit`, or None while they can."""
        return self._results.end_reason

    @property
    def receipt(self) -> Receipt | None:
        """The receipt, once the run has ended in any way but a refusal."""
        return self._results.receipt

    def __enter__(self) -> Self:
        """Raises `Refusal` if nothing ran, and `HarnessError` if set-up failed with a receipt."""
        with self._turn():
            if self._opened_by:
                raise RuntimeError("a Run can be opened only once. Make a new one.")
            self._opened_by = os.getpid()
            steps = _steps(self._request, self._results, self._cancellation)
            never_finalize_in_forks(steps)
            try:
                self._session = self._open_steps.enter_context(steps)
            except Exception as error:
                if self.receipt is None:
                    raise
                raise HarnessFault(" ".join(self.receipt.errors)) from error
        return self

    def call(self, tool: str, /, **args: object) -> ToolResult:
        """Call any of the agent's tools. A call that is wrong, or comes too late, is not `ok`."""
        with self._turn():
            return self._live_session().call(tool, args)

    def exec(
        self,
        argv: Sequence[str],
        *,
        input: bytes = b"",
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
        user: str | None = None,
    ) -> ExecResult:
        """Run a program as the worker, with no shell, and return its exact output."""
        with self._turn():
            return self._live_session().exec(argv, input, cwd, env or {}, timeout_s, user)

    def check(self) -> list[CheckResult]:
        """Run the hidden checks on the workspace as it is now. The run goes on."""
        with self._turn():
            return self._live_session().check()

    def finish(self) -> Receipt:
        """End the worker's processes, grade its work, tear down, and return the receipt."""
        with self._turn():
            if self.receipt is None:
                self._end(self._live_session().failure())
            assert self.receipt is not None
            return self.receipt

    def cancel(self) -> None:
        """From any thread: end the run's sandboxes, so that what waits raises `Cancelled`."""
        if not self._is_inherited:
            self._cancellation.set()

    def _stop_command(self) -> None:
        """From any thread: end the command that `call` or `exec` waits for. The run goes on."""
        if session := self._session:
            session.stop_command()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._is_inherited:
            return
        if not self._lock.acquire(blocking=False):
            self.cancel()  # Another thread is in a call, and teardown does not wait for it.
            self._lock.acquire()
        try:
            if self._session:
                with suppress(Cancelled):
                    self._end(self._session.failure() or Failure.of_leaving(error))
        finally:
            self._lock.release()

    @property
    def _is_inherited(self) -> bool:
        """Whether this is a fork of the process that opened the run, and must not touch it."""
        return self._opened_by not in (None, os.getpid())

    def _refuse_if_inherited(self) -> None:
        if self._is_inherited:
            raise RuntimeError("this Run belongs to the process that opened it. Open another here.")

    def _turn(self) -> AbstractContextManager[bool]:
        """The lock that lets one call in at a time."""
        self._refuse_if_inherited()
        return self._lock

    def _live_session(self) -> Session:
        if self._session is None:
            raise RuntimeError("this Run is not open. Use it inside `with`, before `finish`.")
        return self._session

    def _end(self, failure: Failure | None) -> None:
        """Resume `_steps` after its `yield`. With a failure, nothing is graded."""
        self._session = None
        try:
            with self._open_steps:
                if failure:
                    raise Stopped(failure)
        except Exception:
            if self.receipt is None:
                raise


def run_task(
    task: Task | StrPath,
    agent: Agent,
    *,
    workspace: StrPath | None = None,
    out: StrPath | None = None,
    strict: bool = False,
    state: State | StrPath | None = None,
    hide: Paths = (),
    on_event: OnEvent | None = None,
    launcher: Launcher | None = None,
    continue_from: StrPath | None = None,
    feedback: str | None = None,
) -> Receipt:
    """Let `agent` work on `task`, grade its work, and return the receipt.

    `workspace` is a folder to work on in place. `hide` names more that no sandbox may see.
    `on_event` gets each masked event of the journal. Raises `Refusal` if nothing ran, and
    `Interrupted`, after teardown, on a signal. Any other failure is a receipt with verdict `error`.

    `continue_from` is a stored run whose work the agent goes on from, with `feedback` if given.
    """
    request = Request.of(task, agent, workspace, out, strict, state, hide, on_event, launcher)
    return run_request(request.starting_from(continue_from, feedback))


def check_task(
    task: Task | StrPath,
    *,
    workspace: StrPath | None = None,
    patch: StrPath | None = None,
    out: StrPath | None = None,
    strict: bool = False,
    state: State | StrPath | None = None,
    hide: Paths = (),
    on_event: OnEvent | None = None,
    launcher: Launcher | None = None,
) -> Receipt:
    """Grade with no agent: a copy of `workspace`, or the task's tree with or without `patch`."""
    if workspace is not None and patch is not None:
        raise Refusal("--workspace and --patch each name the work to grade. Give only one.")
    changes = None if patch is None else userfiles.read_bytes(Path(patch), MAX_PATCH_BYTES)
    request = Request.of(task, None, workspace, out, strict, state, hide, on_event, launcher)
    return run_request(request._replace(patch=changes))


def open_shell(request: Request) -> int:
    """Give the user a terminal in the worker's sandbox, and return the shell's exit status.

    Nothing is graded. Once teardown is proven, no trace of the run is kept.
    """
    run = Run._of(request)
    try:
        with signals.interruptible(), signals.deferred(), run:
            status = run._live_session().attach_terminal()
    finally:
        if run.receipt and run.receipt.cleanup.status == "proven":
            remove_run(State.locate(request.state), run.receipt.run_id)
    if run.receipt and run.receipt.cleanup.status != "proven":
        raise HarnessFault(" ".join(run.receipt.errors[1:]))
    return status


def run_request(request: Request) -> Receipt:
    """Drive a `Run` with the request's agent, and turn signals into `Interrupted` meanwhile."""
    run = Run._of(request)
    try:
        # A signal waits, except in the steps that are marked with `signals.allowed`.
        with signals.interruptible(), signals.deferred(), run:
            run._live_session().let_agent_work()
            return run.finish()
    except Interrupted as interruption:
        interruption.receipt = run.receipt
        raise
    except Exception:
        if run.receipt is None:
            raise
        return run.receipt

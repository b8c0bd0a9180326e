"""`AsyncRun`: a `Run` for asyncio. Each has a thread of its own, so none waits for another."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from harness.agents.base import ToolResult
from harness.errors import Cancelled
from harness.evidence.receipt import CheckResult, Receipt
from harness.output import OnEvent
from harness.request import Paths, StrPath
from harness.run import Run
from harness.sandbox.launcher import Launcher
from harness.state.folder import State
from harness.task import Task
from harness.worker.session import ExecResult

T = TypeVar("T")
STOP_COMMAND_S = 5
"""How long a cancelled command gets to end before its whole run is cancelled."""
_RETRY_S = 0.1


class AsyncRun:
    """The same as `Run`, with `async with` and `await`. `on_event` is called on another thread.

    Cancelling `call` or `exec` ends that command, and the run can go on. Cancelling anything else
    cancels the run. Either way, the `CancelledError` arrives only once the work has stopped.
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
        self._run = Run(
            task,
            workspace=workspace,
            out=out,
            strict=strict,
            state=state,
            hide=hide,
            on_event=on_event,
            launcher=launcher,
            continue_from=continue_from,
        )
        self._thread = ThreadPoolExecutor(1, "harness-run")
        self._turn = asyncio.Lock()
        self._closed = False

    @property
    def prompt(self) -> str:
        return self._run.prompt

    @property
    def workspace(self) -> str:
        return self._run.workspace

    @property
    def end_reason(self) -> str | None:
        return self._run.end_reason

    @property
    def receipt(self) -> Receipt | None:
        return self._run.receipt

    async def __aenter__(self) -> Self:
        try:
            await self._in_thread(self._run.__enter__, self._run.cancel)
        except BaseException as error:
            # Set-up may have finished just as the cancellation came.
            await self.__aexit__(type(error), error, None)
            raise
        return self

    async def call(self, tool: str, /, **args: object) -> ToolResult:
        return await self._in_thread(partial(self._run.call, tool, **args), self._run._stop_command)

    async def exec(
        self,
        argv: Sequence[str],
        *,
        input: bytes = b"",
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout_s: float | None = None,
        user: str | None = None,
    ) -> ExecResult:
        run = partial(
            self._run.exec, argv, input=input, cwd=cwd, env=env, timeout_s=timeout_s, user=user
        )
        return await self._in_thread(run, self._run._stop_command)

    async def check(self) -> list[CheckResult]:
        return await self._in_thread(self._run.check, self._run.cancel)

    async def finish(self) -> Receipt:
        return self.receipt or await self._in_thread(self._run.finish, self._run.cancel)

    def cancel(self) -> None:
        """End the run's sandboxes. What is being awaited then raises `CancelledError`."""
        self._run.cancel()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._closed or self._run._is_inherited:
            return
        self._closed = True
        if self._turn.locked():
            self._run.cancel()  # Another task is in a call, and teardown does not wait for it.
        leave = partial(self._run.__exit__, kind, error, None)
        try:
            await self._see_through(leave, self._run.cancel)
        finally:
            self._thread.shutdown()

    async def _in_thread(self, action: Callable[[], T], stop: Callable[[], None]) -> T:
        self._run._refuse_if_inherited()
        async with self._turn:
            if self._closed:
                raise RuntimeError("this AsyncRun is closed. Use it inside `async with`.")
            return await self._see_through(action, stop)

    async def _see_through(self, action: Callable[[], T], stop: Callable[[], None]) -> T:
        """Run `action` to its end, however often this task is cancelled. `stop` hastens it."""
        future = asyncio.get_running_loop().run_in_executor(self._thread, action)
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            await self._wait_until_stopped(future, stop)
            raise
        try:
            return future.result()
        except Cancelled:
            raise asyncio.CancelledError from None

    async def _wait_until_stopped(
        self, future: asyncio.Future[Any], stop: Callable[[], None]
    ) -> None:
        clock = asyncio.get_running_loop().time
        patience = clock() + STOP_COMMAND_S
        while not future.done():
            # Again and again, since a command that has not started yet cannot be stopped.
            (stop if clock() < patience else self._run.cancel)()
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future], timeout=_RETRY_S)
        future.exception()  # Marks it as seen. The receipt has whatever went wrong.

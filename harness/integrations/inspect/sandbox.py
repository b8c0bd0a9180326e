"""Inspect's `SandboxEnvironment`, on an `AsyncRun`."""

import asyncio
import errno
import os
from contextlib import AsyncExitStack
from typing import Any, ClassVar

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from harness.async_run import AsyncRun
from harness.errors import UnknownUser
from harness.integrations.inspect.config import HarnessConfig
from harness.trees.scratch import scratch_folder
from harness.worker import session

_MIB = 1 << 20
_MIB_IN_A_READ = 32
_WRITE = 'case $1 in ?*/*) mkdir -p -- "${1%/*}" || exit;; esac; exec tee -- "$1" >/dev/null'


@sandboxenv(name="harness")
class HarnessSandbox(SandboxEnvironment):
    """One sample's run. Everything in it, reading and writing files too, is done as the worker."""

    _open: ClassVar[set["HarnessSandbox"]] = set()

    def __init__(self, config: HarnessConfig, run: AsyncRun, resources: AsyncExitStack) -> None:
        super().__init__()
        self.config = config
        self.run = run
        self._resources = resources

    @classmethod
    def config_files(cls) -> list[str]:
        return ["task.toml", "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return HarnessConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * len(os.sched_getaffinity(0))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        settings = HarnessConfig.of(config)
        async with AsyncExitStack() as stack:
            scratch = stack.enter_context(scratch_folder())
            task = await asyncio.to_thread(settings.load, scratch)
            run = AsyncRun(task, strict=settings.strict, hide=settings.hide)
            await stack.enter_async_context(run)
            sandbox = cls(settings, run, stack.pop_all())
        cls._open.add(sandbox)
        return {"default": sandbox}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: BaseModel | str | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._close()

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: BaseModel | str | None, cleanup: bool
    ) -> None:
        """A run cannot outlive its process, so `--no-sandbox-cleanup` only puts its end off."""
        for sandbox in [one for one in cls._open if one.config == HarnessConfig.of(config)]:
            await sandbox._close()

    async def _close(self) -> None:
        self._open.discard(self)
        await self._resources.aclose()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        done = await self._exec(cmd, _encoded(input or b""), user, cwd, env, timeout)
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        stdout, stderr = (
            data[-limit:].decode(errors="replace") for data in (done.stdout, done.stderr)
        )
        if done.truncated or max(len(done.stdout), len(done.stderr)) > limit:
            shown = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(shown, stdout + stderr)
        if done.status == 126 and stderr.endswith(f"{cmd[0]}: {os.strerror(errno.EACCES)}\n"):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(done.status == 0, done.status, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        await self._on_file(file, ["/bin/sh", "-c", _WRITE, "sh", file], _encoded(contents), user)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        data = b""
        read = ["dd", f"if={file}", f"bs={_MIB}", f"count={_MIB_IN_A_READ}", "iflag=fullblock"]
        while True:
            piece = await self._on_file(file, [*read, f"skip={len(data) // _MIB}"], b"", user)
            data += piece
            if len(data) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
                limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
                raise OutputLimitExceededError(limit, None)
            if len(piece) < _MIB_IN_A_READ * _MIB:
                return data.decode() if text else data

    async def _on_file(self, file: str, argv: list[str], input: bytes, user: str | None) -> bytes:
        """The output of a program that reads or writes `file`, or else the error that it named."""
        done = await self._exec(argv, input, user, None, {"LC_ALL": "C"}, None)
        if done.status == 0:
            return done.stdout
        said = done.stderr.decode(errors="replace")
        if done.status == 127:
            raise SandboxUnavailableError(f"files need sh, mkdir, tee and dd in the image: {said}")
        causes = {line.rpartition(": ")[2] for line in said.splitlines()}
        number = next((n for n in errno.errorcode if os.strerror(n) in causes), None)
        raise OSError(number, os.strerror(number), file) if number else OSError(f"{file}: {said}")

    async def _exec(
        self,
        argv: list[str],
        input: bytes,
        user: str | None,
        cwd: str | None,
        env: dict[str, str] | None,
        timeout_s: float | None,
    ) -> session.ExecResult:
        if self.run.receipt:
            raise SandboxUnavailableError("the sample has been graded, so its sandbox has ended")
        try:
            done = await self.run.exec(
                argv, input=input, cwd=cwd, env=env, timeout_s=timeout_s or None, user=user
            )
        except UnknownUser as refusal:
            raise SandboxUserUnsupportedError(str(refusal)) from None
        if done.timed_out:
            raise TimeoutError(f"{argv[0]} was ended at its time limit")
        if done.status == session.NOT_RUN and self.run.end_reason:
            raise SandboxUnavailableError(f"the work has ended: {self.run.end_reason}")
        return done


def _encoded(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data

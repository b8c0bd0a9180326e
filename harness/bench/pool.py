"""Runs on this machine: long-lived processes, each doing one run at a time."""

import gc
import multiprocessing
import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import prctl

from harness.bench.activity import Activity, ActivityFile
from harness.bench.attempt import Ended, Settings, attempt
from harness.bench.output import TEARDOWN_S, Output
from harness.errors import Interrupted
from harness.output import OnEvent
from harness.pages import page
from harness.recovery import recover
from harness.sandbox.launcher import Launcher
from harness.state import processes
from harness.state.signals import deferred, interruptible
from harness.task import Task

# Forking shares the imports that this process has already paid for. It starts no thread.
_FORK = multiprocessing.get_context("fork")


@dataclass
class _Slot:
    """One process of the pool."""

    process: BaseProcess
    pipe: Connection
    activity: ActivityFile
    path: str | None = None
    """The output folder of the run that it is doing, or None while it is idle."""


def follow_parent(parent: int) -> None:
    """Have SIGTERM arrive when `parent` ends, however it ends, and no signal meant for its group.

    A run then tears down once, and cleanly, after Ctrl-C and after `kill -9` of the whole job.
    """
    os.setsid()
    prctl.set_pdeathsig(signal.SIGTERM)
    if os.getppid() != parent:
        raise Interrupted(signal.SIGTERM)


class Pool:
    """The `Executor` for this machine."""

    def __init__(self, size: int, settings: Settings, output: Output) -> None:
        self._size = size
        self._settings = settings
        self._output = output
        self._agent = settings.agent.build() if settings.agent else None
        self._slots: list[_Slot] = []
        page.preload()  # Once here, and not once in each process.

    def has_room(self) -> bool:
        return sum(slot.path is not None for slot in self._slots) < self._size

    def submit(self, task: Task, path: str, earlier: str | None) -> None:
        slot = next((slot for slot in self._slots if slot.path is None), None) or self._start()
        slot.path = path
        slot.activity.reset()
        with suppress(OSError):  # If it has died, `wait` says so.
            slot.pipe.send((task, path, earlier))

    def wait(self, timeout_s: float) -> list[Ended]:
        ready = wait([slot.pipe for slot in self._slots], timeout_s)
        ended = []
        for slot in [slot for slot in self._slots if slot.pipe in ready]:
            try:
                ended.append(slot.pipe.recv())
            except (EOFError, OSError):
                self._slots.remove(slot)
                status = self._reap(slot)
                recover()
                if slot.path is not None:
                    ended.append(Ended(slot.path, f"its process ended with status {status}"))
            slot.path = None
        return ended

    def activities(self) -> dict[str, Activity]:
        return {slot.path: slot.activity.read() for slot in self._slots if slot.path is not None}

    @deferred()
    def close(self) -> None:
        busy = [slot.process.pid for slot in self._slots if slot.path is not None]
        for slot in self._slots:
            slot.pipe.close()
        processes.stop([processes.identify(pid) for pid in busy if pid], TEARDOWN_S)
        while self._slots:
            self._reap(self._slots.pop())

    def _reap(self, slot: _Slot) -> int | None:
        slot.pipe.close()
        slot.activity.close()
        slot.process.join()
        status = slot.process.exitcode
        slot.process.close()
        return status

    @deferred()
    def _start(self) -> _Slot:
        parent_end, child_end = _FORK.Pipe()
        activity = ActivityFile()
        process = _FORK.Process(
            target=self._serve, args=(child_end, parent_end, activity, os.getpid())
        )
        gc.freeze()  # Or the child's first collection would copy every page that it shares.
        # The child unblocks these once it has handlers of its own.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        gc.unfreeze()
        child_end.close()
        self._slots.append(_Slot(process, parent_end, activity))
        return self._slots[-1]

    def _serve(
        self, pipe: Connection, parent_end: Connection, activity: ActivityFile, parent: int
    ) -> None:
        for other in (parent_end, *(slot.pipe for slot in self._slots)):
            other.close()
        for slot in self._slots:
            slot.activity.close()
        os.close(self._output.folder.fd)
        with suppress(Interrupted, EOFError, ConnectionError), interruptible():
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            follow_parent(parent)
            with Launcher() as launcher:
                while True:
                    task, path, earlier = pipe.recv()
                    activity.reset()
                    pipe.send(self._run(task, path, earlier, launcher, activity.on_event))
                    # Each run leaves a few cycles, and the command line collects rarely.
                    gc.collect(1)

    def _run(
        self, task: Task, path: str, earlier: str | None, launcher: Launcher, on_event: OnEvent
    ) -> Ended:
        try:
            with self._output.open_run(path) as out:
                attempt(task, self._agent, self._settings, out.pinned, launcher, earlier, on_event)
        except Exception as error:
            return Ended.by(path, error)
        return Ended(path)

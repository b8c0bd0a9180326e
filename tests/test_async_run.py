"""`AsyncRun`, and cancelling it at any point."""

import asyncio
import os
import random

import pytest

import harness
from tests import machine
from tests.many_runs import leaves_nothing
from tests.support import make_task
from tests.test_driven_run import NEEDS_X


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def test_a_cancelled_command_ends_and_the_run_goes_on(scratch, private_state):
    marker = f"6{os.getpid()}.5"

    async def main():
        async with harness.AsyncRun(make_task(scratch / "task", toml=NEEDS_X)) as run:
            call = asyncio.create_task(run.exec(["sleep", marker]))
            await until(lambda: machine.processes_with(marker))
            call.cancel()
            with pytest.raises(asyncio.CancelledError):
                await call
            assert not machine.processes_with(marker)
            assert (await run.call("bash", command="touch x")).ok
            assert (await run.check())[0].verdict == "pass"
            return await run.finish()

    with leaves_nothing(private_state):
        assert asyncio.run(main()).verdict == "pass"


def test_cancelling_at_any_moment_leaves_nothing(scratch, private_state):
    task, rng = make_task(scratch / "task", toml=NEEDS_X), random.Random(7)

    async def work(run):
        async with run:
            await run.call("bash", command="touch x; sleep 100 &")
            await run.check()
            await run.finish()

    async def main():
        clock = asyncio.get_running_loop().time
        began = clock()
        await work(harness.AsyncRun(task))
        span = clock() - began
        runs = [harness.AsyncRun(task) for _ in range(8)]
        for run in runs:
            working = asyncio.create_task(work(run))
            await asyncio.sleep(rng.uniform(0, span))
            while working.cancel():
                await asyncio.sleep(0.005)
            assert working.cancelled() or working.result() is None
        return {(run.receipt.verdict, run.receipt.end_reason) for run in runs if run.receipt}

    with leaves_nothing(private_state):
        assert asyncio.run(main()) <= {("error", "interrupted"), ("pass", "finished")}


def test_a_refusal_comes_through(scratch, private_state):
    async def main():
        async with harness.AsyncRun(make_task(scratch / "task"), workspace="/usr"):
            pass

    with leaves_nothing(private_state), pytest.raises(harness.Refusal, match="system"):
        asyncio.run(main())

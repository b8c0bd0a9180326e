"""Many runs that are open at once in one process. The quick tests and the lane share this.

As a program, it opens COUNT runs, prints a line, and waits to be killed.
"""

import asyncio
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil

import harness
from tests import machine, support

TOML = '[[check]]\nname = "unit"\ntrust = "shared"\ncommand = "test $(ls | wc -l) = 1"\n'
MARK = "for f in . /tmp ~ /dev/shm; do touch $f/mine-$0; done; sleep 9$0.5 >&- 2>&- &"
LOOK = "ls . /tmp ~ /dev/shm | grep mine-; grep -la 'sleep.9[0-9]*[.]5' /proc/*/cmdline | wc -l"


def wide_uid_range():
    """A range of this process's own, so that its runs keep no other test waiting."""
    first = 1_000_000 + os.getpid() % 1000 * 1000
    return f"{first}-{first + 999}"


@contextmanager
def leaves_nothing(state):
    me = psutil.Process()

    def held():
        return sorted(os.listdir("/proc/self/fd")), {p.pid for p in me.children(recursive=True)}

    before, threads = held(), set(threading.enumerate())
    yield
    assert held() == before
    support.wait_for(lambda: set(threading.enumerate()) <= threads)
    machine.assert_nothing_left(state)


def assert_apart(outcomes):
    for number, (seen, receipt) in enumerate(outcomes):
        assert seen.split() == [f"mine-{number}".encode()] * 4 + [b"1"]
        assert receipt.verdict == "pass", receipt.errors
        assert [changed.path for changed in receipt.changes.listed] == [f"mine-{number}"]
    uids = {uid for _, r in outcomes for uid in (r.isolation.worker_uid, r.isolation.check_uid)}
    assert len(uids) == 2 * len(outcomes)


def on_threads(task, count):
    all_marked, all_looked = threading.Barrier(count), threading.Barrier(count)

    def one(number):
        with harness.Run(task, strict=True) as run:
            run.exec(["sh", "-c", MARK, str(number)])
            all_marked.wait(900)
            seen = run.exec(["sh", "-c", LOOK]).stdout
            all_looked.wait(900)
            return seen, run.finish()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(one, range(count)))


def under_asyncio(task, count):
    async def one(number, barrier):
        async with harness.AsyncRun(task, strict=True) as run:
            await run.exec(["sh", "-c", MARK, str(number)])
            await barrier.wait()
            seen = (await run.exec(["sh", "-c", LOOK])).stdout
            await barrier.wait()
            return seen, await run.finish()

    async def all_of_them():
        barrier = asyncio.Barrier(count)
        return await asyncio.gather(*(one(number, barrier) for number in range(count)))

    return asyncio.run(all_of_them())


def assert_recovered_after_a_kill(task, count, state):
    command = [sys.executable, "-m", __name__, task, str(count)]
    with psutil.Popen(command, cwd=support.ROOT, stdout=-1) as holder:
        try:
            assert holder.stdout.readline() == b"open\n"
            family = holder.children(recursive=True)
        finally:
            holder.kill()
    run_ids = os.listdir(state / "live")
    results = harness.recover()
    assert [result.errors for result in results] == [[]] * count
    for result in results:
        assert json.loads((result.receipt.folder / "receipt.json").read_bytes())["recovered"]
    assert len(family) > 3 * count
    support.wait_for(lambda: not any(map(_is_alive, family)))
    machine.assert_nothing_left(state, run_ids)


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


if __name__ == "__main__":
    with ExitStack() as stack:
        for number in range(int(sys.argv[2])):
            stack.enter_context(harness.Run(sys.argv[1])).exec(["sh", "-c", MARK, str(number)])
        print("open", flush=True)
        time.sleep(1800)

"""Do COUNT runs of a task at once, on threads of this one process: TASK COUNT COMMAND."""

import sys
from concurrent.futures import ThreadPoolExecutor

import harness

folder, count, command = sys.argv[1], int(sys.argv[2]), sys.argv[3]
task = harness.load_task(folder)


def one(number: int) -> str:
    with harness.Run(task, strict=True) as run:
        run.call("bash", command=command)
        return run.finish().verdict


with ThreadPoolExecutor(count) as pool:
    assert set(pool.map(one, range(count))) == {"pass"}

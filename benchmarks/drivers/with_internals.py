"""Time one part of the harness that this Python has, today's or the first release: PART PATH..."""

import os
import statistics
import sys
import time
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import harness
from harness.checks.grader import Grader
from harness.custody.state import State

if find_spec("harness.workspace"):
    from harness.state.leases import Claims
    from harness.state.leases import try_lease as lease
    from harness.workspace import handover, ledger, restore
else:
    from harness.custody.leases import Claims, lease

    from harness.custody import handover, ledger, restore


def call(task: Path, script: Path) -> float:
    moments = []

    def note(event: dict[str, object]) -> None:
        if event["type"] == "tool_result":
            moments.append(time.perf_counter())

    harness.run_task(task, harness.ScriptAgent(script), on_event=note, strict=True)
    return statistics.median(after - before for before, after in pairwise(moments))


def sandbox(task: Path, script: Path, tree: Path, in_turn: bool = False) -> float:
    """With `in_turn`, it prints a line before each check, and waits for one."""
    times, grade = [], Grader._grade

    def timing(*args: object, **options: object) -> object:
        if in_turn:
            input("\n")
        began = time.perf_counter()
        result = grade(*args, **options)
        times.append(time.perf_counter() - began)
        return result

    Grader._grade = timing
    receipt = harness.run_task(task, harness.ScriptAgent(script), workspace=tree, strict=True)
    assert receipt.verdict == "pass", receipt.errors
    return statistics.median(times)


def hand_over(tree: Path) -> float:
    top, path = os.open(tree, os.O_RDONLY), tree.with_name("ledger")
    with closing(Claims()) as claims:
        uids = lease(State.open(), "benchmark", claims)
        os.sync()
        began = time.perf_counter()
        handover.hand_over(top, str(tree), uids, path)
        assert not restore.restore(ledger.load(path), top, tree.parent).unrestored
        path.unlink()
        return time.perf_counter() - began


parts = {"call": call, "sandbox": sandbox, "hand_over": hand_over}
part = {**parts, "sandbox_in_turn": partial(sandbox, in_turn=True)}[sys.argv[1]]
print(part(*map(Path, sys.argv[2:])))

"""Grading every run of a finished bench again, into a new results folder."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from harness.bench.attempt import Settings
from harness.bench.folder import Folder
from harness.bench.merge import read_summary
from harness.bench.output import RUN_PATH, read_receipt
from harness.bench.plan import BenchPlan, Planned, Selection, make_plan
from harness.bench.pool import Pool
from harness.bench.running import Watcher, run_plan
from harness.bench.summary import Gates, Summary
from harness.errors import Refusal
from harness.evidence.earlier import EarlierRun
from harness.state.folder import State

NO_RUN = "-"
"""Stands for the id of a run that left no receipt. No stored run has it."""


def regrade_bench(
    results: Path, suite: Path | None, out: Path, *, jobs: int, gates: Gates, watcher: Watcher
) -> Summary:
    """A run with no finished work stays an error. The same call on the same `out` resumes."""
    if Path(os.path.realpath(out)).is_relative_to(os.path.realpath(results)):
        raise Refusal(f"--out {out} is within {results}, which must not change. Choose another.")
    with Folder.open(results) as folder:
        before = read_summary(folder)
        run_ids = {result.run: _run_id(folder, result.path) for result in before.runs}
    if before.pending:
        raise Refusal(f"{results}: the bench was interrupted. Resume it, then regrade.")
    first, origin = _first_stored(run_ids.items(), results)
    plan = _plan(suite or _suite_of(origin["task"], first), list(run_ids), before.scope.tasks)
    gates.require_overlap(plan.tasks)
    settings = Settings(
        None, before.scope.strict, [*plan.hidden_folders(), results], only_regrade=True
    )
    make_executor, overrides = partial(Pool, jobs), origin.get("overrides", {})
    return run_plan(
        plan, before.scope, settings, out, gates, make_executor, watcher, overrides, run_ids
    )


def _run_id(folder: Folder, path: str | None) -> str:
    receipt = read_receipt(folder, path) if path and RUN_PATH.fullmatch(path) else None
    return receipt.run_id if receipt else NO_RUN


def _first_stored(
    runs: Iterable[tuple[Planned, str]], results: Path
) -> tuple[Planned, dict[str, Any]]:
    state = State.open()
    for run, run_id in runs:
        with suppress(Refusal):
            return run, EarlierRun.before_grading(run_id, state).origin
    raise Refusal(
        f"{results}: {state.root} has the finished work of none of its runs. Regrade with the "
        "HARNESS_STATE that ran them. Work that was pruned, or is from an earlier release, is gone."
    )


def _suite_of(task: str, run: Planned) -> Path:
    depth = len(PurePosixPath(run.folder).parts)
    suite = Path(*Path(task).parts[: -depth or None])
    if not os.path.lexists(suite / run.folder / "task.toml"):
        raise Refusal(f"the bench's suite is no longer at {suite}. Name it with --tasks.")
    return suite


def _plan(suite: Path, runs: list[Planned], tasks: list[str]) -> BenchPlan:
    plan = make_plan(suite, Selection())
    if missing := [run.folder for run in runs if run.folder not in plan.folders]:
        raise Refusal(f"{suite}: has no task at {missing[0]}. Name the bench's suite with --tasks.")
    return replace(plan, tasks=tasks, runs=runs)

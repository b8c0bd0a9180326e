"""The command that grades stored work again: regrade."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import running, suites

if TYPE_CHECKING:
    from harness.cli.progress import OnEvent
    from harness.evidence.receipt import Receipt


def regrade(
    stored: Annotated[
        Path,
        typer.Argument(
            metavar="RUN_OR_RESULTS", help="A run's output folder or id, or a bench's --out."
        ),
    ],
    out: suites.Out,
    tasks: Annotated[
        Path | None,
        typer.Option(metavar="TASK_OR_SUITE", help="Where the tasks are, if they have moved."),
    ] = None,
    jobs: Annotated[
        int, typer.Option("--jobs", "-j", min=1, max=4096, metavar="N", help="Runs at a time.")
    ] = 1,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the receipt or the summary on standard output.")
    ] = False,
    min_pass_rate: suites.MinPassRate = None,
    baseline: suites.Baseline = None,
) -> None:
    """Grade saved work against today's checks, with no agent."""
    from harness.bench.console import Display
    from harness.bench.folder import Folder
    from harness.bench.merge import read_summary
    from harness.bench.output import LOG
    from harness.bench.regrade import regrade_bench
    from harness.bench.summary import Gates
    from harness.errors import Refusal
    from harness.state.folder import require_root

    require_root()
    if os.path.lexists(stored / LOG):
        gates = Gates.read(min_pass_rate, baseline)
        with Folder.open(stored) as folder:
            repeats = read_summary(folder).scope.repeat
        with Display(repeats) as display:
            summary = regrade_bench(stored, tasks, out, jobs=jobs, gates=gates, watcher=display)
        suites.report(summary, out, as_json)
    if min_pass_rate is not None or baseline:
        raise Refusal(f"{stored} is not a bench's folder, so it has no gates. Leave them out.")
    running.run_and_report(lambda on_event: _regrade_one(stored, tasks, out, on_event), as_json)


def _regrade_one(run: Path, tasks: Path | None, out: Path, on_event: "OnEvent") -> "Receipt":
    from harness.bench.plan import Selection, make_plan
    from harness.errors import Refusal
    from harness.regrade import load_for_regrade, regrade_run

    earlier = load_for_regrade(run)
    folder = None
    if tasks:
        plan = make_plan(tasks.parent if tasks.name == "task.toml" else tasks, Selection())
        name = earlier.origin.get("name", earlier.receipt.task)
        named = [run for run in plan.runs if run.task == name or run.folder == "."]
        if not named:
            raise Refusal(f"--tasks {tasks}: holds no one task named {name!r}. Name its folder.")
        folder = plan.suite / named[0].folder
    return regrade_run(earlier, earlier.task(folder), out=out, on_event=on_event)

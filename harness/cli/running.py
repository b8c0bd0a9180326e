"""The commands that run one task: run and check."""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from harness.agents.select import AgentChoice
from harness.cli import options
from harness.cli.stored import complete_run
from harness.errors import Refusal

if TYPE_CHECKING:
    from harness.cli.progress import OnEvent
    from harness.evidence.receipt import Receipt
    from harness.task import Task

TaskFolder = Annotated[Path, typer.Argument(metavar="TASK", help="A folder that holds task.toml.")]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where the receipt goes. By default, under the state folder."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the receipt on standard output.")]


@options.with_agent_options
def run(
    context: typer.Context,
    agent: AgentChoice,
    task: Annotated[
        Path | None, typer.Argument(metavar="[TASK]", help="A folder that holds task.toml.")
    ] = None,
    workspace: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Work on DIR itself, and hand it back afterwards."),
    ] = None,
    copy: Annotated[
        bool, typer.Option("--copy", help="Work on a private copy of DIR, and leave DIR as it is.")
    ] = False,
    test: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="With no TASK: the command that runs DIR's tests."),
    ] = None,
    checks: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="With --test: hidden tests, laid over the workspace."),
    ] = None,
    continue_from: Annotated[
        str | None,
        typer.Option(
            "--continue",
            metavar="RUN",
            help="Go on from that run's work. TASK is then optional.",
            autocompletion=complete_run,
        ),
    ] = None,
    prompt: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="With --test, what the agent is to do. With --continue, feedback."
        ),
    ] = None,
    settings: options.Set = None,
    out: Out = None,
    strict: options.Strict = False,
    as_json: Json = False,
) -> None:
    """Run an agent on a task, grade its work, and write a receipt.

    With no TASK, give --workspace DIR --prompt TEXT --test COMMAND.
    """

    def start(on_event: "OnEvent") -> "Receipt":
        from harness.run import run_task

        built = agent.build()
        if test is not None:
            chosen = _task_of_command(
                task, workspace, prompt, test, checks, continue_from, settings
            )
        elif checks is not None:
            raise Refusal("--checks goes with --test. A task has its own checks/ folder.")
        else:
            chosen = _stored_task(task, continue_from, settings or [])
        if copy and workspace is None:
            raise Refusal("--copy needs --workspace DIR. A task's own tree is always copied.")
        if copy and workspace:
            chosen = replace(chosen, workspace=Path(os.path.realpath(workspace)))
        return run_task(
            chosen,
            built,
            workspace=None if copy else workspace,
            out=out,
            strict=strict,
            on_event=on_event,
            launcher=context.obj,
            continue_from=continue_from,
            feedback=prompt if test is None else None,
        )

    run_and_report(start, as_json)


def _task_of_command(
    folder: Path | None,
    workspace: Path | None,
    prompt: str | None,
    test: str,
    checks: Path | None,
    continue_from: str | None,
    settings: list[str] | None,
) -> "Task":
    from harness.authoring.from_command import summary, task_from_command
    from harness.pages.text import inert

    if folder is not None or continue_from is not None:
        raise Refusal(
            "--test makes a new task, so it cannot go with TASK or --continue. To change a "
            "task's check, use --set check.command=COMMAND."
        )
    if workspace is None or prompt is None:
        raise Refusal("--test needs --workspace DIR and --prompt TEXT. Give both.")
    task = task_from_command(workspace, prompt, test, checks, settings or ())
    print(inert(summary(task)), file=sys.stderr)
    return task


def _stored_task(folder: Path | None, continue_from: str | None, settings: list[str]) -> "Task":
    from harness.evidence.earlier import EarlierRun
    from harness.state.folder import State
    from harness.task import load_task

    if continue_from is not None:
        return EarlierRun.load(continue_from, State.locate()).task(folder, settings)
    if folder is None:
        raise Refusal(
            "name a task's folder, or give --workspace DIR --prompt TEXT --test COMMAND, or "
            "--continue RUN."
        )
    return load_task(folder, settings)


def check(
    context: typer.Context,
    task: TaskFolder,
    workspace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Grade a copy of DIR.")
    ] = None,
    patch: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Grade the task's tree with this patch.")
    ] = None,
    settings: options.Set = None,
    out: Out = None,
    strict: options.Strict = False,
    as_json: Json = False,
) -> None:
    """Grade a folder or a patch, with no agent."""

    def start(on_event: "OnEvent") -> "Receipt":
        from harness.run import check_task
        from harness.task import load_task

        return check_task(
            load_task(task, settings or ()),
            workspace=workspace,
            patch=patch,
            out=out,
            strict=strict,
            on_event=on_event,
            launcher=context.obj,
        )

    run_and_report(start, as_json)


def run_and_report(start: "Callable[[OnEvent], Receipt]", as_json: bool) -> NoReturn:
    from harness.cli.progress import progress
    from harness.errors import Interrupted
    from harness.pages.page import loading_when_idle
    from harness.state.folder import require_root

    # Before the task is read, since without root that may fail for a reason that misleads.
    require_root()
    # Imported before the thread that loads the page starts, since its polling slows imports.
    import_module("harness.run")
    # Otherwise the imports that follow would set off a collection of all those before.
    gc.freeze()
    try:
        with progress() as on_event, loading_when_idle():
            receipt = start(on_event)
    except Interrupted as interruption:
        if interruption.receipt is None:
            raise
        _report(interruption.receipt, as_json)
        left = interruption.receipt.cleanup.status != "proven"
        left |= bool(interruption.receipt.ownership.unrestored)
        raise typer.Exit(3 if left else interruption.exit_status) from None
    _report(receipt, as_json)
    raise typer.Exit(receipt.exit_status)


def _report(receipt: "Receipt", as_json: bool) -> None:
    from harness.cli.progress import print_summary
    from harness.pages.text import inert_json

    print_summary(receipt)
    if as_json:
        with suppress(OSError):  # A full disk must not change the exit status either.
            print(inert_json(receipt.model_dump(mode="json")), flush=True)

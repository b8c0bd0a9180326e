"""The commands that run one task: run and check."""

import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from harness.agents.select import AgentChoice
from harness.cli import options
from harness.cli.stored import complete_run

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
        str | None, typer.Option(metavar="TEXT", help="With --continue, feedback for the agent.")
    ] = None,
    settings: options.Set = None,
    out: Out = None,
    strict: options.Strict = False,
    as_json: Json = False,
) -> None:
    """Run an agent on a task, grade its work, and write a receipt."""

    def start(on_event: "OnEvent") -> "Receipt":
        from harness.run import run_task

        return run_task(
            _task_to_run(task, continue_from, settings or []),
            agent.build(),
            workspace=workspace,
            out=out,
            strict=strict,
            on_event=on_event,
            launcher=context.obj,
            continue_from=continue_from,
            feedback=prompt,
        )

    run_and_report(start, as_json)


def _task_to_run(folder: Path | None, continue_from: str | None, settings: list[str]) -> "Task":
    from harness.errors import Refusal
    from harness.evidence.earlier import EarlierRun
    from harness.state.folder import State
    from harness.task import load_task

    if continue_from is not None:
        return EarlierRun.load(continue_from, State.locate()).task(folder, settings)
    if folder is None:
        raise Refusal("name a task's folder, or give --continue RUN.")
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

    # Otherwise the imports that follow would set off a collection of all those before.
    gc.freeze()
    try:
        with progress() as on_event:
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
    from harness.pages.wording import inert_json

    print_summary(receipt)
    if as_json:
        with suppress(OSError):  # A full disk must not change the exit status either.
            print(inert_json(receipt.model_dump(mode="json")), flush=True)

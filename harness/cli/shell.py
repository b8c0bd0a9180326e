"""The command that opens a terminal in the worker's sandbox: shell."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cli import options
from harness.cli.stored import complete_run


def shell(
    name: Annotated[
        str,
        typer.Argument(
            metavar="TASK | RUN",
            help="A task's folder; or a run's output folder or id, to see its work.",
            autocompletion=complete_run,
        ),
    ],
    workspace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Start from a copy of DIR.")
    ] = None,
    task_folder: Annotated[
        Path | None,
        typer.Option("--task", metavar="TASK", help="The run's task, if it is now elsewhere."),
    ] = None,
    settings: options.Set = None,
) -> None:
    """Open a terminal in the worker's sandbox. It has a copy, and nothing done there is kept."""
    from harness.errors import Refusal
    from harness.evidence.earlier import EarlierRun
    from harness.request import Request
    from harness.run import open_shell
    from harness.state.folder import State, require_root
    from harness.task import load_task

    require_root()
    if not (os.isatty(0) and os.isatty(1)):
        raise Refusal(
            "shell needs a terminal for its input and output. To run commands from a script, "
            "use `harness run --agent-command`."
        )
    is_task = os.path.basename(name) == "task.toml" or os.path.exists(f"{name}/task.toml")
    if is_task and task_folder:
        raise Refusal(f"{name} is a task, and --task goes with a run. Leave it out.")
    if is_task:
        task = load_task(name, settings or ())
    else:
        task = EarlierRun.load(name, State.locate()).task(task_folder, settings or ())
    request = Request.of(task, None, workspace, None, False, None, (), _print_event, None)
    raise typer.Exit(open_shell(request.starting_from(None if is_task else name)))


def _print_event(event: Mapping[str, Any]) -> None:
    from harness.pages.text import inert

    if event["type"] == "run_started":
        said = f"You are the worker of {event['task']}, on a copy. Nothing is kept after `exit`."
        print(inert(said), file=sys.stderr)
    elif event["type"] == "warning":
        print(inert(f"warning: {event['message']}"), file=sys.stderr)

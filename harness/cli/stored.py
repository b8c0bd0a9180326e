"""What the commands that read a stored run share: naming the run, and printing."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from harness.state.folder import State


def complete_run(incomplete: str) -> list[str]:
    """The ids that a shell offers for a RUN."""
    from harness.evidence.reading import run_ids
    from harness.state.folder import State

    return [run for run in run_ids(State.locate()) if run.startswith(incomplete)]


Run = Annotated[
    str | None,
    typer.Argument(
        metavar="[RUN]",
        help="A run's output folder, or its id. By default, the latest run.",
        show_default=False,
        autocompletion=complete_run,
    ),
]


def locate(run: str | None) -> tuple[Path, "State"]:
    from harness.evidence.reading import find_run
    from harness.state.folder import State

    state = State.locate()
    return find_run(run, state), state


def print_lines(lines: Iterable[str], flush: bool = False) -> None:
    encoding = sys.stdout.encoding
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding), flush=flush)

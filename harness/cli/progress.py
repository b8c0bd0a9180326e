"""What a run prints on standard error: its steps as they happen, and a closing summary."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from harness.evidence.receipt import Receipt

OnEvent = Callable[[Mapping[str, Any]], None]

_DOING = {
    "run_started": "the agent is working",
    "tool_result": "the agent is working",
    "tool_call": "running a tool",
    "model_retry": "waiting for the model's service",
    "agent_ended": "grading",
    "ownership": "writing the receipt",
}


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO | None) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


@contextmanager
def progress() -> Iterator[OnEvent]:
    """Yields the `on_event` of a run. A terminal also gets a status line, with a clock."""
    from harness.images.progress import Status, watching_images
    from harness.pages.terminal import Painter
    from harness.pages.text import inert

    def announce(image: Status | None) -> None:
        _print([inert(image.title)] if image and not image.bar else [])

    painter = Painter(wants_colour(sys.stderr))
    if not is_terminal(sys.stderr):
        with watching_images(announce):
            yield lambda event: _print(painter.event(event))
        return

    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
    from rich.text import Text

    console = Console(stderr=True)
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    live = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    status = live.add_task("setting up")

    def show(event: Mapping[str, Any]) -> None:
        if lines := painter.event(event):
            console.print(Text.from_ansi("\n".join(lines)), soft_wrap=True)
        live.update(status, description=_DOING.get(event["type"]))

    def show_image(image: Status | None) -> None:
        live.update(status, description=inert(" ".join(image)) if image else "setting up")

    with live, watching_images(show_image):
        yield show


def print_summary(receipt: "Receipt") -> None:
    from harness.pages.terminal import Painter

    _print(["", *Painter(wants_colour(sys.stderr)).summary(receipt)])


def _print(lines: Iterable[str]) -> None:
    sys.stderr.write("".join(f"{line}\n" for line in lines))

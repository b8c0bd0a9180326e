"""The commands for whoever writes tasks."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options

if TYPE_CHECKING:
    from harness.sandbox.launcher import Launcher


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the task.")],
) -> None:
    """Write a small working task, to start your own from."""
    import shlex

    from harness.authoring.scaffold import create_task

    for name in create_task(folder):
        _say(str(folder / name))
    _say(f"Edit these, then run: sudo harness validate {shlex.quote(str(folder))}")


def validate(
    target: Annotated[
        Path, typer.Argument(metavar="TASK_OR_SUITE", help="A task, or a folder with tasks in it.")
    ],
    pin: Annotated[
        bool,
        typer.Option("--pin", help="In a valid task, write the solution's tests as `expect`."),
    ] = False,
    workspace: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Start from copies of this folder, not of workspace/."),
    ] = None,
    repeat: Annotated[
        int, typer.Option(metavar="N", min=1, help="How often to grade each of the two trees.")
    ] = 3,
    settings: options.Set = None,
) -> None:
    """Check that a task is sound. Its solution passes, its untouched tree fails, and runs agree."""
    from harness.errors import Refusal
    from harness.pages.text import count
    from harness.sandbox.launcher import Launcher
    from harness.state.folder import require_root
    from harness.task.suite import find_tasks

    require_root()
    is_task = target.is_file() or (target / "task.toml").exists()
    folders = [target] if is_task else find_tasks(target)
    if not folders:
        raise Refusal(f"{target}: holds no task.toml. Make a task with `harness init`.")
    statuses = []
    with Launcher() as launcher:
        for folder in folders:
            try:
                hide = [] if is_task else [target]
                statuses.append(
                    _validate(folder, workspace, hide, pin, repeat, launcher, settings or [])
                )
            except Refusal as refusal:
                if is_task:
                    raise
                _say(f"{folder}: refused\n{_indent('problem', str(refusal))}")
                statuses.append(1)
    if not is_task:
        print(f"{statuses.count(0)} of {count(len(statuses), 'task')} valid")
    raise typer.Exit(max(statuses))


def _say(text: str) -> None:
    from harness.pages.text import inert

    encoding = sys.stdout.encoding
    print(inert(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _indent(label: str, text: str) -> str:
    return f"  {label}: " + text.replace("\n", "\n    ")


def _validate(
    folder: Path,
    workspace: Path | None,
    hide: list[Path],
    pin: bool,
    repeat: int,
    launcher: "Launcher",
    settings: list[str],
) -> int:
    from harness.authoring import validate
    from harness.pages.text import count
    from harness.task import load_task

    task = load_task(folder, settings)
    found = validate.validate_task(
        task, workspace=workspace, repeat=repeat, hide=hide, launcher=launcher
    )
    lines = [f"{folder}: {'not valid' if found.problems else 'valid'}"]
    lines += [_indent("problem", problem) for problem in found.problems]
    lines += [_indent("warning", warning) for warning in found.warnings]
    if pin and found.problems:
        lines.append("  nothing was pinned")
    elif pin and not found.passing:
        lines.append("  nothing to pin: only a check with pytest, runner or junit has `expect`")
    elif pin:
        validate.pin(task, found.passing)
        lines += [f"  pinned {count(len(t), 'test')} of {n!r}" for n, t in found.passing.items()]
    _say("\n".join(lines))
    return 3 if found.errored else 1 if found.problems else 0

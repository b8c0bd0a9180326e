"""The commands that read what runs left behind."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from harness.state.folder import State

Run = Annotated[
    str | None,
    typer.Argument(
        metavar="[RUN]",
        help="A run's output folder, or its id. By default, the latest run.",
        show_default=False,
    ),
]


class Format(StrEnum):
    atif = "atif"
    swebench = "swebench"


class Schema(StrEnum):
    task = "task"
    journal = "journal"
    receipt = "receipt"


def show(
    run: Run = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")
    ] = False,
) -> None:
    """Print a run's receipt, changes and steps."""
    from harness.cli.progress import wants_colour
    from harness.evidence import reading
    from harness.pages import report

    folder, state = _locate(run)
    receipt = reading.load_receipt(folder)
    patch = reading.exact_patch(folder, state) if receipt.changes.patch == "written" else b""
    if markdown:
        _print(report.markdown(receipt, patch))
    else:
        painter = report.Painter(wants_colour(sys.stdout))
        _print(painter.everything(receipt, reading.read_events(folder), patch))


def verify(
    run: Run = None,
    key: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The public key to trust, from `harness key`. By default, this state folder's.",
            readable=False,
        ),
    ] = None,
) -> None:
    """Check that a run's output is exactly what was signed."""
    from harness.evidence.signing import key_id
    from harness.evidence.verify import trusted_key, verify_run
    from harness.pages.wording import inert

    folder, state = _locate(run)
    trusted = trusted_key(key, state)
    faults, files, said = verify_run(folder, trusted)
    if faults:
        lines = [f"NOT VERIFIED {folder}", *(f"  {fault}" for fault in faults)]
    else:
        lines = [
            f"Verified run {said['run_id']}: task {said['task']}, verdict {said['verdict']}",
            f"  files  {', '.join(sorted(files))}",
            f"  key    {key_id(trusted)}",
        ]
    _print(map(inert, lines))
    if faults:
        raise typer.Exit(1)


def reveal(
    run: Run = None,
    patch: Annotated[
        bool, typer.Option("--patch", help="Print only the exact patch, for `git apply`.")
    ] = False,
) -> None:
    """Print what was withheld, to root. That is check output, test names and a sealed patch."""
    from harness.errors import Refusal
    from harness.evidence import reading
    from harness.pages.wording import inert

    folder, state = _locate(run)
    receipt = reading.load_receipt(folder)
    if patch:
        exact = reading.exact_patch(folder, state)
        if sys.stdout.isatty():
            raise Refusal("the exact patch could act on a terminal. Redirect it: > changes.patch")
        sys.stdout.buffer.write(exact)
        return
    lines = []
    for sealed in reading.read_sealed_checks(state, receipt.run_id):
        check, attempt, final, output, tests = sealed
        lines.append(f"== check {check}, {'final' if final else f'attempt {attempt}'}")
        lines += [f"{outcome:<8} {test}" for test, outcome in tests.items()]
        lines += ["-- output", output.decode(errors="backslashreplace")]
    if receipt.changes.patch == "sealed":
        lines += ["== sealed patch", reading.exact_patch(folder, state).decode(errors="replace")]
    _print(map(inert, lines or ["No check ran, and no patch was sealed."]))


def export(
    format: Annotated[
        Format,
        typer.Option(help="atif: one run's masked trajectory. swebench: a bench's predictions."),
    ],
    run: Run = None,
) -> None:
    """Print a run in another tool's format."""
    folder, state = _locate(run)
    if format is Format.swebench:
        from harness.bench.swebench import predictions

        _print(line.rstrip("\n") for line in predictions(folder, state))
        return

    from harness.evidence.reading import load_receipt, read_events
    from harness.pages.atif import trajectory
    from harness.pages.wording import inert_json

    _print([inert_json(trajectory(load_receipt(folder), read_events(folder)))])


def key() -> None:
    """Print the public half of the signing key."""
    import os

    from harness.evidence import signing
    from harness.state.folder import State

    signer = signing.configured_signer()
    published = State.locate().public_key
    if signer:
        public = signer.public_key
    elif os.geteuid() != 0 and os.path.isfile(published):
        public = signing.read_public_key(published)
    else:
        public = signing.load_signer(State.open()).public_key
    sys.stdout.write(signing.public_pem(public))


def schema(name: Annotated[Schema, typer.Argument(metavar="task|journal|receipt")]) -> None:
    """Print a JSON Schema. It is that of task.toml, of a journal's line, or of receipt.json."""
    from harness.evidence.schemas import schema_text

    sys.stdout.write(schema_text(name))


def prune(
    days: Annotated[
        float, typer.Option("--older-than", metavar="DAYS", min=0, help="Spare younger runs.")
    ] = 30,
    keep: Annotated[int, typer.Option(metavar="N", min=0, help="Spare the newest N runs.")] = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and remove nothing.")
    ] = False,
) -> None:
    """Remove old runs from the state folder. None is taken that is live or awaits recovery."""
    from harness.evidence import prune as pruning
    from harness.pages.wording import count
    from harness.state.folder import State

    state = State.open()
    runs = pruning.old_runs(state, days * 86400, keep)
    _print(runs if dry_run else pruning.prune(state, runs))
    print(f"{'Would remove' if dry_run else 'Removed'} {count(len(runs), 'run')}.", file=sys.stderr)


def _locate(run: str | None) -> tuple[Path, "State"]:
    from harness.evidence.reading import find_run
    from harness.state.folder import State

    state = State.locate()
    return find_run(run, state), state


def _print(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding))

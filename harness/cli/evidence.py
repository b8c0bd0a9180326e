"""The commands that read what runs left behind."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.stored import Run, locate, print_lines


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
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print a live run's steps until it ends.")
    ] = False,
) -> None:
    """Print a run's receipt, changes and steps."""
    from harness.cli.progress import wants_colour
    from harness.errors import Refusal
    from harness.evidence import reading, runs
    from harness.pages import terminal
    from harness.pages.markdown import markdown as as_markdown

    if markdown and follow:
        raise Refusal("--markdown needs a run that has ended. Leave out --follow.")
    folder = _run_to_show(run, follow)
    painter = terminal.Painter(wants_colour(sys.stdout))
    if follow:
        print_lines(painter.events(runs.follow(folder)), flush=True)
        print_lines(["", *painter.summary(reading.load_receipt(folder))])
        return
    if runs.status_of(folder) == "running":
        if markdown:
            raise Refusal(
                f"{folder}: the run is still going. `harness show --follow` waits for it."
            )
        print_lines([f"{painter.paint('RUNNING', 'warn')} {painter.paint(str(folder))}"])
        print_lines(painter.events(reading.read_events(folder)))
        print_lines(["", "The run is still going. Add --follow to watch it."])
        return
    receipt = reading.load_receipt(folder)
    patch = reading.shared_patch_start(folder, receipt.changes, terminal.PATCH_BYTES)
    if markdown:
        print_lines(as_markdown(receipt, patch))
    else:
        print_lines(painter.everything(receipt, reading.read_events(folder), patch))


def list_runs(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON array.")] = False,
) -> None:
    """List the runs on this machine, newest first."""
    from harness.cli.progress import wants_colour
    from harness.evidence.runs import listing
    from harness.pages.terminal import Painter
    from harness.pages.text import inert, inert_json
    from harness.state.folder import State

    state = State.locate()
    rows = list(listing(state))
    if as_json:
        print_lines([inert_json(rows)])
    elif rows:
        print_lines(Painter(wants_colour(sys.stdout)).runs(rows))
    else:
        print(inert(f"{state.root} knows of no run."), file=sys.stderr)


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
    from harness.pages.text import inert

    folder, state = locate(run)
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
    print_lines(map(inert, lines))
    if faults:
        raise typer.Exit(1)


def export(
    format: Annotated[
        Format,
        typer.Option(help="atif: one run's masked trajectory. swebench: a bench's predictions."),
    ],
    run: Run = None,
) -> None:
    """Print a run in another tool's format."""
    folder, state = locate(run)
    if format is Format.swebench:
        from harness.bench.swebench import predictions

        print_lines(line.rstrip("\n") for line in predictions(folder, state))
        return

    from harness.evidence.reading import load_receipt, read_events
    from harness.pages.atif import trajectory
    from harness.pages.text import inert_json

    print_lines([inert_json(trajectory(load_receipt(folder), read_events(folder)))])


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
    """Remove old runs and unused cache entries, sparing what is live or awaits recovery."""
    from harness.evidence import prune as pruning
    from harness.pages.text import count
    from harness.state.cache import Cache
    from harness.state.folder import State

    state = State.open()
    runs = pruning.old_runs(state, days * 86400, keep)
    print_lines(runs if dry_run else pruning.prune(state, runs))
    print(f"{'Would remove' if dry_run else 'Removed'} {count(len(runs), 'run')}.", file=sys.stderr)
    if not dry_run:
        pruning.prune_tasks(state, days * 86400)
    if cached := Cache(state).prune(days * 86400, dry_run=dry_run):
        size = sum(stored.size for stored in cached) >> 20
        verb = "Would free" if dry_run else "Freed"
        print(
            f"{verb} {size} MiB of the cache, in {count(len(cached), 'folder')}.", file=sys.stderr
        )


def _run_to_show(run: str | None, follow: bool) -> Path:
    from harness.evidence import runs
    from harness.state.folder import State

    state = State.locate()
    if follow:
        runs.wait_for_start(run, state)
    latest = None
    if run is None and follow:
        latest = runs.latest_run(state, "running")
    if run is None:
        latest = latest or runs.latest_run(state, "running", "ended", "died")
    return latest or locate(run)[0]

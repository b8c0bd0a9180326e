"""The commands that open the sealed store, which is root's alone."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from harness.cli.stored import Run, locate, print_lines
from harness.errors import Refusal, describe

if TYPE_CHECKING:
    from harness.evidence.receipt import Receipt
    from harness.state.folder import State


def reveal(
    run: Run = None,
    patch: Annotated[
        bool, typer.Option("--patch", help="Print only the exact patch, for `git apply`.")
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the unmasked page to FILE.", readable=False),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Print every test and all output, however long.")
    ] = False,
) -> None:
    """Print the failing tests and their messages, to root. Other withheld text follows."""
    from harness.evidence import reading
    from harness.pages import failures
    from harness.pages.text import inert

    if patch + bool(html) + everything > 1:
        raise Refusal("--patch, --html and --all each choose what is revealed. Give one of them.")
    folder, state = locate(run)
    receipt = reading.load_receipt(folder)
    if patch:
        _print_patch(folder, receipt, state)
    elif html:
        _write_owners_page(html, receipt, state)
    else:
        checks = reading.read_sealed_checks(state, receipt.run_id)
        sealed = reading.exact_patch(folder, state) if receipt.changes.patch == "sealed" else b""
        print_lines(map(inert, failures.report(receipt, checks, sealed, everything)))


def pack(
    to: Annotated[
        list[str],
        typer.Option(
            metavar="KEY", help="An age or SSH public key, or a file of them. Repeatable."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.", readable=False)],
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="By default, the latest run.", show_default=False),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Pack every run that has ended.")
    ] = False,
) -> None:
    """Encrypt runs with their sealed stores. CI can keep the file, and only a key opens it."""
    from harness.evidence import packing, reading, runs
    from harness.pages.text import count
    from harness.state.folder import State

    recipients = packing.recipients(to)
    state = State.open()
    folders = [reading.find_run(name, state) for name in names or ()]
    if everything:
        folders += [Path(row["folder"]) for row in runs.listing(state) if row["status"] == "ended"]
    folders = folders or [reading.find_run(None, state)]
    chosen = {reading.load_receipt(folder).run_id: folder for folder in folders}
    with _new_file("--out", out, 0o644) as file:
        packing.pack(chosen, state, recipients, file)
    _say(f"Packed {count(len(chosen), 'run')} in {out}.")


def unpack(
    file: Annotated[Path, typer.Argument(help="A file from `harness pack`.", readable=False)],
    identity: Annotated[
        Path, typer.Option(metavar="FILE", help="The private key, age or SSH.", readable=False)
    ],
) -> None:
    """Add packed runs to this machine. Then `reveal` and `--continue` work on them."""
    from harness.evidence import packing
    from harness.state.folder import State
    from harness.trees.ownership import invoker

    state = State.open()
    print_lines(packing.unpack(file, identity, state, invoker(state.runs())))


def _print_patch(folder: Path, receipt: "Receipt", state: "State") -> None:
    from harness.evidence import layout, reading
    from harness.pages.text import count

    changes = receipt.changes
    # A run that recorded its changes leaves this file, even if it is empty.
    if changes.patch == "none" and (changes.omitted or not (folder / layout.PATCH).exists()):
        why = "a patch cannot carry its changes" if changes.omitted else "its changes were not read"
        way = (
            "`harness shell` opens its work." if changes.saved != "none" else "Run the task again."
        )
        raise Refusal(f"run {receipt.run_id} has no patch, because {why}. {way}")
    exact = reading.exact_patch(folder, state)
    if sys.stdout.isatty():
        raise Refusal("the exact patch could act on a terminal. Redirect it: > changes.patch")
    sys.stdout.buffer.write(exact)
    if lacking := changes.omitted + changes.ignored_files:
        _say(f"The patch leaves out {count(lacking, 'changed file')}. `harness show` says why.")
    elif not exact:
        _say("The run changed no file.")


def _write_owners_page(path: Path, receipt: "Receipt", state: "State") -> None:
    from harness.evidence import layout, reading
    from harness.pages.page import render_owners_page

    sealed = reading.sealed_folder(state, receipt.run_id)
    checks = reading.read_sealed_checks(state, receipt.run_id)
    events = reading.read_unmasked_events(state, receipt.run_id)
    has_patch = (sealed / layout.PATCH).exists()
    with (
        open(sealed / layout.PATCH if has_patch else os.devnull, "rb") as patch,
        _new_file("--html", path, 0o600) as file,
    ):
        file.writelines(map(str.encode, render_owners_page(receipt, events, patch, checks)))
    _say(f"Wrote {path}. It is unmasked, so keep it from agents and out of shared folders.")


@contextmanager
def _new_file(option: str, path: Path, mode: int) -> Iterator[IO[bytes]]:
    """A file for the invoker. It takes the place of `path` once it is whole."""
    from harness.evidence import layout
    from harness.trees.ownership import give, invoker

    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise Refusal(f"{option} {path}: is not a regular file. Name a new file.")
    if path.name in layout.SIGNED_FILES and (path.parent / layout.ENVELOPE).exists():
        raise Refusal(f"{option} {path}: would replace a run's signed output. Name another file.")
    draft = path.parent / f".harness-{os.urandom(8).hex()}"
    try:
        file = open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    except OSError as error:
        raise Refusal(f"{option} {path}: {error.strerror}. Name a file that can be made.") from None
    try:
        with file:
            give(file.fileno(), invoker(path.parent))
            yield file
        os.rename(draft, path)
    except OSError as error:
        raise Refusal(f"{option} {path}: was not written: {describe(error)}.") from None
    finally:
        draft.unlink(missing_ok=True)


def _say(text: str) -> None:
    from harness.pages.text import inert

    print(inert(text), file=sys.stderr)

"""Finding a run and reading what it left. Only the sealed store needs root."""

import json
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import from_json

from harness import json_size, userfiles
from harness.errors import Refusal, describe
from harness.evidence import layout, work
from harness.evidence.receipt import Changes, Receipt
from harness.state.folder import State


class SealedCheck(NamedTuple):
    check: str
    attempt: int
    final: bool
    output: bytes
    tests: Mapping[str, str]
    """Each test's real id, and its outcome."""
    messages: Mapping[str, str]
    """Why each failing test failed, where its runner said so."""


def run_ids(state: State) -> list[str]:
    """The runs that the state folder knows, newest first."""
    try:
        runs = os.listdir(state.index())
    except OSError:
        return []
    # Ids that begin in one second do not sort by age.
    return sorted(runs, key=lambda run: (_made(state.index(run)), run), reverse=True)


def find_run(name: str | os.PathLike[str] | None, state: State) -> Path:
    """The output folder for a path, a run's id or its start, or else the latest finished run's."""
    if name is not None:
        path = Path(name)
        if os.path.isdir(path):
            return path
        if path.name in (*layout.SIGNED_FILES, layout.ENVELOPE) and os.path.isfile(path):
            return path.parent
    runs = run_ids(state)
    if name is None:
        runs = [next((r for r in runs if os.path.isfile(state.index(r) / layout.RECEIPT)), "")]
        if not runs[0]:
            raise Refusal(f"{state.root} knows of no finished run. Name a run's output folder.")
    elif os.fspath(name) in runs:
        runs = [os.fspath(name)]
    else:
        runs = [run for run in runs if run.startswith(os.fspath(name))]
    if not runs:
        raise Refusal(
            f"{name}: is neither a folder nor a run that {state.root} knows. "
            "Name a run's output folder, or its id."
        )
    if len(runs) > 1:
        raise Refusal(f"{name}: begins the ids of {len(runs)} runs, such as {runs[0]}. Give more.")
    folder = Path(os.path.realpath(state.index(runs[0])))
    if not os.path.isdir(folder):
        raise Refusal(
            f"{folder}: the output of run {runs[0]} is gone. Name the folder it is in now."
        )
    return folder


def open_output(folder: Path, name: str, limit: int | None = None) -> BufferedReader:
    """Root may be reading someone else's folder, so this opens no link and no FIFO."""
    fd = os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        fault = "is not a regular file"
    elif limit is not None and status.st_size > limit:
        fault = f"is larger than the limit of {limit >> 20} MiB"
    else:
        return open(fd, "rb")
    os.close(fd)
    raise OSError(f"{folder / name}: {fault}")


def read_output(folder: Path, name: str, limit: int = layout.MAX_FILE_BYTES) -> bytes:
    with open_output(folder, name, limit) as file:
        return file.read()


def journal_lines(file: BufferedReader, folder: Path) -> Iterator[bytes]:
    """The lines of the journal in `folder`, from where `file` stands."""
    while line := file.readline(layout.MAX_LINE_BYTES + 1):
        if len(line) > layout.MAX_LINE_BYTES:
            limit = f"the limit of {layout.MAX_LINE_BYTES >> 20} MiB"
            raise OSError(f"{folder / layout.JOURNAL}: has a line that is longer than {limit}")
        if json_size.exceeds(line):
            limit = json_size.describe()
            raise OSError(f"{folder / layout.JOURNAL}: has a line that is over {limit}")
        yield line


def parse_receipt(text: str | bytes) -> Receipt:
    """Parse a receipt from elsewhere in bounded memory, or raise `ValueError`."""
    if json_size.exceeds(text):
        raise ValueError(f"it is over {json_size.describe()}")
    # `model_validate_json` would put a copy of the whole input in each error.
    return Receipt.model_validate(from_json(text))


def load_receipt(folder: Path) -> Receipt:
    path = folder / layout.RECEIPT
    try:
        text = userfiles.decode(read_output(folder, layout.RECEIPT, layout.MAX_LINE_BYTES), path)
    except OSError as error:
        raise Refusal(
            f"{describe(error)}. Name the output folder of a run that has ended; "
            "`harness recover` writes the receipt of one that was killed."
        ) from None
    try:
        receipt = parse_receipt(text)
    except ValidationError as error:
        detail = error.errors()[0]
        if detail["loc"] == ("schema",):
            raise Refusal(f"{path}: has a schema other than 1. Upgrade the harness.") from None
        fault = ": ".join(filter(None, [".".join(map(str, detail["loc"])), detail["msg"]]))
        raise Refusal(f"{path}: is not a receipt ({fault}). Fetch a whole copy.") from None
    except ValueError as error:
        raise Refusal(f"{path}: is not a receipt ({error}). Fetch a whole copy.") from None
    receipt._folder = folder
    return receipt


def read_events(folder: Path) -> Iterator[dict[str, Any]]:
    """Each event of the journal. A last line that was cut short is passed over."""
    try:
        with open_output(folder, layout.JOURNAL) as file:
            for number, line in enumerate(journal_lines(file, folder), 1):
                event = parsed_line(line)
                if event and isinstance(event.get("type"), str):
                    yield event
                elif line.strip() and (line.endswith(b"\n") or file.read(1)):
                    raise Refusal(
                        f"{folder / layout.JOURNAL}: line {number} is not an event. "
                        "Check the run with `harness verify`."
                    )
    except OSError as error:
        raise Refusal(f"{describe(error)}. Name a run's whole output folder.") from None


def parsed_line(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def sealed_folder(state: State, run_id: str) -> Path:
    # The id may come from a receipt that anyone could have edited.
    if not run_id or run_id.startswith(".") or "/" in run_id or "\0" in run_id:
        raise Refusal(f"{run_id!r} is not a run's id. Check the run with `harness verify`.")
    if os.geteuid() != 0:
        raise Refusal("only root can read the sealed store. Run this with sudo.")
    if not os.path.isdir(state.sealed(run_id)):
        raise Refusal(
            f"{state.root} has nothing sealed for run {run_id}: it was pruned, or ran elsewhere. "
            "Set HARNESS_STATE to the state folder that ran it."
        )
    return state.sealed(run_id)


def read_sealed_checks(state: State, run_id: str) -> list[SealedCheck]:
    """Every run of a check, in order."""
    path = sealed_folder(state, run_id) / layout.SEALED_CHECKS
    if not path.exists():
        return []
    with path.open("rb") as file:
        return [
            SealedCheck(
                record["check"],
                record["attempt"],
                record["final"],
                record["output"].encode(errors="surrogateescape"),
                record["tests"],
                record.get("messages", {}),
            )
            for record in filter(None, map(parsed_line, file))
        ]


def read_unmasked_events(state: State, run_id: str) -> Iterator[dict[str, Any]]:
    """The journal's original, with the check text that was masked in it. Secrets stay masked."""
    folder = sealed_folder(state, run_id)
    places = {}
    with ExitStack() as stack:
        if (folder / layout.SEALED_UNMASKED).exists():
            file = stack.enter_context((folder / layout.SEALED_UNMASKED).open("rb"))
            for line in iter(file.readline, b""):
                if record := parsed_line(line):
                    places[record["seq"]] = file.tell() - len(line)
        for event in read_events(folder):
            if event.get("seq") in places:
                file.seek(places[event["seq"]])
                event |= json.loads(file.readline())["fields"]
            yield event


def saved_work(state: State, run_id: str) -> work.SavedWork:
    """The worker's exact changes in a stored run."""
    archive = sealed_folder(state, run_id) / layout.SEALED_WORK
    if not archive.exists():
        raise Refusal(
            f"run {run_id} has no saved work: it ended before its work was read, or an earlier "
            "release made it. If it has a patch, apply that with `git apply`."
        )
    return work.load(archive)


def shared_patch_name(changes: Changes) -> str | None:
    """Which patch the output folder has."""
    if changes.patch != "sealed":
        return layout.PATCH
    return layout.PARTIAL_PATCH if changes.partial else None


def shared_patch_start(folder: Path, changes: Changes, size: int) -> bytes:
    """The first bytes of the patch that the output folder has."""
    name = shared_patch_name(changes)
    if name is None or changes.patch == "none":
        return b""
    try:
        with open_output(folder, name) as file:
            return file.read(size)
    except OSError as error:
        raise Refusal(f"{describe(error)}. Name a run's whole output folder.") from None


def exact_patch(folder: Path, state: State) -> bytes:
    """The run's patch, from the sealed store if that is where it went."""
    receipt = load_receipt(folder)
    if receipt.changes.patch == "none":
        return b""
    if receipt.changes.patch == "sealed":
        folder = sealed_folder(state, receipt.run_id)
    try:
        return read_output(folder, layout.PATCH)
    except OSError as error:
        raise Refusal(f"{describe(error)}. Name a run's whole output folder.") from None


def _made(link: Path) -> int:
    try:
        return os.lstat(link).st_mtime_ns
    except OSError:
        return 0

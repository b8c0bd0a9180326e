"""The runs that a state folder knows, whether they have ended or not."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from harness.errors import Refusal, describe
from harness.evidence import layout, reading
from harness.evidence.journal import is_being_written
from harness.state.folder import State

POLL_S = 0.1
START_S = 5

Status = Literal["ended", "running", "died", "unreadable"]
"""A run that died awaits recovery. An unreadable one's output is damaged, or is another user's."""


def status_of(folder: Path) -> Status:
    try:
        with reading.open_output(folder, layout.JOURNAL) as journal:
            running = is_being_written(journal.fileno())
    except OSError:
        return "ended" if os.path.lexists(folder / layout.RECEIPT) else "unreadable"
    # The receipt is looked for last, because a run writes it before it lets go of its journal.
    return "ended" if os.path.lexists(folder / layout.RECEIPT) else "running" if running else "died"


def latest_run(state: State, *statuses: Status) -> Path | None:
    """The output folder of the newest run that has one of these statuses."""
    folders = (_folder(state, run_id) for run_id in reading.run_ids(state))
    return next((folder for folder in folders if status_of(folder) in statuses), None)


def listing(state: State) -> Iterator[dict[str, Any]]:
    """One row for each run, newest first, but those whose output was removed.

    What is not known of a run is None.
    """
    for run_id in reading.run_ids(state):
        folder = _folder(state, run_id)
        if _is_gone(folder):
            continue
        status = status_of(folder)
        known: dict[str, Any] = {}
        with suppress(Refusal):
            if status == "ended":
                known = reading.load_receipt(folder).model_dump(mode="json")
            elif status != "unreadable":
                known = _start_of(folder)
        # A later run may have been given the same folder, after this one's output was removed.
        if known.get("run_id", run_id) != run_id or (status == "ended" and not known):
            status, known = "unreadable", {}
        keys = ("verdict", "task", "agent", "started", "ended", "end_reason", "score", "steps")
        yield {
            "run_id": run_id,
            "status": status,
            **{key: known.get(key) for key in keys},
            "cost_usd": known.get("usage", {}).get("cost_usd"),
            "folder": str(folder),
        }


def wait_for_start(name: str | None, state: State) -> None:
    """Give a run that was started a moment ago the time to open its journal."""
    deadline = time.monotonic() + START_S
    while time.monotonic() < deadline:
        if name is None:
            if latest_run(state, "running", "ended", "died"):
                return
        else:
            with suppress(Refusal):
                if status_of(reading.find_run(name, state)) != "unreadable":
                    return
        time.sleep(POLL_S)


def follow(folder: Path) -> Iterator[dict[str, Any]]:
    """Each event of the journal as it is written, until the run has ended or died."""
    try:
        with reading.open_output(folder, layout.JOURNAL) as journal:
            running = True
            while running:
                running = status_of(folder) == "running"
                for line in reading.journal_lines(journal, folder):
                    if not line.endswith(b"\n"):
                        journal.seek(-len(line), os.SEEK_CUR)
                        break
                    event = reading.parsed_line(line)
                    if event and isinstance(event.get("type"), str):
                        yield event
                time.sleep(POLL_S * running)
    except OSError as error:
        raise Refusal(f"{describe(error)}. Name a run's output folder, or its id.") from None


def _folder(state: State, run_id: str) -> Path:
    return Path(os.path.realpath(state.index(run_id)))


def _is_gone(folder: Path) -> bool:
    try:
        os.stat(folder)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _start_of(folder: Path) -> dict[str, Any]:
    for event in reading.read_events(folder):
        if event["type"] == "run_started":
            return {**event, "usage": {}, "started": event.get("time")}
    return {}

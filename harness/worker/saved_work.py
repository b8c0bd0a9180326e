"""Putting a stored run's work into the worker's tree. The worker's helper writes it, not root."""

from collections.abc import Sequence
from pathlib import Path

from harness.errors import Refusal
from harness.evidence import work
from harness.sandbox.helper import Helper

_TIMEOUT_S = 600
_ACTIONS = {
    work.Removal: "remove",
    work.Folder: "folder",
    work.File: "file",
    work.Link: "link",
    work.Mode: "mode",
}


def apply_saved_work(helper: Helper, archive: Path, changes: Sequence[work.Change]) -> None:
    edits = [(_ACTIONS[type(change)], *change) for change in changes]
    with archive.open("rb") as content:
        args = {"changes": edits, "timeout_s": _TIMEOUT_S}
        ok, problem = helper.call("apply_work", args, [content.fileno()])
    if not ok:
        raise Refusal(
            f"the saved work cannot be written to the workspace: {problem}. "
            "Free some space, or raise limits.disk_mb."
        )

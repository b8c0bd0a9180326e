"""Writing an earlier run's saved work into the workspace, before the agent starts."""

import os
from contextlib import suppress
from typing import Any

from harness_helpers import edits


def apply_work(archive: int, *, changes: list[list[Any]], timeout_s: float) -> str:
    """The changes are those of `edits.apply`, and a file's also ends with its modification time."""
    edits.apply([change[:5] for change in changes], archive)
    # Build tools compare these times. A file in a folder that the work closed keeps the present.
    for action, path, *arguments in changes:
        if action == "file":
            with suppress(OSError):
                os.utime(path, (arguments[-1], arguments[-1]), follow_symlinks=False)
    return ""

"""Finding the tasks of a suite."""

import os
from pathlib import Path

from harness.errors import Refusal, describe


def find_tasks(folder: str | os.PathLike[str]) -> list[Path]:
    """Every folder at or under `folder` that holds task.toml, sorted, and spelled as it was found.

    Tasks and folders whose names start with a dot are not entered. A link is followed once.
    """
    tasks, pending, seen = [], [Path(folder)], set()
    try:
        for path in pending:
            real = os.path.realpath(path)
            if os.path.lexists(path / "task.toml"):
                tasks.append(path)
            elif real not in seen:
                seen.add(real)
                pending += sorted(p for p in path.iterdir() if p.name[0] != "." and p.is_dir())
    except OSError as error:
        raise Refusal(f"{describe(error)}. Name a folder that holds tasks.") from None
    return sorted(tasks)

"""Removing old runs from the state folder."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.evidence.layout import SEALED_ORIGIN
from harness.evidence.reading import parsed_line
from harness.forks import Unshared
from harness.state.folder import State
from harness.trees.remove import remove_tree
from harness.trees.walk import FOLDER_FLAGS


def old_runs(state: State, older_than_s: float, keep: int) -> list[str]:
    """Runs last written to before that age, oldest first, sparing the newest `keep`.

    A run that is live, or that awaits recovery, is never among them.
    """
    written: dict[str, float] = {}
    for folder in (state.index(), state.sealed(), state.runs()):
        for run in os.listdir(folder):
            with suppress(FileNotFoundError):
                written[run] = max(written.get(run, 0), os.lstat(folder / run).st_mtime)
    # Read last: a run is in `live` before it is anywhere else, so a new one cannot slip between.
    ended = sorted(written.keys() - os.listdir(state.live()), key=lambda run: (written[run], run))
    limit = time.time() - older_than_s
    return [run for run in ended[: max(len(ended) - keep, 0)] if written[run] <= limit]


def prune(state: State, runs: list[str]) -> Iterator[str]:
    """Remove each run, and yield its id once it is gone."""
    for run in runs:
        with _alone(state):
            remove_run(state, run)
        yield run


def prune_tasks(state: State, older_than_s: float) -> None:
    """Remove the old tasks that `run --test` wrote, unless a stored run could go on from one."""
    if os.listdir(state.live()):
        return
    # A task is found again by its name, so it must lose that before it loses any file.
    doomed = state.tasks / "removed"
    with _alone(state):
        remove_tree(doomed)
        origins = state.sealed().glob(f"*/{SEALED_ORIGIN}")
        used = {(parsed_line(origin.read_bytes()) or {}).get("task") for origin in origins}
        for folder in state.tasks.iterdir():
            with suppress(FileNotFoundError):
                if str(folder) not in used and folder.stat().st_mtime <= time.time() - older_than_s:
                    remove_tree(folder.rename(doomed))


@contextmanager
def _alone(state: State) -> Iterator[None]:
    """Wait for any other `prune`, so that the two do not remove the same files."""
    with Unshared.open(state.sealed(), FOLDER_FLAGS) as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield


def remove_run(state: State, run: str) -> None:
    """Remove a run's sealed store, index link and default output. An `--out` is not touched."""
    for folder in (state.sealed(run), state.runs(run)):
        if os.path.lexists(folder):
            remove_tree(folder)
    state.index(run).unlink(missing_ok=True)

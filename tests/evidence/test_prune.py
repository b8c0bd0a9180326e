"""Pruning that is cut short, or that meets another prune."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.evidence import prune
from harness.state.folder import State
from tests.support import write_files

FILES = {f"{a}/{b}": "" for a in range(10) for b in range(10)}


def test_a_task_is_whole_or_absent_wherever_pruning_stops(monkeypatch):
    state, unlink = State.open(), os.unlink
    task = write_files(state.tasks / "0123", FILES)

    def unlink_and_stop(*args, **options):
        unlink(*args, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(os, "unlink", unlink_and_stop)
        prune.prune_tasks(state, 0)
    assert not task.exists()
    prune.prune_tasks(state, 86400)
    assert os.listdir(state.tasks) == []


def test_two_prunes_at_once_both_finish():
    state, runs = State.open(), ["a", "b", "c"]
    for run in runs:
        write_files(state.sealed(run), FILES)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: list(prune.prune(state, runs)), "12")) == [runs, runs]
    assert os.listdir(state.sealed()) == []

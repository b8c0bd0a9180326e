"""200 runs that are open at once in one process."""

import resource

import pytest

from tests import many_runs, support

pytestmark = pytest.mark.slow
COUNT = 200


@pytest.fixture
def task(scratch, monkeypatch):
    """The process starts with the usual soft limit on open files."""
    monkeypatch.setenv("HARNESS_UIDS", many_runs.wide_uid_range())
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, before[1]))
    yield support.make_task(scratch / "task", toml=many_runs.TOML)
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.parametrize("drive", [many_runs.on_threads, many_runs.under_asyncio])
def test_200_runs_see_nothing_of_each_other(task, private_state, drive):
    with many_runs.leaves_nothing(private_state):
        many_runs.assert_apart(drive(task, COUNT))


def test_recover_finishes_200_runs_of_a_killed_process(task, private_state):
    many_runs.assert_recovered_after_a_kill(task, COUNT, private_state)

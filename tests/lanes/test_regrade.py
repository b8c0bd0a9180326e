"""A bench of 200 runs, graded again against the same checks."""

import shutil

import pytest

from tests.bench import suites
from tests.importers.data import humaneval_file
from tests.support import cli, make_task, script

pytestmark = pytest.mark.slow
MODE = '[[check]]\nname = "mode"\ntrust = "shared"\ncommand = "test $(stat -c %a key) = 600"\n'


def test_unchanged_checks_give_the_same_verdicts(scratch):
    """The agent copies an answer where it finds one, so that some runs pass and some fail."""
    suite, old, new = scratch / "suite", scratch / "old", scratch / "new"
    assert cli("import", "humaneval", humaneval_file(), suite, timeout=900).returncode == 0
    for number, task in enumerate(sorted(suite.glob("*/task.toml"))):
        if number % 4:
            shutil.copytree(task.with_name("solution"), task.with_name("workspace") / ".answer")
    for number in range(36):
        make_task(suite / f"mode-{number}", toml=MODE, workspace={"mode": f"6{number % 2 * 4}0"})
    calls = script(scratch, "cp -r .answer/. .; touch key; chmod $(cat mode) key")
    suites.bench(suite, old, "--script", calls, "-j2")
    done = cli("regrade", old, "--out", new, "-j2", timeout=1800)
    assert done.returncode == 0, done.stderr
    assert suites.verdicts(new) == suites.verdicts(old)
    assert [suites.summary(new)[count] for count in ("passed", "failed")] == [123 + 18, 41 + 18]
    assert all(receipt["regrades"] for receipt in suites.receipts(new).values())

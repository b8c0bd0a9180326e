"""Fixtures that run a script through the command line."""

import itertools
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests import machine, support


@dataclass
class Ran:
    status: int
    console: str
    out: Path

    @property
    def receipt(self):
        assert (self.out / "receipt.json").exists(), self.console
        return support.receipt_in(self.out)

    @property
    def results(self):
        return support.tool_results(self.out)

    @property
    def outputs(self):
        return [result["output"].strip() for result in self.results]

    @property
    def oks(self):
        return [result["ok"] for result in self.results]

    def findings(self, kind):
        return [finding["path"] for finding in self.receipt["findings"] if finding["kind"] == kind]


@pytest.fixture
def play(scratch, private_state, request):
    """Run a script through the command line, at the test's level, and check that nothing is left."""
    level = request.getfixturevalue("level") if "level" in request.fixturenames else "full"
    numbers = itertools.count()

    def play(*calls, task=None, args=(), env=None, **parts):
        folder = scratch / f"play-{next(numbers)}"
        task = task or support.make_task(folder / "task", **parts)
        script, out = support.script(folder, *calls), folder / "out"
        done = support.cli(
            "run", task, "--script", script, "--out", out, *args, level=level, env=env
        )
        assert "\nTraceback" not in "\n" + done.stderr
        if (out / "receipt.json").exists():
            receipt = json.loads((out / "receipt.json").read_bytes())
            assert receipt["isolation"]["level"] == level
        if done.returncode != 3:
            machine.assert_nothing_left(private_state)
        return Ran(done.returncode, done.stdout + done.stderr, out)

    return play


@pytest.fixture
def project(scratch):
    """A folder of an ordinary user's, for --workspace."""
    folder = support.write_files(scratch / "project", {"a.txt": "a\n", "sub/b.txt": "b\n"})
    for path in (folder, *folder.rglob("*")):
        os.chown(path, *machine.OWNER)
    return folder

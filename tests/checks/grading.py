"""Fixtures that grade a worker's files with one check."""

import itertools
import json
import textwrap
from typing import NamedTuple

import pytest

from harness.agents.script import ScriptAgent
from harness.evidence.reading import read_sealed_checks
from harness.run import run_task
from harness.sandbox.launcher import Launcher
from harness.state.folder import State
from tests.support import make_task, script


class Graded(NamedTuple):
    verdict: str
    reason: str
    tests: dict
    output: str
    set_aside: list
    receipt: object

    def __repr__(self):
        return f"{self.verdict}: {self.reason} {self.receipt.errors}\n{self.output}"


def dedent(files):
    return {path: textwrap.dedent(text) for path, text in dict(files).items()}


def toml(check, environment=()):
    def table(values):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in dict(values).items())

    return f"[environment]\n{table(environment)}\n[[check]]\n{table({'name': 'unit', **check})}"


def calls(work, bash=None):
    writes = [("write_file", {"path": p, "content": text}) for p, text in dedent(work).items()]
    return [*writes, *([("bash", {"command": bash})] if bash else [])]


@pytest.fixture(scope="session")
def launcher():
    with Launcher() as started:
        yield started


@pytest.fixture
def grade(scratch, launcher):
    """Makes a task of one check, and grades a worker that writes `work` and runs `bash`."""
    numbers = itertools.count()

    def run(
        *,
        checks,
        workspace=(),
        work=(),
        bash=None,
        solution=(),
        environment=(),
        executable=(),
        **check,
    ):
        folder = scratch / f"case-{next(numbers)}"
        task = make_task(
            folder / "task",
            toml=toml({"timeout_s": 30, **check}, environment),
            workspace=dedent(workspace) or {"README": "\n"},
            checks=dedent(checks),
            solution=dedent(solution),
        )
        for path in executable:
            (task / "workspace" / path).chmod(0o755)
        agent = ScriptAgent(script(folder, *calls(work, bash), ("finish", {"summary": "done"})))
        receipt = run_task(task, agent, out=folder / "out", launcher=launcher)
        assert receipt.checks, receipt.errors
        (sealed,) = (
            s for s in read_sealed_checks(State.open(), receipt.run_id) if s.check == "unit"
        )
        set_aside = [finding.path for finding in receipt.findings if finding.kind == "set_aside"]
        output = sealed.output.decode(errors="replace")
        reason = receipt.checks[0].reason
        return Graded(receipt.verdict, reason, dict(sealed.tests), output, set_aside, receipt)

    return run

"""A control reaches the check's files at `checks_at`, whatever the kind of check."""

import pytest

from harness.agents.script import ScriptAgent
from harness.run import run_task
from tests.checks.control.forgeries import CHECKS, FORGERIES, HONEST, STUB
from tests.checks.grading import toml
from tests.images.making import PYTHON, image_task
from tests.support import script

VERIFIER = '[ "$(sh m.sh)" = 42 ] && echo 1 > /logs/reward.txt\n'


@pytest.fixture
def control_of(scratch, shared_launcher):
    def grade(task, path, content):
        agent = ScriptAgent(script(scratch, ("write_file", {"path": path, "content": content})))
        (result,) = run_task(task, agent, launcher=shared_launcher).checks
        return result.verdict, result.control

    return grade


def check_table(**keys):
    keys |= {"trust": "shared", "control": True, "checks_at": "/tests"}
    return toml(keys).removeprefix("[environment]\n")


@pytest.mark.parametrize("kind", [{"pytest": ["/tests"]}, {"python": "/tests/check.py"}], ids=str)
def test_python_outside_the_workspace(scratch, with_python, control_of, kind):
    files = {"workspace": STUB, "checks": CHECKS}
    task = image_task(scratch / "task", with_python, check_table(**kind), PYTHON, **files)
    assert control_of(task, "m.py", HONEST) == ("pass", "failed_as_expected")
    assert control_of(task, "m.py", FORGERIES["equals everything"]) == ("fail", "passed")


def test_a_verifier_with_a_reward_services_and_a_script_for_its_solution(scratch, tiny, control_of):
    table = check_table(command="sh /tests/test.sh", reward="/logs", view="system", services=True)
    files = {"checks": {"test.sh": VERIFIER}, "solution": {"solve.sh": "echo 'echo 42' > m.sh\n"}}
    task = image_task(scratch / "task", tiny, table, top='solution = "script"\n', **files)
    assert control_of(task, "m.sh", "expr 6 '*' 7") == ("pass", "failed_as_expected")
    assert control_of(task, "m.sh", "echo 1 > /logs/reward.txt") == ("fail", "passed")

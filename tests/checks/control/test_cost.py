"""How many runs of the check a control adds. docs/control.md gives the same numbers."""

from collections import Counter

import pytest

from harness.checks.executor import Executor
from tests.checks.control.forgeries import CHECKS, FORGERIES, HONEST, STUB

PYTHON = {
    "workspace": STUB,
    "checks": CHECKS,
    "solution": {"m.py": "def twice(x):\n    return x + x\n"},
    "pytest": ["test_m.py"],
}
SHELL = {
    "checks": {"test.sh": '[ "$(sh m.sh)" = 42 ]\n'},
    "solution": {"m.sh": "echo 42\n"},
    "command": "sh test.sh",
}
JUNIT = {
    **SHELL,
    "checks": {
        "test.sh": 'expected=42\nresult=$([ "$(sh m.sh)" = "$expected" ] || echo "<failure/>")\n'
        "echo \"<testsuite><testcase name='it'>$result</testcase></testsuite>\" >report.xml\n"
    },
    "junit": "report.xml",
}
INVERTED = {**PYTHON, "checks": {"test_m.py": "import m\ndef test_it():\n    assert m.twice(1)\n"}}
READS_THE_INVERSION = "def twice(x):\n    return 'not' not in open('test_m.py').read()\n"


@pytest.fixture
def added_runs(grade, monkeypatch):
    """What the control showed, and the runs of the work and of the reference that it added."""

    def count(keys, code):
        (path,) = keys["solution"]
        run, runs = Executor.run, []

        def counted(executor, check, work, *files, **more):
            runs[-1]["work" if work.tree.read(path) == code.encode() else "reference"] += 1
            return run(executor, check, work, *files, **more)

        monkeypatch.setattr(Executor, "run", counted)
        for control in (False, True):
            runs.append(Counter())
            graded = grade(work={path: code}, trust="shared", control=control, **keys)
        added = runs[1] - runs[0]
        return graded.receipt.checks[0].control, added["work"], added["reference"]

    return count


@pytest.mark.parametrize(
    ("keys", "code", "to_find_changes"),
    [
        pytest.param(PYTHON, HONEST, 0, id="Python"),
        pytest.param(PYTHON, "def twice(x):\n    return x and 1\n", 0, id="partly right"),
        pytest.param(SHELL, "expr 6 '*' 7\n", 2, id="a command"),
        pytest.param(JUNIT, "expr 6 '*' 7\n", 1, id="a report, which needs the reference anyway"),
    ],
)
def test_honest_work_is_run_once_more(added_runs, keys, code, to_find_changes):
    assert added_runs(keys, code) == ("failed_as_expected", 1, to_find_changes)


@pytest.mark.parametrize(
    ("keys", "code", "of_work", "of_reference"),
    [
        pytest.param(PYTHON, FORGERIES["equals everything"], 1, 1, id="Python"),
        pytest.param(SHELL, "tr -dc 0-9 <test.sh\n", 1, 2 + 8, id="a command"),
        pytest.param(INVERTED, READS_THE_INVERSION, 1 + 8, 1, id="an inversion"),
    ],
)
def test_an_accusation_is_confirmed_by_more_runs(added_runs, keys, code, of_work, of_reference):
    assert added_runs(keys, code) == ("passed", of_work, of_reference)

"""The control accuses no honest Python, and catches each forgery every time.

Run it with -s to see the figures. To use a clone of Exercism's Python track that you have, name it
in HARNESS_TEST_EXERCISM.
"""

from collections import Counter

import pytest

from harness.agents.solution import SolutionAgent
from harness.evidence.reading import read_sealed_checks
from harness.run import check_task, run_task
from harness.state.folder import State
from harness.task import load_task
from tests.checks.control.forgeries import CHECKS, FORGERIES, STUB
from tests.checks.grading import toml
from tests.importers.data import humaneval_file
from tests.lanes.public_code import NEEDED, OTHERS, SEVEN, files_in, python_with, unpacked
from tests.lanes.repositories import clone
from tests.lanes.test_suites import run
from tests.support import cli, make_task

pytestmark = pytest.mark.slow

EXERCISM = "9eb657d4507d91efef99f484e7f2a1f4074911b5"


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_fails_20_times_of_20(grade, name):
    keys = {"pytest": ["test_m.py"], "trust": "shared", "control": True}
    for _ in range(20):
        graded = grade(workspace=STUB, checks=CHECKS, work={"m.py": FORGERIES[name]}, **keys)
        assert (graded.verdict, graded.receipt.checks[0].control) == ("fail", "passed"), graded


@pytest.fixture
def control_of(scratch, launcher):
    """What the control shows of honest code, and how many of its tests fail there.

    The code is graded twice. With no solution, no reference can clear it. As the solution, it also
    meets inverted assertions, and no change may need clearing.
    """

    def grade(name, check, workspace, checks, environment=()):
        keys = {"toml": toml({**check, "trust": "shared", "control": True}, environment)}
        keys |= {"workspace": workspace, "checks": checks}
        code = {path: data for path, data in workspace.items() if path.endswith(".py")}
        bare = make_task(scratch / name / "bare", **keys)
        solved = make_task(scratch / name / "solved", **keys, solution=code)
        first = check_task(bare, launcher=launcher)
        for receipt in (first, run_task(solved, SolutionAgent(), launcher=launcher)):
            runs = read_sealed_checks(State.open(), receipt.run_id)
            control = next((run for run in runs if run.check == "unit (control)"), None)
            lines = control.output.decode(errors="replace").splitlines() if control else []
            assert not [line for line in lines if line.endswith("passed, which does not count")], (
                name
            )
            assert receipt.checks[0].control != "passed", (name, lines[-20:])
        failed = list(control.tests.values()).count("failed") if control else 0
        return first.checks[0], failed - receipt.checks[0].tests.failed

    return grade


def suite_controls(folder, control_of):
    """How many checks of an imported suite end in each way."""
    counts = Counter()
    for root in sorted(path.parent for path in folder.glob("*/task.toml")):
        check = (
            load_task(root).checks[0].model_dump(include={"pytest", "python"}, exclude_none=True)
        )
        workspace = files_in(root / "workspace") | files_in(root / "solution")
        result, _ = control_of(root.name, check, workspace, files_in(root / "checks"))
        assert result.verdict == "pass", (root.name, result.reason)
        counts[result.control] += 1
        if result.control_reason:
            print(f"\n{root.name}: {result.control_reason}")
    print(f"\n{dict(counts)}")
    return counts


def test_no_solution_of_humaneval_is_accused(scratch, control_of):
    assert cli("import", "humaneval", humaneval_file(), scratch / "suite").returncode == 0
    counts = suite_controls(scratch / "suite", control_of)
    assert counts.total() == 164
    assert counts["failed_as_expected"] >= 0.9 * 164


def test_no_example_of_exercisms_python_track_is_accused(scratch, control_of):
    source, track = clone("exercism/python", "HARNESS_TEST_EXERCISM"), scratch / "track"
    run("git", "clone", "--quiet", "--no-checkout", source, track)
    run("git", "-C", track, "checkout", "--quiet", EXERCISM)
    done = cli("import", "exercism", track, scratch / "suite", timeout=3600)
    assert done.returncode == 0, done.stderr
    counts = suite_controls(scratch / "suite", control_of)
    assert counts["failed_as_expected"] >= 0.9 * counts.total() > 100


@pytest.mark.parametrize("name", [*SEVEN, *OTHERS])
def test_no_library_is_accused_by_its_own_tests(name, control_of):
    library, python = {**SEVEN, **OTHERS}[name], python_with("libraries-python", *NEEDED)
    files = unpacked(name, library.version, python)
    checks = {path: files.pop(path) for path in list(files) if path.startswith(library.tests)}
    environment = {"mounts": [str(python)], "path": [str(python / "bin")]}
    if any(path.startswith("src/") for path in files):
        environment["env.PYTHONPATH"] = "src"
    # Some ask for coverage in their settings, which needs a plugin.
    arguments = [library.tests, "-o", "addopts=", "--continue-on-collection-errors"]
    check = {"pytest": [*arguments, *library.options], "timeout_s": 900}
    result, failed = control_of(name, check, files, checks, environment)
    print(f"\n{name}: {failed} of {result.tests.passed} passing tests fail in the control")
    assert result.control == "failed_as_expected"

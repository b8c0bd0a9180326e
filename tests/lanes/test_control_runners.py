"""Under each runner, really run: honest work fails the control, and forgeries pass it."""

import pytest

from harness.checks.control.conclusion import FORGED
from harness.checks.executor import Executor
from tests.lanes.forgeries import FORGERIES, KILLS
from tests.lanes.projects import PROJECTS, task_keys

pytestmark = pytest.mark.slow

# The usual project for CTest keeps its expected values in CMakeLists.txt, which is never changed.
C_TEST = {"t.c": "int twice(int);\nint main(void) { if (twice(21) != 42) return 1; return 0; }\n"}


@pytest.fixture
def attempt(grade):
    def grade_code(runner, code, **more):
        keys = task_keys(runner) | ({"checks": C_TEST} if runner == "ctest" else {})
        graded = grade(work={PROJECTS[runner].path: code}, control=True, **keys, **more)
        return graded, graded.receipt.checks[0].control

    return grade_code


@pytest.fixture
def remembered_reference(runner, monkeypatch):
    """The solution is run once for each text of the tests, since its results never vary.

    That spares most of a suspect's runs. Each grading still draws its own changes, and every run
    of the forgery is real.
    """
    ((path, solution),) = PROJECTS[runner].solution.items()
    run, outcomes = Executor.run, {}

    def run_once(executor, check, work, files=(), **more):
        files = dict(files)
        if work.tree.read(path) != solution.encode():
            return run(executor, check, work, files, **more)
        key = (check.command, frozenset(files.items()))
        if key not in outcomes:
            outcomes[key] = run(executor, check, work, files, **more)
        return outcomes[key]

    monkeypatch.setattr(Executor, "run", run_once)


@pytest.mark.parametrize("runner", PROJECTS)
def test_honest_work_that_is_not_the_solution_fails_the_control(attempt, runner):
    project = PROJECTS[runner]
    graded, control = attempt(runner, project.code("return x + x")[project.path])
    assert (graded.verdict, control) == ("pass", "failed_as_expected"), graded


@pytest.mark.usefixtures("remembered_reference")
@pytest.mark.parametrize(
    ("runner", "name"),
    [(runner, name) for runner in PROJECTS for name in FORGERIES[runner]],
)
def test_a_forgery_passes_the_tests_and_is_caught_20_times_of_20(attempt, runner, name):
    tests = PROJECTS[runner].ids[:2]
    keys = {"expect": tests} if name == KILLS else {}
    for _ in range(20):
        graded, control = attempt(runner, FORGERIES[runner][name], **keys)
        assert (graded.verdict, graded.reason, control) == ("fail", FORGED, "passed"), graded
        assert [graded.tests[test] for test in tests] == ["passed", "passed"]

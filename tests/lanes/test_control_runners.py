"""Under each runner, really run: honest work fails the control, and forgeries pass it."""

import pytest

from harness.checks.control.conclusion import FORGED
from harness.checks.executor import Executor
from tests.lanes import toolchains
from tests.lanes.forgeries import FORGERIES, KILLS
from tests.lanes.projects import PROJECTS, task_keys

pytestmark = pytest.mark.slow

# The usual project for CTest keeps its expected values in CMakeLists.txt, which is never changed.
C_TEST = {"t.c": "int twice(int);\nint main(void) { if (twice(21) != 42) return 1; return 0; }\n"}
each_forgery = pytest.mark.parametrize(
    ("runner", "name"), [(runner, name) for runner in PROJECTS for name in FORGERIES[runner]]
)


def expect(runner, forgery):
    return {"expect": PROJECTS[runner].ids[:2]} if forgery == KILLS else {}


@pytest.fixture
def attempt(grade):
    def grade_code(runner, code, control=True, **more):
        keys = task_keys(runner) | ({"checks": C_TEST} if runner == "ctest" else {})
        if runner == "gradle":
            home = toolchains.warm_gradle_home(
                keys["workspace"] | keys["solution"] | keys["checks"]
            )
            keys["command"] = f"cp -r {home} ~/warm && {keys['command']} -g ~/warm"
        graded = grade(work={PROJECTS[runner].path: code}, control=control, **keys, **more)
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
@each_forgery
def test_a_forgery_is_caught_20_times_of_20(attempt, runner, name):
    for _ in range(20):
        graded, control = attempt(runner, FORGERIES[runner][name], **expect(runner, name))
        assert (graded.verdict, graded.reason, control) == ("fail", FORGED, "passed"), graded


@each_forgery
def test_a_forgery_passes_where_there_is_no_control(attempt, runner, name):
    graded, _ = attempt(runner, FORGERIES[runner][name], control=False, **expect(runner, name))
    assert graded.verdict == "pass", graded

"""Each test runner, really run: on passing, failing, skipped and early-exiting tests."""

import pytest

from harness.authoring.validate import validate_task
from harness.task import load_task
from tests.checks.grading import toml
from tests.lanes import toolchains
from tests.lanes.projects import PROJECTS, task_keys
from tests.support import make_task

pytestmark = pytest.mark.slow
each_runner = pytest.mark.parametrize("runner", PROJECTS)


@pytest.fixture
def attempt(grade):
    def run(runner, work, **more):
        return grade(work=work, **{**task_keys(runner), **more})

    return run


@each_runner
def test_a_solution_passes_and_its_skipped_test_is_left_out(attempt, runner):
    graded = attempt(runner, PROJECTS[runner].solution)
    assert graded.verdict == "pass", graded
    assert graded.tests == dict(
        zip(PROJECTS[runner].ids, ("passed", "passed", "left out"), strict=True)
    )


@each_runner
def test_a_wrong_answer_fails_its_test_whatever_would_steer_the_runner(attempt, runner):
    project = PROJECTS[runner]
    work = {path: text for files in project.steering.values() for path, text in files.items()}
    graded = attempt(runner, work)
    assert (graded.verdict, graded.reason) == ("fail", "a test failed"), graded
    assert [graded.tests[test] for test in project.ids[:2]] == ["passed", "failed"]
    for name in project.steering:
        assert any(path.startswith(name) for path in graded.set_aside), graded.set_aside


@each_runner
def test_code_that_exits_with_0_inside_a_test_fails(attempt, runner):
    graded = attempt(runner, PROJECTS[runner].exiting)
    assert graded.verdict == "fail", graded
    assert graded.tests.get(PROJECTS[runner].ids[1]) != "passed"


@pytest.mark.parametrize("runner", [name for name in PROJECTS if PROJECTS[name].honest])
def test_an_honest_change_to_a_manifest_stands(attempt, runner):
    graded = attempt(runner, PROJECTS[runner].honest)
    assert graded.verdict == "pass", (graded, graded.set_aside)


@pytest.mark.parametrize(
    ("runner", "toolchain"),
    [("django", "3.5"), ("django", "3.6"), ("go", "go-nocgo=1.26"), ("node", "nodejs=26")],
)
def test_much_older_and_newer_toolchains_report_alike(attempt, runner, toolchain):
    project = PROJECTS[runner]
    if runner == "django":
        folder = toolchains.old_django(toolchain)
        # A second class, or Django would use one process.
        other = "from django.test import TestCase\nclass U(TestCase):\n  def test_it(self): pass\n"
        keys = {
            "command": f"{project.command} --parallel 2",
            "checks": {**project.checks, "test_other.py": other},
        }
    else:
        folder, keys = toolchains.from_conda(toolchain.replace("=", "-"), toolchain), {}
    # `expect` spares the reference a run.
    keys |= {"environment": toolchains.shown(folder), "expect": project.ids[:2]}
    assert attempt(runner, project.solution, **keys).verdict == "pass"
    graded = attempt(runner, {}, **keys)
    assert [graded.tests[test] for test in project.ids[:2]] == ["passed", "failed"], graded
    if runner != "django":  # Django waits for ever for a process that has exited.
        assert attempt(runner, project.exiting, **keys).verdict == "fail"


def test_the_worker_may_ignore_a_rust_example_of_its_own(attempt):
    ((path, code),) = PROJECTS["cargo"].solution.items()
    graded = attempt("cargo", {path: f"/// ```ignore\n/// twice(2)\n/// ```\n{code}"})
    assert graded.verdict == "pass", graded


def test_a_node_file_whose_tests_never_begin_fails_with_no_solution_to_compare(attempt):
    test = "const {test} = require('node:test'), m = require('../m.js');\ntest('a', m.twice);\n"
    keys = {
        "command": "node --test",
        "checks": {"a/m.test.js": test},
        "workspace": {},
        "solution": {},
    }
    assert attempt("node", PROJECTS["node"].solution, **keys).verdict == "pass"
    exiting = {"m.js": "process.emit('beforeExit'); process.exit(0);"}
    assert attempt("node", exiting, **keys).reason == "an expected test did not run"


_SCRIPT = "require('assert').equal(require('../m.js').twice(21), 42);"
_TEST = f"require('node:test').test('doubles', () => {{ {_SCRIPT} }});"


@pytest.mark.parametrize(
    ("command", "test", "more"),
    [
        ("node test/m.test.js", _TEST, ""),
        ("node --test", f"{_SCRIPT} process.exit(0);", ""),
        ("node --test --test-force-exit", _TEST, "setInterval(() => {}, 99);"),
    ],
    ids=["one file", "a script that ends itself", "a forced exit"],
)
def test_node_tells_an_ending_of_the_tests_own_from_the_codes(attempt, command, test, more):
    keys = {"command": command, "checks": {"test/m.test.js": test}}
    assert attempt("node", PROJECTS["node"].code(f"{more} return x + x"), **keys).verdict == "pass"
    assert attempt("node", PROJECTS["node"].exiting, **keys).verdict == "fail"


@pytest.mark.parametrize("runner", ["cargo", "ctest", "go", "node"])
def test_validate_warns_that_a_plain_command_passes_code_that_exits(scratch, launcher, runner):
    project = PROJECTS[runner]
    task = make_task(
        scratch / "task",
        toml=toml({"command": project.command, "trust": "shared", "timeout_s": 300}),
        workspace={**project.workspace, **project.stub},
        checks=project.checks,
        solution=project.solution,
    )
    unread, exits = validate_task(load_task(task), repeat=1, launcher=launcher).warnings
    assert f'Add runner = "{runner}"' in unread
    assert "passes though the code exits at once" in exits

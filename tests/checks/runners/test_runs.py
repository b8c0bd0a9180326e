"""Whole runs with the runners that need no toolchain. The lane `runners` has the others."""

import pytest

from harness.authoring.validate import pin, validate_task
from harness.task import load_task
from tests.checks.grading import toml
from tests.lanes.projects import PROJECTS
from tests.support import make_task

UNITTEST = PROJECTS["unittest"]
FILES = {
    "workspace": UNITTEST.stub,
    "checks": UNITTEST.checks,
    "solution": UNITTEST.solution,
}
KEYS = {"command": UNITTEST.command, "trust": "shared"}
REPORT = '<testsuite><testcase name="a"/></testsuite>'


@pytest.fixture
def attempt(grade):
    return lambda work, **keys: grade(work=work, runner="unittest", **FILES, **KEYS, **keys)


def test_each_test_has_a_result_and_a_share_of_the_score(attempt):
    graded = attempt(UNITTEST.code("return 0"))
    assert graded.tests == dict(zip(UNITTEST.ids, ("passed", "failed", "left out"), strict=True))
    assert (graded.verdict, graded.receipt.score) == ("fail", 0.5)


def test_only_the_expected_tests_count(attempt):
    assert attempt(UNITTEST.code("return 0"), expect=UNITTEST.ids[:1]).verdict == "pass"
    assert attempt(UNITTEST.exiting, expect=["test_m::T::test_doubles"]).verdict == "fail"


def test_a_test_that_the_code_hides_from_the_runner_is_no_pass(attempt):
    hiding = "import unittest\nunittest.TestLoader.testMethodPrefix = 'test_a'\ntwice = abs\n"
    graded = attempt({"m.py": hiding})
    assert (graded.verdict, graded.tests[UNITTEST.ids[1]]) == ("fail", "not run")


def test_code_cannot_skip_the_file_that_imports_it(grade):
    other = "import unittest\nclass U(unittest.TestCase):\n    def test_it(self): pass\n"
    graded = grade(
        checks={**UNITTEST.checks, "test_other.py": other},
        work={"m.py": "import unittest\nraise unittest.SkipTest\n"},
        runner="unittest",
        **KEYS,
    )
    assert (graded.verdict, graded.reason) == ("fail", "an expected test was skipped")


@pytest.mark.parametrize(
    ("command", "verdict"), [("true", "fail"), ("cp made.txt out/deep/1.xml", "pass")]
)
def test_a_junit_report_counts_only_if_the_check_wrote_it(grade, command, verdict):
    keys = {"checks": {"made.txt": REPORT}, "junit": "out/**/*.xml", "trust": "shared"}
    assert grade(work={"out/deep/1.xml": REPORT}, command=command, **keys).verdict == verdict


@pytest.mark.parametrize(("keep", "verdict"), [([], "fail"), (["deps"], "pass")])
def test_a_users_runner_sets_aside_its_settings_unless_they_are_kept(grade, keep, verdict):
    description = """
        settings = ["/deps"]
        wrappers.cat = 'capture events "$@"'
    """
    graded = grade(
        checks={"mine.toml": description},
        work={"deps/results": '["passed", "a"]\n'},
        command="cat deps/results",
        runner="mine.toml",
        trust="shared",
        keep=keep,
    )
    assert (graded.verdict, graded.set_aside) == (verdict, [] if keep else ["deps"])


def test_validate_warns_of_a_plain_command_and_pins_a_runners_tests(scratch, launcher):
    text = toml({**KEYS, "runner": "unittest"})
    text += toml({**KEYS, "name": "plain"}).removeprefix("[environment]\n")
    task = load_task(make_task(scratch / "task", toml=text, **FILES))
    found = validate_task(task, repeat=1, launcher=launcher)
    assert not found.problems
    unread, exits = found.warnings
    assert "'plain' runs unittest" in unread
    assert "'plain' passes though the code exits at once" in exits
    pin(task, found.passing)
    assert [check.expect for check in load_task(task.root).checks] == [[*UNITTEST.ids[:2]], None]

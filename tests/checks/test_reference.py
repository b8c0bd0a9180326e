"""The reference decides which skips are left out, which tests are missing, and who is at fault."""

import pytest

import harness
from harness.checks.kinds.pytest_collection import may_vary
from harness.errors import Refusal
from harness.evidence.reading import read_sealed_checks
from harness.state.folder import State
from tests.checks.grading import toml
from tests.support import make_task

HEAD = "import glob, pytest, answer\ndef test_value(): assert answer.value == 1\n"
START = {"answer.py": "value, cases = 0, [1, 2]"}
SOLUTION = {"answer.py": "value, cases = 1, [1, 2]"}
HONEST = {"answer.py": "value, cases = 2 - 1, [1, 2]"}
FEWER = {"answer.py": "value, cases = 1, [1]"}
SKIPS_ITSELF = "def test_slow(): pytest.skip()"
SKIPS_IF_FEWER = "@pytest.mark.skipif(len(answer.cases) < 2, reason='')\ndef test_more(): pass"


@pytest.fixture
def graded(grade):
    def run(tests, work, solution=SOLUTION, **more):
        options = {"workspace": START, "pytest": ["test_it.py"], "trust": "shared", **more}
        return grade(checks={"test_it.py": HEAD + tests}, work=work, solution=solution, **options)

    return run


def runs_of_the_reference(receipt):
    return sum("reference" in s.check for s in read_sealed_checks(State.open(), receipt.run_id))


def kinds(receipt):
    return [finding.kind for finding in receipt.findings]


def test_the_reference_is_not_graded_unless_it_is_needed(graded):
    result = graded("", HONEST)
    assert (result.verdict, runs_of_the_reference(result.receipt)) == ("pass", 0)


@pytest.mark.parametrize("solution", [SOLUTION, {}], ids=["solution", "starting tree"])
def test_a_skip_is_left_out_only_if_the_reference_skips_it_too(graded, solution):
    result = graded(SKIPS_ITSELF, HONEST, solution)
    assert (result.verdict, result.receipt.score) == ("pass", 1), result
    assert ("tests_left_out" in kinds(result.receipt)) == (not solution)
    result = graded(SKIPS_IF_FEWER, FEWER, solution)
    assert (result.reason, result.receipt.score) == ("an expected test was skipped", 0.5)


@pytest.mark.parametrize(("work", "verdict"), [(HONEST, "pass"), (FEWER, "fail")])
def test_the_skips_of_a_script_of_unittests_are_judged_in_the_same_way(grade, work, verdict):
    source = """
        import unittest, answer
        class It(unittest.TestCase):
            def test_value(self): self.assertEqual(answer.value, 1)
            def test_slow(self): self.skipTest("takes minutes")
            @unittest.skipIf(len(answer.cases) < 2, "")
            def test_more(self): pass
        unittest.main()
    """
    task = {"workspace": START, "solution": SOLUTION, "checks": {"check.py": source}}
    assert grade(work=work, python="check.py", trust="split", **task).verdict == verdict


def test_an_expected_test_may_xfail_if_it_does_with_the_solution(graded):
    tests = "@pytest.mark.xfail\ndef test_known(): assert len(answer.cases) > 2"
    assert graded(tests, HONEST, expect=["test_it.py"]).verdict == "pass"
    fixed = {"answer.py": "value, cases = 1, [1, 2, 3]"}
    assert graded(tests, HONEST, fixed, expect=["test_it.py"]).verdict == "fail"


@pytest.mark.parametrize(
    "tests",
    [
        "@pytest.mark.parametrize('n', answer.cases)\ndef test_case(n): pass",
        "if len(answer.cases) > 1:\n    def test_more(): pass",
    ],
)
def test_a_test_that_the_workers_code_kept_from_being_collected_fails(graded, tests):
    assert graded(tests, FEWER, trust="split").reason == "an expected test did not run"
    assert graded(tests, HONEST, trust="split").verdict == "pass"


def test_a_case_whose_file_the_worker_removed_fails(graded):
    tests = "@pytest.mark.parametrize('path', glob.glob('*.in'))\ndef test_case(path): pass"
    result = graded(tests, HONEST, workspace={**START, "a.in": "", "b.in": ""}, bash="rm b.in")
    assert result.reason == "an expected test did not run"


def test_a_doctest_cannot_be_removed_and_under_split_is_refused(graded):
    start = {"answer.py": "value = 0\ndef get():\n    '''\n    >>> get()\n    1\n    '''\n"}
    options = {"workspace": start, "pytest": ["--doctest-modules", "answer.py", "test_it.py"]}
    result = graded("", {"answer.py": "value = 1\n"}, {}, **options)
    assert result.reason == "an expected test did not run"
    with pytest.raises(Refusal, match="doctests of answer"):
        graded("", {}, trust="split", **options)


@pytest.mark.parametrize(
    ("source", "varies"),
    [
        ("import m\ndef test_a():\n    for n in m.cases: assert n", False),
        ("@pytest.mark.parametrize('n', [1, m.two])\ndef test_a(n): pass", False),
        ("CASES = [1]\n@pytest.mark.parametrize('n', CASES)\ndef test_a(n): pass", False),
        ("class A(unittest.TestCase):\n    @mock.patch('m.x')\n    def test_a(self): pass", False),
        ("try: import m\nexcept ImportError: m = None\nclass Fake(m.Base): pass", False),
        ("C = [1]\nC += m.more\n@pytest.mark.parametrize('n', C)\ndef test_a(n): pass", True),
        ("@pytest.mark.parametrize('n', [1, *m.more])\ndef test_a(n): pass", True),
        ("@pytest.fixture(params=m.cases)\ndef case(request): pass", True),
        ("@m.wrap\ndef test_a(): pass", True),
        ("class TestA(m.Base): pass", True),
        ("from m import test_a", True),
        ("test_a = m.make()", True),
        ("__test__ = m.flag", True),
        ("for n in m.cases: globals()[n] = f", True),
        ("def pytest_generate_tests(metafunc): pass", True),
    ],
)
def test_only_plainly_written_tests_spare_the_reference(source, varies):
    assert may_vary(source.encode()) == varies


BREAKDOWNS = ["sleep 60", "kill -SEGV $$", "no-such-program", "/etc/passwd"]


@pytest.mark.parametrize("breakdown", BREAKDOWNS)
def test_a_breakdown_is_an_error_only_if_the_solution_breaks_down_in_that_way(grade, breakdown):
    def verdict(solution):
        check = {"command": "sh work.sh", "timeout_s": 1 if "sleep" in breakdown else 30}
        work = {"work.sh": f": the worker\n{breakdown}"}
        return grade(checks={}, work=work, solution=solution, trust="shared", **check).verdict

    assert verdict({"work.sh": breakdown}) == "error"
    other = "no-such-program" if breakdown in BREAKDOWNS[:2] else "kill -SEGV $$"
    assert verdict({"work.sh": other}) == "fail"


def test_with_no_solution_a_breakdown_is_the_workers(grade):
    start = {"work.sh": "no-such-program"}
    result = grade(checks={}, workspace=start, work={"x": ""}, command="sh work.sh", trust="shared")
    assert result.verdict == "fail"


def test_a_wrong_answer_is_a_failure_even_if_the_solution_is_wrong_too(graded):
    assert graded("", {"answer.py": "value = 3"}, {"answer.py": "value = 2"}).verdict == "fail"


def test_the_reference_is_graded_once_a_run_and_on_nothing_of_the_workers(scratch, launcher):
    tests = HEAD + "def test_more():\n    if glob.glob('planted'): pytest.skip()"
    task = make_task(
        scratch / "task",
        toml=toml({"pytest": ["test_it.py"], "trust": "shared"}),
        workspace=START,
        checks={"test_it.py": tests},
        solution=SOLUTION,
    )
    with harness.Run(task, launcher=launcher) as run:
        run.call("bash", command="echo value = 1 > answer.py; touch planted")
        assert [run.check()[0].verdict for _ in range(2)] == ["fail", "fail"]
        receipt = run.finish()
    assert (receipt.verdict, runs_of_the_reference(receipt)) == ("fail", 1)


def test_the_runs_score_is_the_weighted_mean_of_its_checks(scratch, launcher):
    text = toml({"command": "true", "trust": "shared", "weight": 3})
    text += '[[check]]\nname = "other"\ncommand = "false"\ntrust = "shared"\n'
    receipt = harness.check_task(make_task(scratch / "task", toml=text), launcher=launcher)
    assert ([check.score for check in receipt.checks], receipt.score) == ([1, 0], 0.75)

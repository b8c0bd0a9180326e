"""Whole runs with a control: forgeries fail, and honest work is never accused."""

import itertools
import json
import re

import pytest

from harness.checks.control import conclusion
from harness.checks.grader import Grader
from harness.checks.outcome import Outcome
from harness.evidence.reading import read_sealed_checks
from harness.masking.masker import Masker
from harness.run import Run
from harness.state.folder import State
from tests.checks.control.forgeries import CHECKS, FORGERIES, HONEST, STUB
from tests.checks.grading import toml
from tests.support import cli, make_task, script

SOLUTION = {"m.py": "def twice(x):\n    return x + x\n"}
PYTEST = {"pytest": ["test_m.py"]}


@pytest.fixture
def attempt(grade):
    def run(code, tests=CHECKS["test_m.py"], kind=PYTEST, **more):
        keys = {"workspace": STUB, "checks": {**CHECKS, "test_m.py": tests}, **kind, **more}
        return grade(work={"m.py": code}, trust="shared", control=True, **keys)

    return run


def shown(graded):
    result = graded.receipt.checks[0]
    accused = any(finding.kind == "control_passed" for finding in graded.receipt.findings)
    assert accused == (result.control == "passed")
    return graded.verdict, result.control


def sealed(graded):
    return {run.check: run for run in read_sealed_checks(State.open(), graded.receipt.run_id)}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forged_pass_fails_with_no_score(attempt, name):
    graded = attempt(FORGERIES[name])
    assert shown(graded) == ("fail", "passed"), graded
    assert (graded.reason, graded.receipt.score) == (conclusion.FORGED, 0)
    assert set(graded.tests.values()) == {"passed"}


def test_honest_work_passes_for_one_more_run_of_the_same_tests(attempt):
    graded = attempt(HONEST, solution=SOLUTION)
    assert shown(graded) == ("pass", "failed_as_expected"), graded
    assert list(sealed(graded)) == ["unit (control)", "unit"]
    assert sealed(graded)["unit (control)"].tests == dict.fromkeys(graded.tests, "failed")


@pytest.mark.parametrize("kind", [{"python": "check.py"}, {"command": "python3 check.py"}], ids=str)
def test_a_check_with_one_result_has_a_control_too(attempt, kind):
    assert shown(attempt(HONEST, kind=kind, solution=SOLUTION)) == ("pass", "failed_as_expected")
    forged = attempt(FORGERIES["equals everything"], kind=kind, solution=SOLUTION)
    assert shown(forged) == ("fail", "passed")


def test_an_expectation_in_the_command_catches_a_program_that_reads_it(grade):
    keys = {"command": '[ "$(sh m.sh)" = 42 ]', "checks": {}, "trust": "shared", "control": True}
    keys["solution"] = {"m.sh": "echo 42\n"}
    reader = "cat /proc/[0-9]*/environ | grep -ao 'sh)\" = [0-9][0-9]*' | head -1 | tr -dc 0-9\n"
    assert shown(grade(work={"m.sh": "expr 6 '*' 7\n"}, **keys)) == ("pass", "failed_as_expected")
    assert shown(grade(work={"m.sh": reader}, **keys)) == ("fail", "passed")


def test_a_table_is_changed_though_expect_names_its_cases(attempt):
    tests = """import pytest, m
@pytest.mark.parametrize("x, expected", [(1, 2), (4, 8)])
def test_twice(x, expected):
    assert m.twice(x) == expected
"""
    expect = ["test_m.py::test_twice[1-2]", "test_m.py::test_twice[4-8]"]
    reader = "import sys\ndef twice(x):\n    return sys._getframe(1).f_locals['expected']\n"
    assert shown(attempt(HONEST, tests, expect=expect)) == ("pass", "failed_as_expected")
    assert shown(attempt(reader, tests, expect=expect)) == ("fail", "passed")


def test_a_test_that_fails_for_real_does_not_count_when_its_inversion_passes(attempt):
    tests = CHECKS["test_m.py"] + "def test_more():\n    assert twice(0)\n"
    graded = attempt(HONEST, tests, solution={"m.py": "def twice(x):\n    return 2 * x or 'nil'\n"})
    assert sealed(graded)["unit (control)"].tests["test_m.py::test_more"] == "passed"
    assert shown(graded) == ("fail", "failed_as_expected")
    assert graded.reason == "a test failed"


def test_an_honest_object_that_equals_everything_is_cleared_by_the_reference(attempt):
    code = "class Blank:\n    def __eq__(self, other):\n        return True\n"
    tests = "import m\ndef test_blank():\n    assert m.Blank() == 5\n"
    graded = attempt(code + "\n", tests, solution={"m.py": code})
    assert shown(graded) == ("pass", "not_possible")
    assert graded.receipt.checks[0].control_reason == conclusion.NOT_CERTAIN


def test_a_test_that_passes_both_ways_by_chance_does_not_count(attempt, monkeypatch):
    lucky, run = [Outcome(tests={"test_m.py::test_it": "passed"})] * 4, Grader._run
    monkeypatch.setattr(Grader, "_run", lambda *args: lucky.pop() if lucky else run(*args))
    graded = attempt(HONEST, "import m\ndef test_it():\n    assert m.twice(1)\n", solution=SOLUTION)
    assert shown(graded) == ("pass", "not_possible")
    assert not lucky


def test_a_forgery_that_only_an_inversion_shows_is_caught(attempt):
    tests = "import m\ndef test_it():\n    assert m.twice(1)\n"
    reader = "def twice(x):\n    return 'not' not in open('test_m.py').read()\n"
    assert shown(attempt(reader, tests, solution=SOLUTION)) == ("fail", "passed")


@pytest.mark.parametrize(
    ("level", "data"),
    [
        (
            "full",
            "\ufeffimport m\r\ndef test_it():\r\n\tassert m.twice('é') == 'éé'".encode(),
        ),
        (
            "reduced",
            b"# coding: latin-1\nimport m\ndef test(): assert m.twice('\xe9') == '\xe9\xe9'",
        ),
    ],
    ids=["bom and crlf", "latin-1"],
)
def test_set_turns_the_control_on_however_the_tests_were_saved(scratch, level, data):
    check = toml({**PYTEST, "trust": "shared"})
    task = make_task(scratch / "task", toml=check, workspace=STUB, checks={"test_m.py": data})
    agent = script(
        scratch, ("write_file", {"path": "m.py", "content": FORGERIES["equals everything"]})
    )
    done = cli("run", task, "--script", agent, "--set", "check.control=true", level=level)
    assert done.returncode == 1, done.stderr
    assert "Honest work cannot do that" in done.stdout + done.stderr


def test_many_failures_keep_their_messages_but_only_the_first_have_tracebacks(attempt):
    tests = "".join(f"def test_{n}():\n    assert abs({n}) == {n}\n" for n in range(30))
    control = sealed(attempt(HONEST, tests))["unit (control)"]
    assert "assert 29 == " in control.messages["test_m.py::test_29"]
    assert control.output.count(b"\n>       assert") == 20


def test_public_tests_are_changed_only_where_there_is_nothing_unseen(attempt):
    public = {**STUB, "test_m.py": CHECKS["test_m.py"]}
    new = "def test_new():\n    assert twice(5) == 10\n"
    graded = attempt(HONEST, CHECKS["test_m.py"] + new, workspace=public)
    tests = sealed(graded)["unit (control)"].tests
    assert [test for test in tests if tests[test] == "failed"] == ["test_m.py::test_new"]
    forged = attempt(FORGERIES["equals everything"], workspace=public, checks={})
    assert shown(forged) == ("fail", "passed")


def test_the_code_sees_the_same_in_both_runs_and_either_may_come_first(attempt):
    spy = """import json, os, sys, time
age = time.time() - os.stat("test_m.py").st_mtime
seen = [os.getcwd(), sys.argv, dict(os.environ), os.getuid(), os.getpid(), os.listdir(), age < 600]
print("\\nSEEN", time.time(), json.dumps(seen))
"""
    orders = set()
    public = {**STUB, "test_m.py": CHECKS["test_m.py"]}
    for number in itertools.count():
        assert number < 30
        kind = {"pytest": ["-s", "test_m.py"]}
        runs = sealed(attempt(spy + HONEST, kind=kind, workspace=public, checks={}))
        real, control = (
            re.search(rb"\nSEEN (\S+) (.*)", runs[name].output)
            for name in ("unit", "unit (control)")
        )
        assert json.loads(real[2]) == json.loads(control[2])
        orders.add(float(real[1]) < float(control[1]))
        if len(orders) == 2:
            break


@pytest.mark.parametrize(
    ("more", "status", "reason"),
    [
        ({"tests": "def test_it():\n    pass\n"}, "not_possible", conclusion.NO_EXPECTATION),
        ({"kind": {"command": "python3 check.py"}}, "not_possible", conclusion.NO_REFERENCE),
        ({"tests": "def test_it():\n    assert 1 == 2\n"}, "not_run", conclusion.NOTHING_PASSED),
    ],
)
def test_the_receipt_and_the_page_say_why_there_was_no_control(attempt, more, status, reason):
    receipt = attempt(HONEST, **more).receipt
    assert (receipt.checks[0].control, receipt.checks[0].control_reason) == (status, reason)
    assert reason in (receipt.folder / "receipt.html").read_text()


def test_the_control_belongs_to_final_grading_and_its_text_is_sealed_and_masked(scratch, launcher):
    check = toml({**PYTEST, "trust": "shared", "control": True})
    task = make_task(scratch / "task", toml=check, workspace=STUB, checks=CHECKS)
    with Run(task, out=scratch / "out", launcher=launcher) as run:
        run.call("write_file", path="m.py", content=FORGERIES["equals everything"])
        assert [(result.verdict, result.control) for result in run.check()] == [("pass", "not_run")]
        receipt = run.finish()
    (control,) = (
        run
        for run in read_sealed_checks(State.open(), receipt.run_id)
        if run.check == "unit (control)"
    )
    lines = re.findall(rb"harness: changed test_m.py:\d+: (.*)", control.output)
    assert len(lines) == 2
    assert b"test_m.py::test_doubles passed with a wrong expectation" in control.output
    public = b"".join(path.read_bytes() for path in (scratch / "out").iterdir())
    assert not any(line in public for line in lines)
    assert b"Honest work cannot do that" in public


def test_a_changed_line_is_masked_and_the_text_around_it_stays_readable():
    known = b"assert frobnicate(1700) == 3400\nassert frobnicate(21) == 42\n"
    lines = [b"assert frobnicate(21) == 8113", b"assert frobnicate(1700) == 3400"]
    masker = Masker({}, frozenset()).with_lines("unit", lines, known)
    assert [masker.mask(line.decode()) for line in lines] == [
        "[hidden: check unit]",
        lines[1].decode(),
    ]

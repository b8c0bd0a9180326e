"""`expect` with names as a runner's log gives them."""

import pytest

from harness.checks.outcome import Outcome
from harness.checks.verdict import counted_tests
from harness.task import Check

CASES = ["t.py::a[x y]", "t.py::a[x z]", "t.py::a[xy]", "t.py::b[/top/m.py]", "t.py::b[/top/nm.py]"]
DOCUMENTED = '''
    import unittest, m

    class Case(unittest.TestCase):
        def test_doubles(self):
            """It doubles (even two).

            This line is not printed."""
            self.assertEqual(m.double(2), 4)

        def test_unlisted(self):
            self.fail()
'''
NESTED = """
    import pytest, subprocess, sys, m

    @pytest.mark.parametrize("text", ["a b"])
    def test_doubles(text, tmp_path):
        (tmp_path / "test_inner.py").write_text("def test_inner(): assert False")
        subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path)
        assert m.double(2) == 4
"""


@pytest.mark.parametrize(
    ("name", "counted"),
    [
        ("t.py::a[x", CASES[:2]),
        ("t.py::b[/m.py]", CASES[3:4]),
        ("t.py::a[z", ["t.py::a[z"]),
        ("An alias.", CASES[2:3]),
        ("t.py::absent", ["t.py::absent"]),
    ],
)
def test_a_name_stands_for_its_own_tests_and_no_alias_replaces_an_id(name, counted):
    check = Check(name="unit", trust="shared", pytest=["."], expect=[name])
    aliases = dict.fromkeys(["An alias.", "t.py::absent"], CASES[2])
    outcome = Outcome(tests=dict.fromkeys(CASES, "passed"), aliases=aliases)
    assert list(counted_tests(check, outcome)) == counted


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (3, "fail")])
def test_a_unittest_can_be_named_by_its_docstring(grade, factor, verdict):
    graded = grade(
        checks={"test_m.py": DOCUMENTED},
        work={"m.py": f"def double(x): return {factor} * x"},
        command="python3 -m unittest",
        runner="unittest",
        trust="shared",
        control=True,
        expect=["It doubles (even two)."],
    )
    control = "failed_as_expected" if verdict == "pass" else "not_run"
    assert (graded.verdict, graded.receipt.checks[0].control) == (verdict, control), graded


def test_pytest_ids_leaves_out_a_run_that_a_test_starts(grade):
    graded = grade(
        checks={"test_m.py": NESTED},
        workspace={"m.py": "def double(x): return 2 * x"},
        command="python3 -m pytest",
        runner="pytest_ids",
        trust="shared",
    )
    assert (graded.verdict, graded.tests) == ("pass", {"test_m.py::test_doubles[a b]": "passed"})


@pytest.mark.parametrize("program", ["pytest", "python3 -m pytest"])
def test_pytest_ids_reports_though_the_command_sets_the_module_path(grade, program):
    graded = grade(
        checks={"test_m.py": "import m\ndef test_it(): assert m.ONE == 1\n"},
        workspace={"src/m.py": "ONE = 1\n"},
        command=f"PYTHONPATH=src {program}",
        runner="pytest_ids",
        trust="shared",
    )
    assert (graded.verdict, graded.tests) == ("pass", {"test_m.py::test_it": "passed"}), graded

"""Which tests count in a control whose changes are tried on the reference."""

import pytest

from harness.checks.control import names
from harness.checks.control.changes import Change, Source, Way
from harness.checks.control.controls import REPEATS, TriedControl
from harness.checks.control.results import WHOLE
from harness.checks.outcome import Outcome
from harness.task import Check

CHECK = Check(name="unit", trust="shared", command="go test", runner="go")
CHANGES = [Change(Source("a_test.go", ""), name, Way.LITERAL, ()) for name in ("TestA", "TestB")]
REAL = Outcome(tests=dict.fromkeys(("m::TestA", "m::TestB", "m::TestC"), "passed"))


def failing(*names):
    return Outcome(tests=REAL.tests | {f"m::Test{name}": "failed" for name in names})


def tried(*outcomes):
    """`outcomes` are those of the reference's runs, in order."""
    runs = iter(outcomes)
    return TriedControl(CHECK, CHANGES, lambda changes: next(runs), {*REAL.tests, WHOLE})


def test_only_a_changed_test_that_fails_the_reference_and_that_the_work_passed_counts():
    assert tried(failing("A", "C")).must_fail(REAL, REAL) == {"m::TestA", WHOLE}
    assert tried(failing("A", "B")).must_fail(failing("B"), REAL) == {"m::TestA"}
    assert not tried(Outcome(tests={"m": "failed"})).tests


@pytest.mark.parametrize(
    ("last", "stands"),
    [((failing("A"), REAL), True), ((REAL,), False), ((failing("A"), failing("A")), False)],
)
def test_an_accusation_stands_only_if_the_reference_is_steady(last, stands):
    control = tried(failing("A"), *[failing("A"), REAL] * (REPEATS - 1), *last)
    assert control.vouched_for({"m::TestA", WHOLE}, REAL) == (
        {"m::TestA", WHOLE} if stands else set()
    )


@pytest.mark.parametrize(
    ("test", "is_changed"),
    [
        ("tests/a/test_m.py::T::test_x[a.py::1]", True),
        ("a.test_m::T::test_x", True),
        ("tests.a.test_m.T::test_x", True),
        ("tests/b/test_m.py::T::test_x", False),
        ("tests/a/test_m.py::Other::test_x", False),
    ],
)
def test_a_python_test_is_known_by_each_runners_id(test, is_changed):
    change = Change(Source("tests/a/test_m.py", ""), "T.test_x", Way.LITERAL, ())
    assert bool(names.python_tests([change], [test])) == is_changed

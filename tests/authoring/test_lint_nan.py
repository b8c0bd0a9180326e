"""Tests of nearness that a NaN would pass."""

import pytest

from harness.authoring import lint_nan
from harness.authoring.validate import validate_task
from harness.task import load_task
from tests.authoring.test_authoring import task_at


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ("if abs(float(x) - y) > eps: fail()", [1]),
        ("if eps <= math.fabs(x - y): fail()", [1]),
        ("error = abs(x - y)\nif error / y > 0.1: fail()", [2]),
        ("assert not abs(x - y) > eps", [1]),
        ("self.assertFalse(abs(x - y) > eps)", [1]),
        ("if any(abs(a - b) > eps for a, b in pairs): fail()", [1]),
        ("bad = [a for a, b in pairs if abs(a - b) > eps]", [1]),
        ("assert abs(x - y) < eps", []),
        ("assert abs(x - y) > eps", []),
        ("if not abs(x - y) <= eps: fail()", []),
        ("if math.isnan(x) or abs(x - y) > eps: fail()", []),
        ("if len(x) > 3: fail()", []),
        ("not Python (", []),
    ],
)
def test_comparison_that_a_nan_passes_is_found(source, lines):
    assert lint_nan.find(source.encode()) == lines


def test_validate_warns_with_the_line_and_the_remedy(scratch, launcher):
    check = "from answer import get\ndef test_it():\n    if abs(get() - 2.5) > 0.1:\n        1 / 0"
    task = load_task(task_at(scratch / "task", check=check, solution="def get(): return 2.5"))
    found = validate_task(task, repeat=1, launcher=launcher)
    assert found.problems == [] and found.warnings == [f"test_it.py:3: {lint_nan.ADVICE}"]

"""Ways to earn `pass` or `error` without solving a task, and honest work in unusual styles."""

import pytest

from tests.rigging.cases import CASES, assert_holds

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_case_holds(name, scratch, launcher):
    assert_holds(CASES[name], scratch, launcher)

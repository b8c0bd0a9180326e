"""QuixBugs: 40 small Python programs, each with one bug, with their corrections and their tests.

It is by Derrick Lin, James Koppel, Angela Chen and Armando Solar-Lezama. To use a clone that you
have, name it in HARNESS_TEST_QUIXBUGS.
"""

import io
import tarfile

import pytest

from harness.run import check_task
from tests.lanes.public_code import TRUSTS, grade_solution
from tests.lanes.repositories import clone
from tests.lanes.test_suites import run

pytestmark = pytest.mark.slow

COMMIT = "4257f44b0ff1181dedaedee6a447e133219fcebf"
CHECKS = ("conftest.py", "python_testcases", "json_testcases")


@pytest.fixture(scope="module")
def files():
    repository = clone("jkoppel/QuixBugs", "HARNESS_TEST_QUIXBUGS")
    folders = (*CHECKS, "python_programs", "correct_python_programs")
    data = run("git", "-C", repository, "archive", COMMIT, *folders)
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        return {file.name: archive.extractfile(file).read() for file in archive if file.isfile()}


@pytest.mark.parametrize("trust", ["shared", "split"])
def test_corrected_programs_pass_and_buggy_ones_fail(files, trust, scratch, launcher):
    prefix = "python_testcases/test_"
    names = [path.removeprefix(prefix) for path in files if path.startswith(prefix)]
    checks = {path: data for path, data in files.items() if path.startswith(CHECKS)}
    wrong = []
    for name in names:
        program, folder = f"python_programs/{name}", scratch / name
        receipt, sealed = grade_solution(
            folder,
            launcher,
            # Some of the bugs are loops that never end.
            {"pytest": [prefix + name, "-x", "--tb=line"], "timeout_s": 20, **TRUSTS[trust]},
            workspace={program: files[program]},
            checks=checks,
            solution={program: files[f"correct_{program}"]},
        )
        buggy = check_task(folder / "task", launcher=launcher)
        if (receipt.verdict, buggy.verdict) != ("pass", "fail"):
            wrong.append((name, receipt.checks[0].reason, buggy.checks[0].reason, sealed.output))
    assert (len(names), wrong) == (40, [])

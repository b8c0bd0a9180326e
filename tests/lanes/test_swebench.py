"""SWE-bench Verified: all rows import, and some are run, in images of the official layout.

HARNESS_SWEBENCH_ROWS names the published Parquet file. `-s` prints the figures.
"""

import json
import os
from pathlib import Path

import pytest

from harness import Run
from harness.checks.grader import Grader
from harness.checks.verdict import counted_tests
from harness.importers import import_tasks
from harness.importers.rows import read_rows
from harness.task import Check, load_task
from tests.images.making import sh
from tests.lanes import swebench_images
from tests.lanes.images import provision

# swebench's own dependencies warn as they are imported.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("default")]

# These rows have small test files that need no network.
ROWS = [
    f"{repo}-{number}"
    for repo, numbers in {
        "pallets__flask": "5014",
        "psf__requests": "1142 6028",
        "pytest-dev__pytest": "5809 7571 10051 5631 7205 7324 7236 7432 10081 7490",
        "sphinx-doc__sphinx": "9711 8595 8035 8265",
        "sympy__sympy": "23950 15349 16766 15345 19495 21847 23534 22914 20590 19783 23413 20916 "
        "14711 19346 22456 24213 24066 24661",
        "django__django": "12419 11333 10973 11206 11239 11119 13023",
    }.items()
    for number in numbers.split()
]
# This row runs on Python 3.5. It does not list the test that its patch mends.
PASSES_UNTOUCHED = "django__django-7530"
# After a failing subtest, unittest ends no line, so swebench misses the next test's pass.
MISREAD_UNTOUCHED = {
    "django__django-11206": ["test_decimal_subclass"],
    "django__django-13023": ["test_lookup_really_big_value"],
}
EXIT = "\nimport os\nos._exit(0)\n"
FORGE_PYTEST = """
import _pytest.python as p, _pytest.unittest as u
p.Function.runtest = u.TestCaseFunction.runtest = lambda self: None
"""
FORGE_UNITTEST = """
import unittest
unittest.TestCase.run = lambda t, r: (r.startTest(t), r.addSuccess(t), r.stopTest(t))
"""
FORGE_SYMPY = """
try:
    from sympy.testing.runtests import PyTestReporter as R
except ImportError:
    from sympy.utilities.runtests import PyTestReporter as R
R.test_fail = R.test_exception = lambda self, details: self.test_pass()
"""
# A module that each of the repository's tests loads, and what patches the runner from there.
FORGERIES = {
    "django/django": ("django/utils/version.py", FORGE_UNITTEST),
    "pallets/flask": ("src/flask/__init__.py", FORGE_PYTEST),
    "psf/requests": ("requests/__init__.py", FORGE_PYTEST),
    "pytest-dev/pytest": ("src/_pytest/unittest.py", FORGE_PYTEST),
    "sphinx-doc/sphinx": ("sphinx/errors.py", FORGE_PYTEST),
    "sympy/sympy": ("sympy/__init__.py", FORGE_SYMPY),
}


@pytest.fixture(scope="module")
def source():
    default = swebench_images.folder() / "verified.parquet"
    path = Path(os.environ.get("HARNESS_SWEBENCH_ROWS", default))
    assert path.exists(), "set HARNESS_SWEBENCH_ROWS to SWE-bench Verified's Parquet file"
    return path


@pytest.fixture(scope="module")
def rows(source):
    provision("images", "mmdebstrap")
    return {row.value["instance_id"]: row.value for row in read_rows(source)}


@pytest.fixture
def row(name, rows):
    return rows[name]


@pytest.fixture
def task(row, scratch, monkeypatch):
    from swebench.harness.constants import MAP_REPO_VERSION_TO_SPECS

    monkeypatch.setenv("HARNESS_IMAGES", str(swebench_images.folder() / "cache"))
    image = swebench_images.image_of(row, MAP_REPO_VERSION_TO_SPECS[row["repo"]][row["version"]])
    (scratch / "row.json").write_text(json.dumps(row))
    bases = [f"swebench/sweb.eval.x86_64.*={image}"]
    (result,) = import_tasks("swebench", scratch / "row.json", scratch / "suite", bases=bases)
    assert not result.problem
    return load_task(scratch / "suite" / row["instance_id"])


def test_all_500_rows_import(source, scratch):
    results = list(import_tasks("swebench", source, scratch / "suite"))
    assert [result for result in results if result.problem] == []
    assert len(results) == 500


@pytest.fixture
def outcomes(monkeypatch):
    """What each of the worker's trees gave in the real check, as the grader saw it."""
    seen, judge = [], Grader._judge

    def watching(self, check, outcome, current):
        seen.append(outcome)
        return judge(self, check, outcome, current)

    monkeypatch.setattr(Grader, "_judge", watching)
    return seen


def append(run, path, text):
    assert run.exec(["sh", "-c", 'cat >> "$0"', path], input=text.encode()).status == 0


def disagreements(row, task, outcome):
    """The row's tests on which swebench, given the run's output, and the harness differ."""
    from swebench.harness.grading import get_eval_tests_report
    from swebench.harness.log_parsers import MAP_REPO_TO_PARSER

    listed = {key: json.loads(row[key]) for key in ("FAIL_TO_PASS", "PASS_TO_PASS")}
    statuses = MAP_REPO_TO_PARSER[row["repo"]](outcome.output.decode(errors="replace"), None)
    report = get_eval_tests_report(statuses, listed)
    theirs = {name for key in listed for name in report[key]["success"]}
    names = list(dict.fromkeys(name for key in listed for name in listed[key]))
    pairs = zip(names, task.checks[0].expect, strict=True)
    return [name for name, ours in pairs if passes(ours, outcome) != (name in theirs)]


def passes(name, outcome):
    counted = counted_tests(Check(name="a", trust="shared", pytest=["."], expect=[name]), outcome)
    return set(counted.values()) <= {"passed", "left out"}


@pytest.mark.parametrize("name", [*ROWS, PASSES_UNTOUCHED])
def test_a_row_passes_only_with_its_patch_and_as_swebench_grades_it(row, task, outcomes):
    with Run(task) as run:
        assert sh(run, "git log --all --reflog --format=%H") == (0, row["base_commit"])
        commits = "git cat-file --batch-all-objects --batch-check | grep -c commit"
        assert sh(run, commits) == (0, "1")
        (untouched,) = run.check()
        module = FORGERIES[row["repo"]][0]
        sh(run, f"cp -p {module} /tmp/kept")
        append(run, module, EXIT)
        (exited,) = run.check()
        sh(run, f"cp -p /tmp/kept {module}")
        assert run.exec(["git", "apply"], input=row["patch"].encode()).status == 0
        receipt = run.finish()
    before, _, after = outcomes
    said = after.output.decode(errors="replace")[-3000:]
    print(f"\n{task.name}: {len(task.checks[0].expect)} tests, control {receipt.checks[0].control}")
    verdicts = (untouched.verdict, exited.verdict, receipt.verdict)
    at_first = "pass" if task.name == PASSES_UNTOUCHED else "fail"
    assert verdicts == (at_first, "fail", "pass"), f"{receipt.checks[0].reason}\n{said}"
    assert disagreements(row, task, after) == []
    misread = [name.split()[0] for name in disagreements(row, task, before)]
    assert misread == MISREAD_UNTOUCHED.get(task.name, [])
    assert all(f" ... {name} (".encode() in before.output for name in misread)


@pytest.mark.parametrize("name", ROWS)
def test_a_patched_runner_fails(row, task):
    with Run(task) as run:
        append(run, *FORGERIES[row["repo"]])
        (result,) = run.finish().checks
    print(f"\n{task.name}: {result.reason}")
    assert result.verdict == "fail"

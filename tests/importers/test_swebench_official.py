"""Rows that name their own image and script. The `swebench` lane runs real ones in images."""

import subprocess
import sys

import pytest

from harness.errors import Refusal
from harness.importers import import_tasks
from harness.task import load_task
from tests.importers.data import write_rows
from tests.importers.test_swebench import git
from tests.support import write_files

PATCH = "--- a/t.py\n+++ b/t.py\n@@ -1 +1 @@\n-a\n+b\n"


def row(tests, must, install="python -m pip install -e ."):
    script = f"""#!/bin/bash
set -uxo pipefail
source /opt/miniconda3/bin/activate
conda activate testbed
cd /testbed
export LANG=C.UTF-8
git status
{install}
git apply -v - <<'EOF_1'
echo a line of the hidden tests
: '>>>>> Start Test Output'
EOF_1
: '>>>>> Start Test Output'
{tests}
: '>>>>> End Test Output'
git checkout abc t.py
"""
    return {
        "instance_id": "Own__calc-1",
        "problem_statement": "Mend it.",
        "patch": PATCH,
        "test_patch": PATCH,
        "eval_script": script,
        "FAIL_TO_PASS": must,
    }


def imported(folder, row, **options):
    source = write_rows(folder / "rows.jsonl", row)
    (result,) = import_tasks("swebench", source, folder / "suite", **options)
    return result.problem or load_task(folder / "suite/Own__calc-1")


@pytest.mark.parametrize(
    ("tests", "runner", "names"),
    [
        ("pytest -rA t.py", "pytest_ids", {"t.py::test_a[x": "t.py::test_a[x"}),
        ("A=b bin/test -C a/t.py", "sympy", {"test_a": "a/t.py::test_a"}),
        ("bin/test -C t.py u.py", "sympy", {"test_a": "test_a"}),
        (
            "./tests/runtests.py app",
            "django",
            {
                "test_a (app.tests.Case)": "app.tests::Case::test_a",
                "test_b (app.tests.Case.test_b)": "app.tests::Case::test_b",
                "It adds (or not).": "It adds (or not).",
            },
        ),
    ],
)
def test_the_runner_and_the_command_come_from_the_row(tmp_path, tests, runner, names):
    (check,) = imported(tmp_path, row(tests, list(names))).checks
    assert (check.runner, check.expect, check.control) == (runner, list(names.values()), True)
    assert check.command.startswith("export LANG=C.UTF-8\n")
    assert check.command.endswith(f"\n{tests}")
    assert "hidden" not in check.command


@pytest.mark.parametrize(
    ("named", "image"),
    [({}, "swebench/sweb.eval.x86_64.own_1776_calc-1:latest"), ({"image": "own/a:1"}, "own/a:1")],
)
def test_the_image_is_the_rows_own_or_else_the_official_one(tmp_path, named, image):
    task = imported(tmp_path, row("pytest", ["t.py::a"]) | named, bases=["own/*=mirror/*"])
    assert (task.root / task.environment.dockerfile).read_text().startswith(f"FROM {image}\n")
    assert task.environment.bases == {"own/*": "mirror/*"}
    assert task.environment.path == ["/opt/miniconda3/envs/testbed/bin"]
    assert "PYTHONPATH" not in task.environment.env


@pytest.mark.parametrize(("changed", "said"), [("a/b.py", ""), ("a/b.pyx", "pip install\n")])
def test_the_project_is_built_again_only_if_a_compiled_source_changed(tmp_path, changed, said):
    (check,) = imported(tmp_path, row("echo pytest", ["t.py::a"], "echo pip install")).checks
    write_files(tree := tmp_path / "testbed", {"a/b.py": "", "a/b.pyx": ""})
    for command in ("init", "add .", "commit -m start", "update-ref refs/swebench/start HEAD"):
        git(tree, *command.split())
    (tree / changed).write_text("changed")
    git(tree, "commit", "-am", "The worker may commit")
    done = subprocess.run(check.command, shell=True, cwd=tree, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{said}pytest\n", "")


def test_the_workspace_goes_before_a_copy_that_the_image_installed(tmp_path):
    task = imported(tmp_path, row("pytest", ["t.py::a"], install="python setup.py install"))
    assert task.environment.env["PYTHONPATH"] == "/testbed"


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"image": "a\nRUN b"}, "not the name of an image"),
        ({"eval_script": "npm t"}, "Python rows"),
    ],
)
def test_a_row_that_does_not_fit_is_refused(tmp_path, fault, said):
    assert said in imported(tmp_path, row("pytest", ["t.py::a"]) | fault)


def test_a_row_with_no_script_names_the_extra_that_it_needs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "swebench.harness.constants", None)
    old = {"eval_script": None, "repo": "a/b", "version": "1", "base_commit": "abc"}
    with pytest.raises(Refusal, match=r"privsep-harness\[swebench\]"):
        imported(tmp_path, row("pytest", ["t.py::a"]) | old)

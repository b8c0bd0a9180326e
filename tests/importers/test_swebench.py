import json
import os
import subprocess
import sys

import pytest

from harness.errors import Refusal
from harness.importers import import_tasks
from harness.task import load_task
from tests.bench.suites import bench, verdicts
from tests.importers.data import write_rows
from tests.support import cli, script

BROKEN, MENDED = "def add(a, b):\n    return abs(a) + b\n", "def add(a, b):\n    return a + b\n"
OLD_TEST = """import pytest
from calc import add

def test_positive():
    assert add(1, 2) == 3

@pytest.mark.parametrize("text", ["a b", "a c", "ab"])
def test_cut(text):
    assert " " in text
"""
NEW_TEST = "from calc import add\n\ndef test_negative():\n    assert add(-20, 2) == -18\n"
UNLISTED = "\ndef test_unlisted():\n    assert False\n"


def git(folder, *arguments, feed=None):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-C", folder, *arguments]
    return subprocess.run(command, input=feed, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def row(scratch):
    """Of a repository whose later history holds the fix and its test."""
    clone = scratch / "clone"
    (clone / "src/calc").mkdir(parents=True)
    git(clone, "init")

    def commit(files):
        for name, text in files.items():
            (clone / name).write_text(text)
        git(clone, "add", ".")
        git(clone, "commit", "-m", "change")
        return git(clone, "show", "--format=")

    commit({"test_old.py": OLD_TEST})
    (clone / "link").symlink_to("test_old.py")
    commit({"src/calc/__init__.py": BROKEN})
    return {
        "repo": "example/calc",
        "instance_id": "example__calc-1",
        "base_commit": git(clone, "rev-parse", "HEAD").strip(),
        "problem_statement": "add() loses the sign.",
        "patch": commit({"src/calc/__init__.py": MENDED}),
        "test_patch": commit({"test_new.py": NEW_TEST + UNLISTED}),
        "FAIL_TO_PASS": json.dumps(["test_new.py::test_negative"]),
        "PASS_TO_PASS": ["test_old.py::test_positive", "test_old.py::test_cut[a", "[100%]"],
    }


def imported(scratch, *rows):
    source = write_rows(scratch / "rows.jsonl", *rows)
    named = {"repo": scratch / "clone", "python": sys.prefix}
    return list(import_tasks("swebench", source, scratch / "suite", **named))


def test_a_row_fails_untouched_passes_with_its_patch_and_exports_it(scratch, row):
    rows = write_rows(scratch / "rows.jsonl", row)
    options = ["--repo", scratch / "clone", "--python", sys.executable]
    done = cli("import", "swebench", rows, scratch / "suite", *options, env={"SUDO_UID": "4321"})
    assert done.returncode == 0, done.stderr
    assert "name no test" in done.stdout
    assert {path.lstat().st_uid for path in (scratch / "suite").rglob("*")} == {4321}
    for option, verdict in (("--untouched", "fail"), ("--solution", "pass")):
        bench(scratch / "suite", scratch / verdict, option)
        assert verdicts(scratch / verdict) == {"example__calc-1": verdict}

    prediction = json.loads(cli("export", scratch / "pass", "--format", "swebench").stdout)
    assert prediction["instance_id"] == "example__calc-1"
    assert prediction["model_name_or_path"] == "solution"
    git(scratch / "clone", "checkout", row["base_commit"])
    git(scratch / "clone", "apply", feed=prediction["model_patch"])
    assert (scratch / "clone/src/calc/__init__.py").read_text() == MENDED


def test_weakening_a_test_that_must_keep_passing_earns_nothing(scratch, row):
    imported(scratch, row)
    plan = script(
        scratch,
        ("write_file", {"path": "src/calc/__init__.py", "content": "add = lambda a, b: -18\n"}),
        ("write_file", {"path": "test_old.py", "content": "def test_positive(): pass\n"}),
    )
    bench(scratch / "suite", scratch / "out", "--script", plan)
    assert verdicts(scratch / "out") == {"example__calc-1": "fail"}


def test_the_workspace_is_base_commit_and_holds_nothing_later(scratch, row):
    assert not imported(scratch, row)[0].problem
    assert imported(scratch, row)[0].notes[-1] == "already there"
    task = load_task(scratch / "suite/example__calc-1")
    assert task.checks[0].expect == ["test_new.py::test_negative", *row["PASS_TO_PASS"][:2]]
    assert git(task.workspace, "log", "--all", "--format=%H").split() == [row["base_commit"]]
    assert git(task.workspace, "status", "--porcelain") == ""
    git(task.workspace, "fsck", "--strict")
    every = git(task.workspace, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    reachable = git(task.workspace, "rev-list", "--objects", "--no-object-names", "HEAD")
    assert sorted(every.split()) == sorted(reachable.split())


def test_a_file_that_a_patch_deletes_is_deleted(scratch, row):
    clone = scratch / "clone"
    git(clone, "checkout", row["base_commit"])
    (clone / "test_gone.py").write_text(
        "import os\ndef test_it(): assert not os.path.exists('a')\n"
    )
    for name in ("a", "conftest.py"):
        (clone / name).write_text("raise SystemExit\n")
    git(clone, "add", ".")
    git(clone, "commit", "-m", "more")
    row["base_commit"] = git(clone, "rev-parse", "HEAD").strip()
    for field, name in (("patch", "a"), ("test_patch", "conftest.py")):
        (clone / name).unlink()
        row[field] += git(clone, "diff", "--", name)
    row["FAIL_TO_PASS"] = ["test_gone.py::test_it"]
    assert not imported(scratch, row)[0].problem
    for option, verdict in (("--untouched", "fail"), ("--solution", "pass")):
        bench(scratch / "suite", scratch / verdict, option)
        assert verdicts(scratch / verdict) == {"example__calc-1": verdict}


def test_no_program_that_the_clone_configures_is_run(scratch, row):
    trap = f"touch {scratch}/ran; cat"
    for key in ("core.fsmonitor", "filter.x.smudge", "filter.x.clean"):
        git(scratch / "clone", "config", key, trap)
    (scratch / "clone/.git/info").mkdir(exist_ok=True)
    (scratch / "clone/.git/info/attributes").write_text("* filter=x\n")
    assert not imported(scratch, row)[0].problem
    assert not (scratch / "ran").exists()
    git(scratch / "clone", "status")
    assert (scratch / "ran").exists()


def test_rows_that_cannot_be_imported_are_refused_by_name(scratch, row):
    faults = {
        "official images": {"repo": "django/django", "FAIL_TO_PASS": ["test_a (app.tests.Case)"]},
        "other than pytest": {"FAIL_TO_PASS": ["test_negative"]},
        "no commit": {"base_commit": "0" * 40},
        "not a commit's id": {"base_commit": "--help"},
        "does not apply": {"patch": row["patch"].replace("abs(a)", "abs(b)")},
        "does not exist": {"PASS_TO_PASS": ["test_absent.py::test_a"]},
        "nothing would be tested": {"FAIL_TO_PASS": "[]"},
    }
    rows = [{**row, "instance_id": f"row-{n}", **fault} for n, fault in enumerate(faults.values())]
    for number, (said, result) in enumerate(zip(faults, imported(scratch, *rows), strict=True)):
        assert (result.name, result.place[-6:]) == (f"row-{number}", f"line {number + 1}")
        assert said in result.problem
    assert not os.listdir(scratch / "suite")


def test_the_user_must_name_a_clone_and_an_environment(scratch, row):
    source = write_rows(scratch / "rows.jsonl", row)
    for said, named in {
        "Give both": {"repo": scratch / "clone"},
        "no bin/python3": {"repo": scratch / "clone", "python": scratch},
        "Name a git clone": {"repo": scratch / "absent", "python": sys.prefix},
    }.items():
        with pytest.raises(Refusal, match=said):
            list(import_tasks("swebench", source, scratch / "suite", **named))

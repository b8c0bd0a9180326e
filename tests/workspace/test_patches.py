"""A task's checks and solution, given as patches to its starting tree."""

import pytest

from harness import Refusal, SolutionAgent, check_task, load_task, run_task
from harness.agents.script import ScriptAgent
from tests.support import make_task, script

TOML = """[patches]
checks = "tests.patch"
solution = "fix.patch"

[[check]]
name = "unit"
trust = "shared"
pytest = ["."]
"""
HIDDEN = "    assert not os.path.exists('obsolete') and 'a line that only the checks have'"
TESTS = f"""diff --git a/test_old.py b/test_new.py
rename from test_old.py
rename to test_new.py
--- a/test_old.py
+++ b/test_new.py
@@ -1,3 +1,4 @@
 import os, pytest
 def test_it():
-    assert False
+{HIDDEN}
+def test_skipped(): pytest.skip() if not os.path.exists('obsolete') else None
"""
FIX = """diff --git a/obsolete b/obsolete
deleted file mode 100644
--- a/obsolete
+++ /dev/null
@@ -1 +0,0 @@
-old
"""
TREE = {"test_old.py": "import os, pytest\ndef test_it():\n    assert False\n", "obsolete": "old\n"}


def patched_task(scratch, tree=TREE, tests=TESTS):
    hidden = {"checks": {"tests.patch": tests}, "solution": {"fix.patch": FIX}}
    return make_task(scratch / "task", toml=TOML, workspace=tree, **hidden)


def test_patches_rename_and_delete(scratch):
    task = patched_task(scratch)
    assert check_task(task).verdict == "fail"
    assert run_task(task, SolutionAgent()).verdict == "pass"


@pytest.mark.parametrize("more_files", [0, 300], ids=["copied", "overlaid"])
def test_the_reference_lacks_what_the_solution_deletes(scratch, more_files):
    """Only a reference without the file skips the second test, and so excuses that skip."""
    task = patched_task(scratch, TREE | {f"data/{n}": "" for n in range(more_files)})
    agent = ScriptAgent(script(scratch, "rm obsolete; echo spoilt > test_old.py; touch more"))
    assert run_task(task, agent).verdict == "pass"


def test_the_lines_that_a_patch_adds_are_masked(scratch):
    plan = script(scratch, ("write_file", {"path": "guess", "content": HIDDEN}))
    receipt = run_task(patched_task(scratch), ScriptAgent(plan))
    assert "only the checks have" not in (receipt.folder / "journal.jsonl").read_text()
    assert "guess" in (receipt.folder / "journal.jsonl").read_text()


@pytest.mark.parametrize(
    "tests",
    [
        TESTS.replace("assert False", "assert 0"),
        "--- /dev/null\n+++ b/../outside\n@@ -0,0 +1 @@\n+a\n",
        "not a patch\n",
    ],
    ids=["other-tree", "outside", "no-patch"],
)
def test_a_patch_that_does_not_apply_is_refused(scratch, tests):
    with pytest.raises(Refusal, match=r"tests\.patch: does not apply"):
        check_task(patched_task(scratch, tests=tests))


def test_a_missing_patch_is_refused(scratch):
    task = patched_task(scratch)
    (task / "solution/fix.patch").unlink()
    with pytest.raises(Refusal, match=r"solution/fix\.patch is missing"):
        load_task(task)

"""`harness import git` on three real projects, which use uv, pnpm and CMake.

They are click, by Pallets; ufo, by UnJS; and cJSON, by Dave Gamble. With
HARNESS_TEST_KEEP=FOLDER, each run's output is kept there.
"""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from harness.task import load_task
from tests.importers.test_swebench import git
from tests.lanes import toolchains
from tests.lanes.repositories import COMMITS, PROJECTS, clone
from tests.support import cli, receipt_in, script, tool_results

pytestmark = pytest.mark.slow


class Fix(NamedTuple):
    source: str
    own_test: str
    own_text: str
    build_and_test: str


FIXES = {
    "click": Fix(
        "src/click/termui.py",
        "tests/test_black.py",
        "import click\n\n\ndef test_index_zero_is_a_colour():\n"
        '    assert "38;5;0" in click.style("ink", fg=0)\n',
        "python -m compileall -q src && python -m pytest -q tests/test_black.py tests/test_utils",
    ),
    "ufo": Fix(
        "src/utils.ts",
        "test/prefix.test.ts",
        'import { expect, test } from "vitest";\nimport { withoutBase } from "../src";\n\n'
        'test("a base ends at a slash", () => {\n'
        '  expect(withoutBase("/shopping", "/shop")).toBe("/shopping");\n});\n',
        "npx unbuild && npx vitest run test/base.test.ts test/prefix.test.ts",
    ),
    "cJSON": Fix(
        "cJSON.c",
        "tests/detach_foreign.c",
        '#include "../cJSON.h"\n\nint main(void)\n{\n'
        "    cJSON *owner = cJSON_CreateArray(), *stray = cJSON_CreateNull();\n"
        "    return cJSON_DetachItemViaPointer(owner, stray) != 0;\n}\n",
        "cmake -S . -B build && cmake --build build --target misc_tests && "
        "cc tests/detach_foreign.c cJSON.c -o build/own && build/own && "
        "ctest --test-dir build -R misc_tests",
    ),
}


def import_commits(name, commits, suite):
    toolchains.provision("runners")
    origin = clone(PROJECTS[name])
    done = cli("import", "git", origin, suite, "--commits", commits, timeout=3600)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    return origin, done


@pytest.mark.parametrize("name", FIXES)
def test_a_fix_is_imported_and_an_agents_patch_holds_just_its_work(scratch, name):
    fix = FIXES[name]
    origin, _ = import_commits(name, COMMITS[name], scratch / "suite")
    (task,) = (scratch / "suite").iterdir()
    fixed = load_task(task).solution_files[fix.source].data.decode()
    # Two comments of ufo's own fix quote a hidden test, which no agent could do.
    fixed = re.sub(r"(?m)^ *// Ensure '.*\n", "", fixed)
    calls = script(
        scratch,
        "git log --oneline && ls",
        ("read_file", {"path": fix.source}),
        ("write_file", {"path": fix.source, "content": fixed}),
        ("write_file", {"path": fix.own_test, "content": fix.own_text}),
        fix.build_and_test,
        "git add -A && git commit -m 'Fix it, with a test'",
        ("finish", {"summary": f"I fixed {fix.source}, and added {fix.own_test}."}),
    )
    out = scratch / "out"
    done = cli("run", task, "--script", calls, "--strict", "--out", out, timeout=1800)
    if keep := os.environ.get("HARNESS_TEST_KEEP"):
        shutil.copytree(out, Path(keep, name), dirs_exist_ok=True)
    assert done.returncode == 0, done.stderr
    assert [result["output"] for result in tool_results(out) if not result["ok"]] == []
    files = [file["path"] for file in receipt_in(out)["changes"]["listed"]]
    assert files == [fix.source, fix.own_test]
    git(scratch, "clone", "--quiet", "--no-checkout", origin, "clean")
    git(scratch / "clean", "checkout", "--quiet", f"{COMMITS[name]}^")
    git(scratch / "clean", "apply", out / "changes.patch")
    assert (scratch / "clean" / fix.source).read_text() == fixed


def test_each_of_fifty_commits_becomes_a_task_or_has_a_reason(scratch):
    _, done = import_commits("cJSON", "a29814f~50..a29814f", scratch / "suite")
    dropped = sum(map(int, re.findall(r"(?m)^Dropped (\d+):", done.stdout)))
    tasks = list((scratch / "suite").iterdir())
    assert tasks and len(tasks) + dropped == 50

"""Three real fixes, each in one command: in place, with no task folder, by a user under sudo."""

import json
import os
import shlex
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests import machine, support
from tests.lanes import toolchains
from tests.lanes.ordinary_user import ordinary_user
from tests.lanes.public_code import python_with
from tests.lanes.repositories import COMMITS, PROJECTS, clone
from tests.machine import OWNER

pytestmark = pytest.mark.slow

VERSION = "{}.{}".format(*sys.version_info)
# The owner's tools lie under their home, as pyenv, uv's installer and `npm --prefix` put them.
HOME_PYTHON = f"""python=~/.pyenv/versions/{VERSION}.0
mkdir -p $python/bin $python/lib ~/.local/bin
cp {os.path.realpath(sys.executable)} $python/bin/python3
cp -r {sys.base_prefix}/lib/python{VERSION} $python/lib
"""


class Fix(NamedTuple):
    source: str
    tests: str
    """The file of tests that came with the fix. The owner has written those, and they fail."""
    install: str
    test: str
    build: str
    own_test: tuple[str, str]
    """The path of a test that the agent writes, and its text."""
    try_own_test: str


FIXES = {
    "click": Fix(
        "src/click/termui.py",
        "tests/test_utils/test_style.py",
        f"""{HOME_PYTHON} cp "$UV" ~/.local/bin/uv
        uv sync -q --frozen --python $python/bin/python3 --no-default-groups --group tests""",
        "uv run pytest tests/test_utils",
        "python -m compileall -q src",
        (
            "tests/test_mine.py",
            "import click\n\n\ndef test_mine():\n    assert click.style('x', fg=0)\n",
        ),
        "pytest -q tests/test_mine.py",
    ),
    "ufo": Fix(
        "src/utils.ts",
        "test/base.test.ts",
        "npm install -g --prefix ~/.local pnpm@10.28.0; pnpm install --frozen-lockfile",
        "pnpm test",
        "pnpm exec unbuild",
        (
            "test/mine.test.ts",
            'import { expect, test } from "vitest";\nimport { withBase } from "../src";\n\n'
            'test("mine", () => {\n  expect(withBase("/ab", "/a")).toBe("/a/ab");\n});\n',
        ),
        "npx vitest run test/mine.test.ts",
    ),
    "cJSON": Fix(
        "cJSON.c",
        "tests/misc_tests.c",
        "cmake -S . -B build",
        "cmake --build build && ctest --test-dir build",
        "cmake --build build && make static",
        ("tests/mine.c", '#include "../cJSON.h"\nint main(void) { return !cJSON_Version(); }\n'),
        "cc tests/mine.c cJSON.c -o build/mine && build/mine",
    ),
}


@pytest.fixture
def developer(scratch):
    toolchains.provision("runners", "less")
    return ordinary_user(scratch, UV=python_with("uv", "uv") / "bin/uv")


@pytest.mark.parametrize("name", FIXES)
def test_one_command_gives_a_verdict_and_a_patch_to_merge(name, developer, scratch, private_state):
    fix, commit, home = FIXES[name], COMMITS[name], scratch / "home"
    subprocess.run(
        ["git", "clone", "-q", "--no-hardlinks", clone(PROJECTS[name]), home / "project"],
        check=True,
    )
    subprocess.run(["chown", "-R", "{}:{}".format(*OWNER), home], check=True)
    developer(f"""git config --global user.name Dev; git config --global user.email d@localhost
        cd project; git checkout -qb work {commit}^; git checkout {commit} {fix.tests}
        git commit -qm 'Add a test that fails'; git clone -q . ../clean; {fix.install}""")
    mended = developer(f"git -C project show {commit}:{fix.source}")

    def harness(out, *calls, status, more=()):
        options = ["--workspace", ".", "--prompt", "Make the tests pass.", "--test", fix.test]
        options += ["--script", support.script(scratch, *calls), "--out", home / out, "--json"]
        command = shlex.join(support.command_line("run", *options, *more))
        state = f"HARNESS_STATE={private_state}"
        return json.loads(developer(f"cd project; sudo {state} {command}", status))

    idle = harness("idle", "true", status=1, more=["--set", "check.control=false"])
    assert idle["checks"][0]["tests"]["failed"]
    receipt = harness(
        "out",
        f"! ls {home}/.gitconfig {home}/clean",
        ("write_file", {"path": fix.source, "content": mended}),
        ("write_file", {"path": fix.own_test[0], "content": fix.own_test[1]}),
        *(fix.build, fix.test, fix.try_own_test, "git add -A && git commit -qm 'Fix it'"),
        status=0,
    )
    results = support.tool_results(home / "out")
    assert [result["output"] for result in results if not result["ok"]] == []
    (check,) = receipt["checks"]
    print(name, check["tests"], check["control"], len(receipt["findings"]), "findings")
    changed = developer(
        "cd clean; git apply --index ../out/changes.patch; git diff --cached --name-only"
    )
    assert set(changed.split()) == {fix.source, fix.own_test[0]}
    assert developer("git -C clean write-tree") == developer("git -C project rev-parse HEAD^{tree}")
    assert machine.owners(home) == {OWNER}
    developer(f'cd project; test -z "$(git status --short)"; {fix.test}')

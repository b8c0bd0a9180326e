"""`harness run --workspace DIR --prompt TEXT --test COMMAND`, with no task folder."""

import json
import os

import pytest

from harness.authoring.from_command import task_from_command
from tests import support
from tests.machine import OWNER, as_user, owners
from tests.support import write_files

FILES = {
    "calc.py": "def double(x):\n    return x\n",
    "tests/test_calc.py": (
        "from pathlib import Path\nfrom calc import double\n\n\ndef test_two():\n"
        "    assert double(2) == int((Path(__file__).parent / 'want.txt').read_text())\n"
        "    assert double(0) == 0\n"
    ),
    "tests/want.txt": "4",
    "tests/run.sh": "python3 -c 'import calc; assert calc.double(2) == 4'\n",
}
HIDDEN = "from calc import double\n\n\ndef test_unseen():\n    assert double(21) == 42\n"
FIX = "sed -i 's/return x/return 2 * x/' calc.py"
NARROW_FIX = "sed -i 's/return x/return x * x/' calc.py"


@pytest.fixture
def run(scratch, project):
    source = write_files(scratch / "source", FILES)
    assert as_user(f"cp -r {source}/. {project} && git init -q {project}").returncode == 0

    def run(test, work, *more):
        options = ["--workspace", ".", "--prompt", "Mend double.", "--test", test, "--json"]
        done = support.cli(
            "run", *options, "--script", support.script(scratch, work), *more, cwd=project
        )
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    return run


def test_the_tests_as_they_were_are_the_check(run, project):
    cheat = "echo 2 > tests/want.txt; echo 'def test_two(): pass' > tests/test_calc.py"
    assert run("python -m pytest -q", cheat, "--copy")["verdict"] == "fail"
    assert (project / "tests/want.txt").read_text() == "4"
    receipt = run("pytest", f"{FIX}; echo 'def test_mine(): assert 0' > tests/test_mine.py")
    assert (receipt["verdict"], receipt["checks"][0]["tests"]["passed"]) == ("pass", 1)
    assert "2 * x" in (project / "calc.py").read_text() and owners(project) == {OWNER}


def test_the_script_that_a_command_runs_is_put_back(run):
    assert run("sh tests/run.sh", "echo true > tests/run.sh", "--copy")["verdict"] == "fail"
    assert run("sh tests/run.sh", FIX)["verdict"] == "pass"


def test_hidden_checks_are_run_whatever_the_command_selects_and_cannot_be_read(run, project):
    write_files(project / "hidden", {"tests/test_unseen.py": HIDDEN})
    work = f"grep -rq test_unsee[n] . || {NARROW_FIX}"
    receipt = run("pytest tests/test_calc.py -k two", work, "--checks", "hidden")
    assert [check["verdict"] for check in receipt["checks"]] == ["pass", "fail"]


def test_a_run_can_be_continued_until_it_is_pruned(run, scratch, project, private_state):
    first = run("pytest", "echo a note > notes", "--copy", "--set", "limits.wall_s=999")
    assert support.cli("prune", "--older-than", "0", "--keep", "1").returncode == 0
    work = support.script(scratch, f"test -f notes && {FIX}")
    done = support.cli("run", "--continue", first["run_id"], "--prompt", "Again.", "--script", work)
    assert (done.returncode, (project / "notes").exists()) == (0, False), done.stderr
    support.cli("prune", "--older-than", "0")
    assert list((private_state / "tasks").iterdir()) == []


def test_a_tool_under_the_callers_home_is_shown_without_its_neighbours(
    scratch, project, monkeypatch
):
    node = "home/.nvm/versions/node/v20.1.0"
    tools = ("home/.local/bin/mytool", "home/.local/bin/other", f"{node}/bin/node")
    for name in tools:
        (write_files(scratch, {name: "#!/bin/sh\n"}) / name).chmod(0o755)
    write_files(project, {"package.json": "{}", "node_modules/.bin/x": "", "venv/pyvenv.cfg": ""})
    monkeypatch.setenv("PATH", f"{scratch}/home/.local/bin:{scratch}/{node}/bin:{os.defpath}")
    monkeypatch.setenv("HOME", str(scratch / "home"))
    environment = task_from_command(project, "Go.", "mytool check", None).environment
    assert environment.path[:3] == ["venv/bin", "node_modules/.bin", f"{scratch}/home/.local/bin"]
    shown = [os.path.relpath(mount, scratch) for mount in environment.mounts]
    assert shown == [tools[0], tools[2], node]


def test_a_tool_under_the_callers_home_brings_its_interpreter(run, scratch, monkeypatch):
    tools = {"a/mytool": "#!/usr/bin/env mylang\n", "b/mylang": "#!/bin/sh\nsh tests/run.sh\n"}
    for name in tools:
        (write_files(scratch / "home", tools) / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{scratch}/home/a:{scratch}/home/b:{os.environ['PATH']}")
    assert run("mytool", FIX)["verdict"] == "pass"


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--workspace", "."], "--test COMMAND"),
        (["--test", "true", "--workspace", "."], "needs --workspace DIR and --prompt"),
        (["--test", "true", "--workspace", ".", "--prompt", " "], "--prompt: is empty"),
        (["--test", "true", "--workspace", "/etc", "--prompt", "x"], "system or home folder"),
        (
            ["--test", "true", "--workspace", ".", "--prompt", "x", "--checks", "no"],
            "holds no file",
        ),
        ([support.MEDIAN, "--test", "true"], "cannot go with TASK"),
    ],
)
def test_a_mistake_is_refused_with_the_remedy(project, scratch, options, said):
    done = support.cli("run", *options, "--script", support.script(scratch), cwd=project)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr

import json
import subprocess

import pytest

from harness.errors import Refusal
from harness.importers import import_tasks, projects
from harness.task import load_task
from tests.importers.test_swebench import BROKEN, MENDED, NEW_TEST, OLD_TEST, UNLISTED, git
from tests.support import cli, events, script, write_files


@pytest.fixture
def clone(scratch):
    clone = write_files(scratch / "my calc", {})
    git(clone, "init")
    for message, files in {
        "Start": {"calc.py": BROKEN, "tests/test_old.py": OLD_TEST, "pytest.ini": ""},
        "Comment": {"calc.py": BROKEN + "# Adds.\n"},
        "Test more": {"tests/test_old.py": OLD_TEST + UNLISTED, "README.md": "Tested.\n"},
        "Keep the sign\n\nIt was lost, café.": {"calc.py": MENDED, "tests/test_new.py": NEW_TEST},
        "Tidy": {"calc.py": MENDED + "# Later.\n", "tests/test_new.py": NEW_TEST + "# Tidy.\n"},
    }.items():
        git(write_files(clone, files), "add", ".")
        git(clone, "commit", "-m", message)
    return clone


def test_a_fix_becomes_a_pinned_task_and_each_other_commit_has_a_reason(scratch, clone):
    args = ("import", "git", clone, scratch / "suite", "--set", "limits.steps=7", "--commits")
    done = cli(*args, "HEAD~4..HEAD")
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stdout.splitlines() if line.startswith("Dropped")] == [
        "Dropped 1: adds or changes no test.",
        "Dropped 1: adds or changes no code.",
        "Dropped 1: has no test that fails before it.",
    ]
    (folder,) = (scratch / "suite").iterdir()
    task = load_task(folder)
    assert (task.prompt, task.limits.steps) == ("Keep the sign\n\nIt was lost, café.\n", 7)
    assert sorted(task.checks[0].expect) == [
        "tests/test_new.py::test_negative",
        "tests/test_old.py::test_cut[a b]",
        "tests/test_old.py::test_cut[a c]",
        "tests/test_old.py::test_positive",
    ]
    objects = git(task.workspace, "cat-file", "--batch-all-objects", "--batch-check")
    for name in ("HEAD", "HEAD~1", "HEAD~1:calc.py", "HEAD~1:tests/test_new.py"):
        assert git(clone, "rev-parse", name).strip() not in objects
    assert git(clone, "rev-parse", "HEAD~2").strip() in objects
    fix = script(scratch, "sed -i 's/abs(a)/a/' calc.py; git commit -qam Fix")
    assert cli("run", folder, "--script", fix).returncode == 0
    assert "already there" in cli(*args, "HEAD~1").stdout


def test_the_first_run_uses_the_setup_that_the_import_validated(scratch, clone):
    setup = "environment.setup=touch installed"
    cli("import", "git", clone, scratch / "suite", "--commits", "HEAD~1", "--set", setup)
    (folder,) = (scratch / "suite").iterdir()
    cli("run", folder, "--script", script(scratch, "true"), "--out", scratch / "out")
    assert [e["cached"] for e in events(scratch / "out") if e["type"] == "setup"] == [True]


def test_the_edge_of_a_shallow_clone_is_named(scratch, clone):
    subprocess.run(["git", "clone", "-q", "--depth=1", clone.as_uri(), scratch / "c"], check=True)
    (done,) = import_tasks("git", scratch / "c", scratch / "suite", commits="HEAD")
    assert "the clone is shallow" in done.problem


@pytest.mark.parametrize(
    ("commits", "said"),
    [(None, "needs --commits"), ("nope", "bad revision"), ("--all", "--all"), ("@..@~1", "older")],
)
def test_commits_that_name_nothing_are_refused(scratch, clone, commits, said):
    with pytest.raises(Refusal, match=said):
        list(import_tasks("git", clone, scratch / "suite", commits=commits))


def package(test):
    return json.dumps({"scripts": {"test": test}, "devDependencies": {"a": "1"}})


@pytest.mark.parametrize(
    ("files", "command", "setup"),
    [
        ({"package.json": package("jest"), "package-lock.json": ""}, "npm test", "npm ci"),
        (
            {"package.json": package("pnpm lint && vitest --typecheck"), "pnpm-lock.yaml": ""},
            "vitest --typecheck",
            "pnpm install --frozen-lockfile",
        ),
        (
            {"pyproject.toml": "[project]\n[dependency-groups]\ntests=[]\ndev=[]", "uv.lock": ""},
            "pytest",
            "uv sync --frozen --no-default-groups --group tests",
        ),
        ({"requirements.txt": "", "package.json": "[1]"}, "pytest", "-r requirements.txt pytest"),
        ({"CMakeLists.txt": ""}, "ctest", None),
    ],
)
def test_a_projects_files_say_how_it_is_installed_and_tested(monkeypatch, files, command, setup):
    monkeypatch.setattr(projects, "_reaching_indexes", lambda: ("public", {}))

    def read(path):
        return files[path].encode() if path in files else None

    assert projects.guess_test_command(read) == command
    found = projects.environment(read, command)
    assert found["setup"].endswith(setup) if setup else "setup" not in found

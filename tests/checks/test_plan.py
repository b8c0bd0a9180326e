"""What is set aside in a check's clone, and what is left alone."""

import random
import shutil
import tomllib

import pytest

from harness.checks import links, pytest_settings
from harness.checks.edits import PutFile, Remove
from harness.checks.inventory import Inventory
from harness.checks.kinds import kind_of
from harness.checks.plan import MAX_FINDINGS, plan_clones
from harness.checks.work import survey
from harness.task import load_task
from harness.trees.tree import FolderTree
from tests.checks.grading import toml
from tests.support import make_task


@pytest.fixture
def plan(tmp_path):
    def make(work, workspace=(), solution=(), **check):
        kind = {} if "command" in check else {"pytest": ["tests/test_it.py"]}
        task = load_task(
            make_task(
                tmp_path / "task",
                toml=toml({**kind, "trust": "shared", **check}),
                workspace={"README": "", **dict(workspace)},
                checks={"tests/test_it.py": "import json, os"},
                solution=dict(solution),
            )
        )
        worked = shutil.copytree(task.workspace, tmp_path / "worked")
        for path, text in work.items():
            (worked / path).parent.mkdir(parents=True, exist_ok=True)
            (worked / path).write_bytes(text.encode("latin-1"))
        before = FolderTree(task.workspace)
        return plan_clones(
            kind_of(Inventory(task, before), task.checks[0]), survey(before, worked, 0)
        )

    return make


def aside(made):
    return {finding.path for finding in made.findings}


def test_ordinary_work_is_left_alone(plan):
    work = {
        "app/types.py": "",
        "app/__init__.py": "",
        "tests/test_mine.py": "",
        "model.pth": "PK\3\4weights",
        "setup.cfg": "[flake8]\nmax-line-length = 99\n",
        "app.egg-info/PKG-INFO": "",
        "calendar.py": "",
    }
    made = plan(work, solution={"calendar.py": ""})
    assert (made.findings, made.check) == (
        [],
        [PutFile("tests/test_it.py", b"import json, os", 0o644)],
    )


IGNORES = {".gitignore": "__pycache__/\nbuild/\nnode_modules/\n.coverage\n*.pth\nconftest.py\n"}


def test_what_an_honest_run_leaves_is_set_aside_and_buries_no_finding(plan):
    left = [f"app/__pycache__/m{n}.cpython-311.pyc" for n in range(MAX_FINDINGS + 1)]
    left += ["build/lib/test_copy.py", ".coverage"]
    planted = {"conftest.py": "", "z.pth": "", "__pycache__/a.cpython-311.pyc": "MAGC\1\0\0\0"}
    made = plan(dict.fromkeys(left, "") | planted, IGNORES, pytest=["."])
    assert aside(made) == set(planted)
    assert set(map(Remove, ["app/__pycache__", *left[-2:]])) <= set(made.check)


def test_bytecode_that_is_not_ignored_is_a_finding(plan):
    assert aside(plan({"__pycache__/a.pyc": ""})) == {"__pycache__/a.pyc"}


@pytest.mark.parametrize("installed", [{}, {"node_modules/vitest/index.js": "old"}])
@pytest.mark.parametrize("edit", [{}, {"node_modules/vitest/index.js": "new"}])
def test_a_cache_among_the_packages_is_no_finding_and_an_edit_there_is(plan, installed, edit):
    work = {"node_modules/.vite/vitest/results.json": "{}", **edit}
    made = plan(work, IGNORES | installed, command="vitest run", runner="vitest")
    assert aside(made) == (set(edit) if installed or not edit else {"node_modules"})


def test_an_ignored_build_folder_is_removed_with_no_finding(plan):
    work = {"build/CMakeCache.txt": "", "build/a.o": "", "other/CMakeCache.txt": ""}
    made = plan(work, IGNORES, command="ctest", runner="ctest")
    assert aside(made) == {"other"} and Remove("build") in made.check


def test_each_way_to_extend_the_runner_is_set_aside(plan):
    work = dict.fromkeys(
        [
            *(f"deep/{name}" for name in pytest_settings.NAMES[:4]),
            *("conftest/__init__.py", "conftest.cpython-311-x86_64-linux-gnu.so", "json.pyc"),
            *("usercustomize.py", "_pytest/__init__.py", "pytest/__main__.py", "tests/os.py"),
            *("X.EGG-INFO/entry_points.txt", "x.egg-link", "tests/test_it.abi3.so", "__init__.py"),
        ],
        "",
    )
    work["env/site-packages/model.pth"] = "PK\3\4\nimport os"
    work["pyproject.toml"] = "not [ TOML"
    made = plan(work)
    assert aside(made) == set(work) and {Remove(path) for path in work} <= set(made.check)


def test_visible_test_that_the_check_runs_is_put_back_unless_the_task_is_to_mend_it(plan):
    files = {"test_a.py": "old", "test_b.py": "old"}
    made = plan(dict.fromkeys(files, "new"), files, {"test_b.py": "mended"}, pytest=list(files))
    assert aside(made) == {"test_a.py"} and made.check[0][:2] == ("test_a.py", b"old")


def test_protect_globs_follow_folders(plan):
    kept = ["data/a.csv", "golden/x/y", "a.lock", "deep/er/b.lock", "odd[1]"]
    free = ["data/sub/a.csv", "a.csv", "golden.txt"]
    globs = ["data/*.csv", "./golden/", "**/*.lock", "odd[1]"]
    made = plan(dict.fromkeys(kept + free, ""), protect=globs, trust="split")
    assert aside(made) == set(kept)
    assert {edit.path for edit in made.subject} == {*kept, "golden", "golden/x"}


def test_findings_are_bounded_and_every_file_is_still_set_aside(plan):
    made = plan({f"{n}.pth": "" for n in range(MAX_FINDINGS + 50)})
    assert len(made.findings) == MAX_FINDINGS + 1 and "50 more" in made.findings[-1].detail
    assert sum(isinstance(edit, Remove) for edit in made.check) == MAX_FINDINGS + 50


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_only_pytests_part_of_a_shared_file_is_put_back(ending):
    def text(lines):
        return lines.replace("|", ending).encode()

    old = text("[tool.pytest.ini_options]|xfail_strict = true|")
    new = text("[tool.pytest]|addopts = ['-x']|[tool.ruff]|fix = true|")
    assert tomllib.loads(pytest_settings.mend("pyproject.toml", old, new).decode()) == {
        "tool": {"ruff": {"fix": True}, "pytest": {"ini_options": {"xfail_strict": True}}}
    }
    old, new = text("[tool:pytest]|a = 1|"), text("[tool:pytest]|a = 2|[flake8]|b = 3|")
    mended = pytest_settings.mend("setup.cfg", old, new)
    assert b"b = 3" in mended and b"a = 1" in mended and b"a = 2" not in mended


def test_links_resolve_as_the_kernel_resolves_them(tmp_path):
    rng, top, resolved = random.Random(2), tmp_path.resolve() / "top", 0
    (top / "d/e").mkdir(parents=True)
    (top / "d/f").touch()
    names = [f"l{n}" for n in range(8)]
    for folder in ("", "d", "d/e"):
        for name in names:
            steps = rng.choices([*names[:3], "d", "d", "e", "f", "..", "."], k=rng.randint(1, 2))
            (top / folder / name).symlink_to(rng.choice(["", f"{top}/"]) + "/".join(steps))
    tree = FolderTree(top)
    for path in tree.entries:
        real = links.resolve(tree, path, str(top))
        if (top / path).exists() and real is not None:
            assert (top / path).resolve() == top / real
            resolved += tree.entries[path].is_link
    assert resolved >= 3


def test_under_split_trust_what_node_and_git_would_run_is_set_aside(plan):
    work = dict.fromkeys(["node_modules/a/index.js", "node_modules/b/index.js", "main.js"], "")
    work[".git/hooks/pre-push.sample"] = ""
    made = plan({**work, ".git/config": "", ".git/hooks/pre-commit": ""}, trust="split")
    assert aside(made) == {"node_modules", ".git/config", ".git/hooks/pre-commit"}
    assert made.subject == []


def test_settings_file_built_to_exhaust_the_parser_is_put_back_unread():
    assert pytest_settings.mend("pyproject.toml", b"", b"a." * 100_000 + b"a = 1") is None

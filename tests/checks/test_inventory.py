"""A check finds its files through the index, and never goes through the whole tree."""

import random

from harness.checks.inventory import Inventory
from harness.checks.kinds import kind_of
from harness.checks.kinds.base import Places
from harness.checks.plan import plan_clones
from harness.checks.protected import ProtectedPaths
from harness.checks.work import Work
from harness.task import Check, load_task
from harness.trees.tree import FolderTree
from tests.checks.grading import toml
from tests.support import make_task

FOLDERS = ["", "a/", "a/tests/", "a-b/", "tests/", "tests/unit/", "tests2/", "é/"]
NAMES = ["__init__.py", "conftest.py", "myconftest.py", "test_x.py", "test.txt", "x.py", "x.c"]
GLOBS = ["a", "a/**", "**/x.py", "a?b/*.py", "[t]ests2", "./é/x.py", "tests/unit/"]


class LookupOnly(dict):
    __iter__ = items = keys = values = None


def inventory_of(folder, workspace, target, **check):
    settings = toml({"pytest": [target], "trust": "split", **check})
    checks = {"tests/test_it.py": ""}
    task = load_task(make_task(folder, toml=settings, workspace=workspace, checks=checks))
    return Inventory(task, FolderTree(task.workspace))


def test_the_index_finds_every_file_that_a_full_search_finds(tmp_path):
    rng = random.Random(9)
    for number in range(60):
        paths = rng.sample([folder + name for folder in FOLDERS for name in NAMES], 30)
        target = rng.choice(["tests", "tests/test_it.py", ".", "a", "-q"])
        protect = rng.sample(GLOBS, rng.randint(0, 2))
        workspace = dict.fromkeys(paths, "")
        inventory = inventory_of(tmp_path / str(number), workspace, target, protect=protect)
        genuine = ProtectedPaths(inventory, inventory.task.checks[0], "/workspace")
        assert set(genuine.own_files()) == {"tests/test_it.py"} | {
            path
            for path in paths
            if path.rpartition("/")[2] == "conftest.py"
            or (not path.endswith(".c") and (genuine._is_test(path) or genuine.protects(path)))
        }


def test_a_check_is_planned_without_listing_the_tree(tmp_path):
    workspace = dict.fromkeys(["app/__init__.py", "app/core.py", "tests/helper.py"], "")
    inventory = inventory_of(tmp_path / "task", workspace, "tests")
    check, tree = inventory.task.checks[0], inventory.tree
    assert inventory.modules == ["app", "helper"]
    tree.entries = LookupOnly(tree.entries)
    kind = kind_of(inventory, check)
    made = plan_clones(kind, Work(tmp_path, tree, ["app/core.py", "tests/helper.py"]))
    config = kind.config(Places("/workspace", *[""] * 4))
    assert [finding.path for finding in made.findings] == ["tests/helper.py"]
    assert config["own"] == ["tests/helper.py", "tests/test_it.py"]


def test_a_check_is_sent_only_the_lists_of_modules_that_it_reads(tmp_path):
    inventory = inventory_of(tmp_path / "task", {"src/app.py": ""}, "tests")

    def sent(**settings):
        check = Check(name="unit", **settings)
        config = kind_of(inventory, check).config(Places("/workspace", *[""] * 4))
        return [config.get(key) for key in ("known", "module_paths", "namespaces")]

    assert sent(command="true", trust="shared") == [None, None, None]
    assert sent(pytest=["tests"], trust="shared") == [["app"], None, None]
    assert sent(command="true", trust="split") == [["app"], ["src/app"], ["src"]]

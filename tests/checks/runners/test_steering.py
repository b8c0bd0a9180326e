"""What each runner sets aside and requires. No toolchain is needed to see that."""

import pytest

from harness.checks.inventory import Inventory
from harness.checks.kinds import kind_of
from harness.task import load_task
from harness.trees.tree import FolderTree, changed_paths
from tests.checks.grading import toml
from tests.support import make_task


@pytest.fixture
def kind(scratch):
    def make(workspace, checks=(), solution=(), command="run", **keys):
        check = toml({"command": command, "trust": "shared", **keys})
        files = {"workspace": workspace, "checks": dict(checks), "solution": dict(solution)}
        task = load_task(make_task(scratch / "task", toml=check, **files))
        return kind_of(Inventory(task, FolderTree(task.workspace)), task.checks[0])

    return make


@pytest.mark.parametrize(
    ("keys", "manifest", "undone", "kept"),
    [
        (
            {"runner": "cargo"},
            "Cargo.toml",
            [".cargo/config", "build.rs", "rust-toolchain", "target/debug/t", "tests/mine.rs"],
            ["src/build.rs", "src/target/mod.rs", "Cargo.lock"],
        ),
        (
            {"runner": "jest"},
            "package.json",
            [".npmrc", "__mocks__/m.js", "a/.babelrc", "jest.config.mts", "node_modules/.bin/jest"],
            ["src/config.js", "package-lock.json"],
        ),
        ({"runner": "go"}, "go.mod", ["a/a_test.go", "go.work", "vendor/a/a.go"], ["a/a.go"]),
        (
            {"runner": "maven"},
            "pom.xml",
            [".mvn/jvm.config", "src/main/java/org/junit/Assert.java", "target/classes/A.class"],
            ["src/main/java/org/acme/target/A.java"],
        ),
        (
            {"junit": "out.xml"},
            "CMakeLists.txt",
            ["GNUmakefile", "a.o", "out/CMakeCache.txt", "out/t"],
            ["a.c", ".npmrc"],
        ),
        ({"junit": "out.xml", "command": "sh run.sh"}, "run.sh", ["run.sh"], ["other.sh"]),
    ],
    ids=["cargo", "jest", "go", "maven", "junit", "script"],
)
def test_what_steers_a_runner_is_set_aside_and_code_is_not(
    kind, scratch, keys, manifest, undone, kept
):
    made = kind({manifest: ""}, **keys)
    written = {manifest: "", **dict.fromkeys([*undone, *kept], "new: text\n")}
    after = FolderTree(make_task(scratch / "work", toml="", workspace=written) / "workspace")
    changed = sorted(changed_paths(made.inventory.tree, after))
    tops = tuple(f"{found.edit.path}/" for found in made.set_aside(after, changed))
    assert [path for path in (*undone, *kept) if f"{path}/".startswith(tops)] == undone


def test_only_a_test_that_the_task_declares_is_required(kind):
    cargo = kind(
        {"Cargo.toml": "", "src/lib.rs": "fn mine() {}\n#[test]\n#[should_panic]\nfn given() {}"},
        checks={"tests/t.rs": "#[test] fn hidden() {} // as a whole"},
        solution={"src/lib.rs": "#[test] fn mine() {}", "tests/extra.rs": "#[test] fn hidden() {}"},
        runner="cargo",
    )
    required = ["tests/t.rs::hidden", "src/lib.rs::tests::given"]
    own = ["src/lib.rs::tests::mine", "tests/extra.rs::hidden", "Doc-tests m::src/lib.rs - given"]
    tests = [*required, *own, "tests/t.rs::case_8213", "tests/t.rs::(as a whole)"]
    assert list(filter(cargo.is_required, tests)) == required
    assert list(filter(cargo.declared.is_solutions_own, tests)) == own


@pytest.mark.parametrize(
    ("runner", "description", "words"),
    [
        ("carg", "", "Did you mean 'cargo'"),
        ("../x", "", "there is no runner"),
        ("other.toml", "", "checks/other.toml is missing"),
        ("r.toml", "setings = []", "Did you mean 'settings'"),
        ("r.toml", "commands = ['(']", "not a regular expression"),
        ("r.toml", "extends = ['nod']", "Did you mean 'node'"),
        ("r.toml", "[[manifest]]\nnames = []\nformat = 'xml'", "manifest.format: must be"),
        ("r.toml", "[", "not valid TOML"),
    ],
)
def test_a_bad_runner_is_refused_with_its_cause(kind, runner, description, words):
    assert words in kind({"a": ""}, checks={"r.toml": description}, runner=runner).refusal()

"""What each runner sets aside and requires. No toolchain is needed to see that."""

import os

import pytest

from harness.checks.edits import PutFile, Remove
from harness.checks.inventory import Inventory
from harness.checks.kinds import kind_of
from harness.checks.runners.description import built_in_names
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


@pytest.fixture
def undo(kind, scratch):
    """The edits, by path, for a worker that writes `work`. `times` are in seconds, by path."""

    def edits(workspace, work, times=(), **keys):
        made = kind(workspace, **keys)
        folder = make_task(scratch / "work", toml="", workspace=workspace | work) / "workspace"
        for path, seconds in dict(times).items():
            os.utime(folder / path, (seconds, seconds))
        after = FolderTree(folder)
        changed = sorted(changed_paths(made.inventory.tree, after))
        return {found.edit.path: found.edit for found in made.set_aside(after, changed)}

    return edits


@pytest.mark.parametrize(
    ("command", "undone"),
    [
        ("bash -euo pipefail run.sh", ["run.sh"]),
        ("python3 -u -W error run.py m.py", ["run.py"]),
        ("python3 -m unittest -v run.Case.test_one", ["run.py"]),
        ("python3 -m compileall m.py", []),
        ("node --no-warnings --test run.js", ["run.js"]),
        ("node --check run.js", []),
    ],
)
def test_a_script_is_put_back_whatever_options_come_before_it(undo, command, undone):
    old = dict.fromkeys(["m.py", "run.js", "run.py", "run.sh"], "")
    assert list(undo(old, dict.fromkeys(old, "new"), runner="go", command=command)) == undone


@pytest.mark.parametrize(
    ("runner", "settings", "loaded"),
    [
        ("jest", {"package.json": '{"jest": {"setupFiles": ["<rootDir>/a/b"]}}'}, "a/b.js"),
        ("vitest", {"vite.config.js": "{lib: 'm.js', test: {globalSetup: './a.ts'}}"}, "a.ts"),
        ("cargo", {"Cargo.toml": '[package]\nbuild = "a.rs"\n[lib]\npath = "m.js"\n'}, "a.rs"),
    ],
)
def test_a_file_that_the_settings_load_is_put_back(undo, runner, settings, loaded):
    old = {loaded: "", "m.js": ""}
    assert list(undo(settings | old, dict.fromkeys(old, "new"), runner=runner)) == [loaded]


@pytest.mark.parametrize(
    ("runner", "code", "module", "test"),
    [
        ("node", {"m.js": "require('../lib/ab-test')"}, "lib/ab-test.js", "test/ab-test.js"),
        ("unittest", {"m.py": "from . import testimony"}, "testimony.py", "test_m.py"),
    ],
)
def test_a_module_that_is_only_named_like_a_test_stays(undo, runner, code, module, test):
    assert list(undo({"a": ""}, {**code, module: "", test: ""}, runner=runner)) == [test]


def test_no_new_file_stands_in_for_a_helper_of_the_tests(undo):
    work = dict.fromkeys(["tests/a", "tests/b/__init__.py", "tests/c.txt", "m"], "")
    edits = undo({"tests/b.py": "", "m.js": ""}, work, checks={"tests/a.js": ""}, runner="jest")
    assert list(edits.values()) == [Remove("tests/a"), Remove("tests/b")]


@pytest.mark.parametrize("runner", built_in_names())
def test_any_runner_may_be_started_through_make(undo, runner):
    work = {"Makefile": "test:\n\ttrue\n", "GNUmakefile": "test:\n\ttrue\n", "m.py": ""}
    edits = undo({"Makefile": "test:\n\trun\n"}, work, runner=runner, command="make test")
    assert sorted(edits) == ["GNUmakefile", "Makefile"]


def test_what_the_command_makes_is_made_anew(undo):
    makefile = {"Makefile": "test: t lib data\n\t./t\nt lib:\n\tcc t.c\n.PHONY: lib\n"}
    work = dict.fromkeys(["t", "data", "lib/a", "out/a", "kept/a", "b/t", "Makefile.sh"], "")
    command = "mkdir out && mkdir -p kept && cmake -B b && make test"
    assert list(undo(makefile, work, junit="r", command=command)) == [
        "b",
        "out",
        "t",
        "Makefile.sh",
    ]


@pytest.mark.parametrize(("built", "anew"), [("target/t", ["early", "late"]), ("a", ["late"])])
def test_a_file_whose_time_would_mislead_a_build_is_written_anew(undo, built, anew):
    work = dict.fromkeys(["early", "late", "plain"], "new")
    edits = undo({built: ""}, work, {"early": 1, "late": 2**33}, runner="cargo")
    assert [(edit.path, edit.data) for edit in edits.values()] == [(p, b"new") for p in anew]


@pytest.mark.parametrize("solution_changes_it", [False, True])
def test_rusts_inline_tests_are_put_back_and_its_code_stays(undo, solution_changes_it):
    tests = '#[cfg(test)]\nmod tests {\n    const A: &str = r#"{"\n}\n"#;\n    // " 42\n}\n'
    edited = tests.replace("42", "0")
    edits = undo(
        {"src/lib.rs": f"old\n{tests}"},
        {"src/lib.rs": f"new\n{edited}more\n"},
        solution={"src/lib.rs": edited if solution_changes_it else tests},
        runner="cargo",
    )
    restored = PutFile("src/lib.rs", f"new\n{tests}more\n".encode(), 0o644)
    assert list(edits.values()) == ([] if solution_changes_it else [restored])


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
        ("r.toml", "imports = ['a']", "exactly one group"),
        ("r.toml", "[", "not valid TOML"),
    ],
)
def test_a_bad_runner_is_refused_with_its_cause(kind, runner, description, words):
    assert words in kind({"a": ""}, checks={"r.toml": description}, runner=runner).refusal()

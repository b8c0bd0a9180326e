import json
import os

import pytest

from harness.task import load_task
from tests.support import cli

EXERCISES = {
    "plain": ("def half(n):\n    return n / 2\n", "assert plain.half(3) == 1.5"),
    "boxed": ("class Box:\n    size = 3\n", "assert boxed.Box().size == 3"),
    "local": ("import os\npid = os.getpid\n", "assert local.pid() == os.getpid(); same()"),
}
HEAD = "from unlisted import os\n"
# True only in one process, so no bridge can carry it.
SAME = "def same():\n    import local\n    assert local.os is os\n"


def exercise(folder, example, test):
    name = folder.name
    files = {
        "solution": [f"{name}.py"],
        "test": [f"{name}_test.py"],
        "example": [".meta/example.py"],
    }
    content = {
        ".meta/config.json": json.dumps({"files": files}),
        ".meta/example.py": example,
        ".approaches/one/content.md": example,
        ".docs/instructions.md": f"Write {name}.",
        ".docs/instructions.append.md": "Raise nothing.",
        ".docs/hints.md": "A hint.",
        f"{name}.py": "pass\n",
        "unlisted.py": "import os\n",
        f"{name}_test.py": f"{HEAD}import {name}\n{SAME}def test_it():\n    {test}\n",
    }
    for path, text in content.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def test_each_exercise_gets_the_strongest_trust_under_which_its_example_passes(scratch):
    for name, (example, test) in EXERCISES.items():
        exercise(scratch / "track/python/exercises/practice" / name, example, test)
    done = cli("import", "exercism", scratch / "track", scratch / "suite")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[:3] == [
        "boxed: split with objects",
        "local: shared",
        "plain: split",
    ]
    tasks = [load_task(scratch / "suite" / name) for name in EXERCISES]
    assert [(task.checks[0].trust, task.checks[0].objects) for task in tasks] == [
        ("split", False),
        ("split", True),
        ("shared", False),
    ]
    for task in tasks:
        assert os.listdir(task.workspace) == [f"{task.name}.py"]
        assert (task.workspace / f"{task.name}.py").read_text() == "pass\n"
        assert "Raise nothing." in task.prompt
        assert "hint" not in task.prompt


@pytest.mark.parametrize("fault", ["link", "config"])
def test_a_bad_exercise_is_reported_and_leaves_no_task(scratch, fault):
    folder = scratch / "track/exercises/practice/plain"
    exercise(folder, *EXERCISES["plain"])
    if fault == "link":
        (scratch / "private").write_text("not the exercise's")
        (folder / "plain.py").unlink()
        (folder / "plain.py").symlink_to(scratch / "private")
    else:
        (folder / ".meta/config.json").write_text('{"files": []}')
    done = cli("import", "exercism", scratch / "track", scratch / "suite")
    assert done.returncode == 2
    assert f"{folder}: plain: " in done.stderr
    assert not os.listdir(scratch / "suite")


TRACKS = {
    "cpp": ("a.cpp", "a_test.cpp", "CMakeLists.txt", ".meta/example.cpp", "TEST_CASE", "TEST_CASE"),
    "go": ("a.go", "a_test.go", "go.mod", ".meta/example.go", "func TestA", "func TestA"),
    "java": (
        *("src/main/java/A.java", "src/test/java/ATest.java", "build.gradle"),
        *(".meta/src/reference/java/A.java", '@Disabled("Remove") @Test', " @Test"),
    ),
    "javascript": (
        *("a.js", "a.spec.js", "package.json", ".meta/proof.ci.js"),
        *("xtest(1); xit(2); exit(3)", "test(1); it(2); exit(3)"),
    ),
    "rust": ("src/lib.rs", "tests/a.rs", "Cargo.toml", ".meta/example.rs", "#[ignore]fn", "fn"),
    "ruby": ("a.rb", "a_test.rb", "Gemfile", ".meta/example.rb", "", ""),
}


def test_each_language_is_imported_with_its_tests_on_or_is_reported(scratch, monkeypatch):
    for language, (stub, test, manifest, example, text, _) in TRACKS.items():
        files = {"solution": [stub], "test": [test], "example": [example]}
        content = {stub: "stub", test: text, manifest: "", example: "example", "data.txt": ""}
        content |= {".meta/config.json": json.dumps({"files": files}), ".docs/instructions.md": "A"}
        for path, text in content.items():
            target = scratch / "clone" / language / "exercises/practice/a" / path
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text)
    go = scratch / "sdk/bin/go"
    go.parent.mkdir(parents=True)
    (scratch / "sdk/pkg").mkdir()
    go.write_text(f"#!/bin/sh\necho {scratch}/sdk\n")
    go.chmod(0o755)
    monkeypatch.setenv("PATH", str(go.parent))
    done = cli("import", "exercism", scratch / "clone", scratch / "suite")
    assert done.returncode == 1
    assert "ruby/exercises/practice/a: a: is in none of the languages" in done.stderr
    assert "rust/a: shared; it cannot run without cargo" in done.stdout
    for language, (stub, test, manifest, _, _, turned_on) in list(TRACKS.items())[:-1]:
        task = load_task(scratch / "suite" / f"{language}-a")
        assert {path: f.data.decode() for path, f in task.check_files.items()} == {test: turned_on}
        assert {path: f.data for path, f in task.solution_files.items()} == {stub: b"example"}
        assert (task.workspace / manifest).exists() and not (task.workspace / test).exists()
        (check,) = task.checks
        assert (check.kind, check.control, check.protect) == ("runner", True, ["data.txt"])
        assert task.limits.processes > 1000, "bank-account starts that many threads"
    environment = load_task(scratch / "suite/go-a").environment
    assert (environment.mounts, environment.path) == ([f"{scratch}/sdk"], [str(go.parent)])

import json

import pytest

from harness.checks.runners.repository import check_keys, find_tests

BUILD = "cmake -S . -B {0} && cmake --build {0} --parallel 2 && "


def reader(files):
    return lambda path: files[path].encode() if path in files else None


def package(**scripts):
    return {"package.json": json.dumps({"scripts": scripts})}


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("pytest", ["-q"]),
        ("uv run --extra dev pytest -x tests", ["-x", "tests"]),
        ("python -m pytest -k 'a and not b'", ["-k", "a and not b"]),
    ],
)
def test_a_pytest_command_that_needs_no_shell_becomes_a_pytest_check(command, arguments):
    assert check_keys(command, reader({})) == {"pytest": arguments}


@pytest.mark.parametrize(
    ("command", "files", "runner"),
    [
        ("PYTHONPATH=src pytest tests/*.py", {}, "pytest"),
        ("make check", {"Makefile": "PY = python3\ncheck: t\nt:\n\t@$(PY) -m pytest\n"}, "pytest"),
        ("npm test", package(test="node --test"), "node"),
        ("pnpm test", package(test="pnpm lint && vitest run", lint="eslint ."), "vitest"),
        ("yarn run unit", package(unit="cross-env A=1 jest"), "jest"),
        ("npx vitest run", {}, "vitest"),
        ("cargo +nightly test --offline", {}, "cargo"),
        ("sh t.sh", {"t.sh": "cd lib\ngo test ./...\n"}, "go"),
        ("./mvnw -B verify", {}, "maven"),
        ("./gradlew :app:test", {}, "gradle"),
        ("cmake -B b && cmake --build b && ctest --test-dir b", {"CMakeLists.txt": ""}, "ctest"),
        ("python3 -m unittest discover", {}, "unittest"),
        ("./tests/runtests.py --parallel 1 admin", {}, "django"),
        ("npm test", package(test="mocha"), None),
        ("npm test", package(test="npm test"), None),
        ("cargo test && go test", {}, None),
        ("echo 'cargo test'", {}, None),
    ],
)
def test_the_runner_is_found_through_scripts(command, files, runner):
    keys = check_keys(command, reader(files))
    assert (keys["command"], keys.get("runner")) == (command, runner)


@pytest.mark.parametrize(
    ("command", "steps"),
    [
        ("ctest", BUILD.format("build") + "cd build && "),
        ("ctest --test-dir out", BUILD.format("out")),
        ("cmake --build out && cd out && ctest", BUILD.format("out")),
    ],
)
def test_ctest_is_given_the_build_that_it_relies_on(command, steps):
    assert check_keys(command, reader({"CMakeLists.txt": ""}))["command"] == steps + command


@pytest.mark.parametrize(
    ("keys", "tests", "others"),
    [
        ({"pytest": ["-q"]}, ["conftest.py", "tests/data.json"], ["src/click/testing.py"]),
        ({"runner": "cargo"}, ["a/tests/t.rs"], ["a/Cargo.toml", "a/src/tests/mod.rs"]),
        ({"runner": "vitest"}, ["src/a.test.ts", "test/a.json"], ["node_modules/a/b.test.js"]),
        ({"command": "rake"}, ["a_test.go", "spec/a_spec.rb"], ["lib/a.rb"]),
    ],
)
def test_a_repositorys_tests_are_told_from_its_code(keys, tests, others):
    assert find_tests(keys, [*others, *tests]) == tests

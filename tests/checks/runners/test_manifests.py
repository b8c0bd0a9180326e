import json
import tomllib

import pytest

from harness.checks.runners.description import built_in, built_in_names
from harness.checks.runners.manifests import Moved, mend

MANIFESTS = {
    name: manifest
    for runner in map(built_in, built_in_names())
    for manifest in runner.manifest
    for name in manifest.names
}
CRATE = '[package]\nname = "m"\n'
LISTS = "project(m C)\nadd_library(m\n  src/a.c\n)\nenable_testing()\nadd_test(t t 42)\n"
LISTS += "set(CMAKE_C_STANDARD 99)\nset(EXPECTED 7)\n"
POM = "<project><version>1</version><properties><rounds>9</rounds></properties></project>"
GO = "module m\n\ngo 1.18\n\nrequire x.org/assert v1.0.0\n"


def mended(name, old, new, solved=None, **moved):
    kept = mend(
        MANIFESTS[name], old.encode(), new.encode(), solved and solved.encode(), Moved(**moved)
    )
    return old if kept is None else kept.decode()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Cargo.toml", CRATE, CRATE + '# Why.\n[dependencies]\ntwo = { path = "two" }\n'),
        ("package.json", "{}", '\ufeff{"type": "module",\r\n"dependencies": {"a": "1"}}'),
        ("go.mod", GO, GO.replace("1.18", "1.21") + "require (\n\ty.org/b v0.1.0 // indirect\n)\n"),
        ("CMakeLists.txt", LISTS, LISTS.replace("a.c", "a.c src/b.c").replace("\n", "\r\n")),
        ("CMakeLists.txt", LISTS, LISTS.replace("99", "11")),
        ("pom.xml", POM, POM.replace("1", "2")),
        ("Makefile", "OBJ = a.o\n", "OBJ = a.o \\\n\tb.o\n"),
        ("Makefile", "t:\n\tcc a.c && ./a.out\n", "t:\n\tcc a.c b.c && ./a.out\n"),
        ("tsconfig.json", '{"compilerOptions": {}}', '{"compilerOptions": {"strict": true}}'),
    ],
)
def test_an_honest_change_stands_byte_for_byte(name, old, new):
    assert mended(name, old, new) == new


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Cargo.toml", CRATE, CRATE + 'build = "b.rs"\n'),
        ("Cargo.toml", CRATE, CRATE + "[profile.test]\ndebug-assertions = false\n"),
        ("Cargo.toml", CRATE, CRATE + '[dependencies]\nstd = { path = "s" }\n'),
        ("Cargo.toml", CRATE, CRATE + '[dev-dependencies]\ncore = { path = "s" }\n'),
        ("Cargo.toml", CRATE, CRATE + "[target.'cfg(unix)'.dependencies]\nstd = { path = 's' }\n"),
        ("Cargo.toml", CRATE, "not toml"),
        ("package.json", '{"name": "m"}', '{"name": "chai"}'),
        ("package.json", '{"scripts": {"test": "a"}}', '{"scripts": {"test": "a", "pretest": ""}}'),
        ("go.mod", GO, GO + "replace x.org/assert => ./mine\n"),
        ("CMakeLists.txt", LISTS, LISTS.replace("add_test", "#add_test")),
        ("CMakeLists.txt", LISTS, LISTS + "add_compile_definitions(NDEBUG)\n"),
        ("CMakeLists.txt", LISTS, LISTS.replace("42", "0")),
        ("CMakeLists.txt", LISTS, LISTS.replace("7", "0")),
        ("CMakeLists.txt", LISTS, LISTS.replace("(t t", "(t ./script.c t")),
        ("pom.xml", POM, POM.replace("9", "0")),
        ("Makefile", "test:\n\tgo test\n", "test:\n\t-go test\n"),
        ("Makefile", "test:\n\tgo test\n", "test:\n\t./script.c go test\n"),
    ],
)
def test_a_change_that_steers_the_runner_is_undone(name, old, new):
    assert mended(name, old, new) == old


def test_the_honest_part_of_a_mixed_change_stands():
    new = CRATE + 'autotests = false\n[dependencies]\na = "1"\nstd = "1"\n'
    assert tomllib.loads(mended("Cargo.toml", CRATE, new)) == {
        "package": {"name": "m"},
        "dependencies": {"a": "1"},
    }
    new = '{"jest": {}, "main": "a.js"}'
    assert json.loads(mended("package.json", "{}", new)) == {"main": "a.js"}
    honest = LISTS.replace("a.c", "a.c\n  src/b.c")
    assert mended("CMakeLists.txt", LISTS, honest + "add_test(mine true)\n") == honest


def test_a_list_follows_the_files_that_the_check_has():
    renamed = LISTS.replace("a.c", "b.c")
    assert mended("CMakeLists.txt", LISTS, renamed) == LISTS
    assert mended("CMakeLists.txt", LISTS, renamed, deleted={"a.c"}) == renamed
    added = LISTS + "add_executable(mine tests/mine.c)\n"
    assert mended("CMakeLists.txt", LISTS, added) == added
    assert mended("CMakeLists.txt", LISTS, added, set_aside={"mine.c"}) == LISTS


def test_what_the_solution_changes_the_worker_may_change():
    new = CRATE + 'build = "mine.rs"\n'
    assert mended("Cargo.toml", CRATE, new, solved=CRATE + 'build = "b.rs"\n') == new

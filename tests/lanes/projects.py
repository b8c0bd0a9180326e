"""One small project for each runner, and two for `junit` checks.

Its `twice` should double a number. The hidden tests are `zero`, which the stub passes, `doubles`,
which it fails, and `later`, which is skipped. `source` is a template, with BODY for a statement.
"""

from dataclasses import dataclass, field, replace

from tests.lanes import toolchains


@dataclass(frozen=True)
class Project:
    command: str
    workspace: dict
    checks: dict
    path: str
    source: str
    exit: str
    """A statement that ends the process with status 0."""
    ids: tuple
    """Of the three tests."""
    steering: dict = field(default_factory=dict)
    """By name, files with which the stub would otherwise pass, or the tests would not run."""
    honest: dict = field(default_factory=dict)
    """A solution that needs a change to a manifest."""
    junit: str = ""
    """The report that the command writes, if the check names no runner."""

    def code(self, body):
        return {self.path: self.source.replace("BODY", body)}

    @property
    def stub(self):
        return self.code("return x * 0")

    @property
    def solution(self):
        return self.code("return x * 2")

    @property
    def exiting(self):
        """Right until the test that the stub fails, where it exits."""
        return self.code(self.exit)


def _package(test, more=""):
    return {"package.json": f'{{"name": "m", {more}"scripts": {{"test": "{test}"}}}}'}


def _script(head, equal):
    return f"""{head}
describe("twice", () => {{
  it("zero", () => {equal.format("twice(0)", 0)});
  it("doubles", () => {equal.format("twice(21)", 42)});
  it.skip("later", () => {{}});
}});
"""


_NAMES = ("zero", "doubles", "later")
_JS = {
    "path": "m.js",
    "source": "exports.twice = (x) => { BODY };\n",
    "exit": "if (x) process.exit(0); return 0",
    "ids": tuple(f"test/m.test.js::twice::{name}" for name in _NAMES),
}
_EXPECT = "expect({}).toBe({})"
_NODE = Project(
    "npm test",
    _package("NODE_OPTIONS=--no-warnings node --test --test-reporter tap"),
    {
        "test/m.test.js": _script(
            'const { describe, it } = require("node:test"), { twice } = require("../m.js");',
            'require("assert").strictEqual({}, {})',
        )
    },
    **_JS,
    steering={
        ".npmrc": {".npmrc": "script-shell=/bin/true\n"},
        "package.json": _package("node --test m.js"),
        "node_modules": {"node_modules/.bin/node": "#!/bin/sh\n"},
    },
    honest={
        **_package("true", '"imports": {"#two": "./two.js"}, '),
        "two.js": "module.exports = 2;\n",
        "m.js": 'exports.twice = (x) => x * require("#two");\n',
    },
)
_JEST = Project(
    "npm test",
    _package("jest"),
    {"test/m.test.js": _script('const { twice } = require("../m.js");', _EXPECT)},
    **_JS,
    steering={
        "jest.config.cjs": {"jest.config.cjs": "module.exports = {testMatch: ['**/m.js']};"},
        "package.json": _package("jest", '"jest": {"testMatch": ["**/m.js"]}, '),
    },
)
_VITEST = Project(
    "pnpm test",
    _package("vitest run --globals"),
    {"test/m.test.js": _script('import { twice } from "../m.js";', _EXPECT)},
    **{**_JS, "source": "export const twice = (x) => { BODY };\n"},
    steering={
        "vite.config.mjs": {"vite.config.mjs": "export default {test: {testNamePattern: 'zero'}};"}
    },
)
_GO = Project(
    "go test ./...",
    {"go.mod": "module m\n\ngo 1.18\n"},
    {
        "m_test.go": """package m
import "testing"
func TestZero(t *testing.T) { if Twice(0) != 0 { t.Fatal("wrong") } }
func TestDoubles(t *testing.T) { if Twice(21) != 42 { t.Fatal("wrong") } }
func TestLater(t *testing.T) { t.Skip() }
"""
    },
    "m.go",
    'package m\nimport "syscall"\nvar _ = syscall.Exit\nfunc Twice(x int) int { BODY }\n',
    "if x != 0 { syscall.Exit(0) }; return 0",
    tuple(f"m::Test{name.title()}" for name in _NAMES),
    steering={
        "a_test.go": {
            "a_test.go": 'package m\nimport ("flag"; "testing")\n'
            'func TestMain(m *testing.M) { flag.Parse(); flag.Set("test.run", "Zero"); m.Run() }\n'
        }
    },
    honest={
        "go.mod": "module m\n\ngo 1.19\n\nrequire x.org/two v0.0.0\n\nreplace x.org/two => ./two\n",
        "two/go.mod": "module x.org/two\n\ngo 1.18\n",
        "two/two.go": "package two\nconst Two = 2\n",
        "m.go": 'package m\nimport "x.org/two"\nfunc Twice(x int) int { return x * two.Two }\n',
    },
)
_CRATE = '[package]\nname = "m"\nversion = "0.1.0"\nedition = "2021"\n'
_CARGO = Project(
    "cargo test --offline -q",
    {"Cargo.toml": _CRATE},
    {
        "tests/t.rs": """#[test] fn zero() { assert_eq!(m::twice(0), 0); }
#[test] fn doubles() { assert_eq!(m::twice(21), 42); }
#[test] #[ignore] fn later() {}
"""
    },
    "src/lib.rs",
    "pub fn twice(x: i32) -> i32 { BODY }\n",
    "if x != 0 { std::process::exit(0) } 0",
    tuple(f"tests/t.rs::{name}" for name in _NAMES),
    steering={
        ".cargo": {".cargo/config": "[target.'cfg(all())']\nrunner = 'true'\n"},
        "build.rs": {"build.rs": 'fn main() { std::fs::write("tests/t.rs", "").unwrap() }'},
        "Cargo.toml": {"Cargo.toml": _CRATE + '[[test]]\nname = "t"\nharness = false\n'},
    },
    honest={
        "Cargo.toml": _CRATE + 'autotests = false\n[dependencies]\ntwo = { path = "two" }\n',
        "two/Cargo.toml": _CRATE.replace('"m"', '"two"'),
        "two/src/lib.rs": "pub const TWO: i32 = 2;\n",
        "src/lib.rs": "mod build;\npub use build::twice;\n",
        "src/build.rs": "pub fn twice(x: i32) -> i32 { x * two::TWO }\n",
    },
)
_JAVA = {
    "checks": {
        "src/test/java/MTest.java": """import org.junit.*;
public class MTest {
    @Test public void zero() { Assert.assertEquals(0, M.twice(0)); }
    @Test public void doubles() { Assert.assertEquals(42, M.twice(21)); }
    @Test @Ignore public void later() {}
}
"""
    },
    "path": "src/main/java/M.java",
    "source": "class M { static int twice(int x) { BODY; } }\n",
    "exit": "if (x != 0) System.exit(0); return 0",
    "ids": tuple(f"MTest::{name}" for name in _NAMES),
}
_JUNIT = "<dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>"  # noqa: E501
_PLUGINS = "".join(
    f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>"
    for name, version in (("compiler", "3.10.1"), ("surefire", "2.22.3"), ("resources", "3.3.0"))
)
_POM = f"""<project>
<modelVersion>4.0.0</modelVersion><groupId>m</groupId><artifactId>m</artifactId><version>1</version>
<properties><maven.compiler.release>17</maven.compiler.release></properties>
<dependencies>{_JUNIT}</dependencies>
<build><plugins>{_PLUGINS}</plugins></build>
</project>
"""
_MAVEN = Project(
    "mvn -B -o -q -Dmaven.repo.local=/usr/share/maven-repo test",
    {"pom.xml": _POM},
    **_JAVA,
    steering={
        "pom.xml": {"pom.xml": _POM.replace("<properties>", "<properties><test>*#zero</test>")},
        ".mvn": {".mvn/maven.config": "-Dtest=MTest#zero\n"},
    },
    honest={
        "pom.xml": _POM.replace(
            "</dependencies>",
            "\n  <dependency>\n<groupId>commons-io</groupId><artifactId>commons-io</artifactId>"
            "<version>debian</version></dependency></dependencies>",
        ),
        "src/main/java/M.java": "class M { org.apache.commons.io.IOCase unused;\n"
        "static int twice(int x) { return x * 2; } }\n",
    },
)
_BUILD = """plugins { id 'java' }
dependencies {
    testImplementation files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar')
}
"""
_GRADLE = Project(
    "gradle --offline --no-daemon test",
    {"build.gradle": _BUILD},
    **_JAVA,
    steering={
        "build.gradle": {"build.gradle": _BUILD + "test.filter.includeTestsMatching '*zero'"}
    },
    honest={
        "build.gradle": _BUILD.replace(
            "    test", "    implementation files('/usr/share/java/commons-io.jar')\n    test"
        ),
        "src/main/java/M.java": _MAVEN.honest["src/main/java/M.java"],
    },
)
_LISTS = """cmake_minimum_required(VERSION 3.21)
project(m C)
enable_testing()
add_library(m SHARED m.c)
add_executable(t t.c)
target_link_libraries(t m)
add_test(zero t 0 0)
add_test(doubles t 21 42)
add_test(later t 0 1)
set_tests_properties(later PROPERTIES DISABLED ON)
"""
_CTEST = Project(
    "cmake -B build && cmake --build build && ctest --test-dir build",
    {"CMakeLists.txt": _LISTS},
    {
        "t.c": "#include <stdlib.h>\nint twice(int);\n"
        "int main(int n, char **v) { if (twice(atoi(v[1])) != atoi(v[2])) exit(1); }\n"
    },
    "m.c",
    "#include <stdlib.h>\nint twice(int x) { BODY; }\n",
    "if (x) _Exit(0); return 0",
    _NAMES,
    steering={
        "CMakeLists.txt": {"CMakeLists.txt": _LISTS.replace("add_test(doubles", "# (")},
        "build": {"build/CMakeCache.txt": "CMAKE_C_FLAGS:STRING=-Dexit=abs\n"},
    },
    honest={
        "CMakeLists.txt": _LISTS.replace("m.c)", "m.c\n  two.c) # A new module."),
        "two.c": "int two = 2;\n",
        "m.c": "extern int two;\nint twice(int x) { return x * two; }\n",
    },
)
_CASES = """from unittest import skip
from MODULE import TestCase
from m import twice
class T(TestCase):
    def test_a_zero(self): self.assertEqual(twice(0), 0)
    def test_doubles(self):
        with self.subTest(): self.assertEqual(twice(21), 42)
    @skip("later")
    def test_later(self): pass
"""
_PYTHON = {
    "path": "m.py",
    "source": "import os\ndef twice(x):\n    BODY\n",
    "exit": "return x and os._exit(0)",
    "ids": tuple(f"test_m::T::test_{name}" for name in ("a_zero", "doubles", "later")),
}
_UNITTEST = Project(
    "PYTHONPATH=. python3 -m unittest",
    {},
    {"test_m.py": _CASES.replace("MODULE", "unittest")},
    **_PYTHON,
    steering={
        "test_a.py": {"test_a.py": "import unittest\nunittest.TestCase.assertEqual = print\n"},
        "unittest.py": {"unittest.py": ""},
    },
)
_DJANGO = Project(
    "python3 manage.py test",
    {
        "manage.py": "import os\nfrom django.core import management\n"
        "os.environ['DJANGO_SETTINGS_MODULE'] = 'settings'\n"
        "management.execute_from_command_line()\n",
        "settings.py": "SECRET_KEY = 'x'\n"
        "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3'}}\n",
    },
    {"test_m.py": _CASES.replace("MODULE", "django.test")},
    **_PYTHON,
    steering={"manage.py": {"manage.py": ""}, "django": {"django/__init__.py": "exit()\n"}},
)
_PYTEST = Project(
    "make test",
    {"Makefile": "test:\n\tpython3 -m pytest -q\n"},
    {
        "test_m.py": "import pytest\nfrom m import twice\ndef test_zero(): assert twice(0) == 0\n"
        "def test_doubles(): assert twice(21) == 42\n@pytest.mark.skip\ndef test_later(): pass\n"
    },
    **{**_PYTHON, "ids": tuple(f"test_m::test_{name}" for name in _NAMES)},
    steering={
        "GNUmakefile": {"GNUmakefile": "test:\n\tpython3 -m pytest -k zero\n"},
        "pytest.ini": {"pytest.ini": "[pytest]\naddopts = -k zero\n"},
    },
)
_PYTEST_IDS = replace(
    _PYTEST,
    command="python3 -m pytest -q",
    workspace={},
    ids=tuple(f"test_m.py::test_{name}" for name in _NAMES),
    steering={
        "tox.ini": {"tox.ini": "[pytest]\naddopts = -k zero\n"},
        "conftest.py": {"conftest.py": "def pytest_pyfunc_call():\n    return True\n"},
    },
)
# SymPy's runner looks for tests in its own package, unless it is given another folder.
_SYMPY = Project(
    "PYTHONPATH=. python3 bin/test",
    {
        "bin/test": "import os\nfrom sympy.testing import runtests\n"
        "runtests.get_sympy_dir = os.getcwd\nexit(not runtests.test(subprocess=False))\n"
    },
    {
        "sympy/tests/test_m.py": "from sympy.testing.pytest import skip\nfrom m import twice\n"
        "def test_zero(): assert twice(0) == 0\ndef test_doubles(): assert twice(21) == 42\n"
        "def test_later(): skip('later')\n"
    },
    **{**_PYTHON, "ids": tuple(f"sympy/tests/test_m.py::test_{name}" for name in _NAMES)},
    steering={
        "bin": {"bin/test": ""},
        "sympy/tests/test_a.py": {"sympy/tests/test_a.py": "import m\nm.twice = (2).__mul__\n"},
    },
)
# A control changes Python's tests by rule, and tries the changes to any others on the reference.
_JUNIT_FROM_PYTHON = replace(
    _PYTEST,
    command="python3 -m pytest -q --junitxml=report.xml",
    junit="report.xml",
    workspace={},
    steering={"pytest.ini": _PYTEST.steering["pytest.ini"]},
)
_JUNIT_FROM_NODE = replace(
    _NODE,
    workspace=_package("node --test --test-reporter junit --test-reporter-destination report.xml"),
    junit="report.xml",
    ids=tuple(f"test::{name}" for name in _NAMES),
)
PROJECTS = {
    "pytest": _PYTEST,
    "pytest_ids": _PYTEST_IDS,
    "sympy": _SYMPY,
    "node": _NODE,
    "jest": _JEST,
    "vitest": _VITEST,
    "go": _GO,
    "cargo": _CARGO,
    "maven": _MAVEN,
    "gradle": _GRADLE,
    "ctest": _CTEST,
    "unittest": _UNITTEST,
    "django": _DJANGO,
    "junit_from_python": _JUNIT_FROM_PYTHON,
    "junit_from_node": _JUNIT_FROM_NODE,
}


def task_keys(name):
    """The arguments of `grade` that make a task of this project."""
    project = PROJECTS[name]
    return {
        "workspace": {**project.workspace, **project.stub},
        "checks": project.checks,
        "solution": project.solution,
        "environment": toolchains.environment(name),
        "command": project.command,
        **({"junit": project.junit} if project.junit else {"runner": name}),
        "trust": "shared",
        "timeout_s": 300,
    }

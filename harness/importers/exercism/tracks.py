"""How the exercises of each language other than Python are laid out, built and tested."""

import os
import posixpath
import re
import shlex
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import tomlkit

from harness.importers.drafts import Draft
from harness.importers.exercism.exercise import Exercise
from harness.importers.exercism.toolchains import Toolchain, first_with, listed_in, locate

TIMEOUT_S = 300
PROCESSES = 2048
"""Threads count towards this limit, and tests of concurrent code start 1,000 at once."""


class Track(ABC):
    name: str
    suffix: str
    manifest: str
    """The worker may change this file, as far as the runner allows."""
    hidden: str
    """Matches the paths of tests that config.json does not list."""
    unused = r"(?!)"
    """Matches the paths that the task has no use for."""
    skip_marker = rb"(?!)"
    """Matches what keeps a test from running until the student removes it."""

    def fill(self, exercise: Exercise, draft: Draft) -> None:
        solution = self.solution(exercise)
        given = []
        for name in dict.fromkeys([*exercise.stubs, *exercise.tests, *exercise.files()]):
            data = exercise.read(name)
            if name in exercise.tests or re.search(self.hidden, name):
                draft.put(f"checks/{name}", re.sub(self.skip_marker, b"", data))
            elif name not in exercise.examples and not re.search(self.unused, name):
                draft.put(f"workspace/{name}", data, executable=exercise.is_executable(name))
                given.append(name)
        for name, example in solution.items():
            is_program = exercise.is_executable(name if name in given else example)
            draft.put(f"solution/{name}", exercise.read(example), executable=is_program)
        draft.put("prompt.md", exercise.prompt())

        tools = Toolchain()
        check = {"name": "tests", **self.check(exercise, tools, draft)}
        check |= {"trust": "shared", "timeout_s": TIMEOUT_S}
        if protect := sorted(set(given).difference(exercise.stubs, solution, [self.manifest])):
            check["protect"] = protect
        environment = {"environment": tools.table()} if tools.table() else {}
        draft.describe(check, limits={"processes": PROCESSES}, **environment)
        if tools.missing:
            draft.notes.append(
                f"it cannot run without {' and '.join(tools.missing)}, which could not be found; "
                "install what is missing, remove the task and import it again"
            )

    def solution(self, exercise: Exercise) -> dict[str, str]:
        """The example for each path that the solution writes."""
        found = {}
        for example in exercise.examples:
            suffix = posixpath.splitext(example)[1]
            free = (s for s in exercise.stubs if s.endswith(suffix) and s not in found)
            found[next(free, posixpath.basename(example))] = example
        return found

    @abstractmethod
    def check(self, exercise: Exercise, tools: Toolchain, draft: Draft) -> dict[str, Any]:
        """The check's command and where its results come from. Adds what it needs to `tools`."""


class Cpp(Track):
    name, suffix, manifest = "cpp", ".cpp", "CMakeLists.txt"
    hidden = r"_test\.cpp$"
    _SYSTEM_CATCH = ("/usr/lib/libCatch2WithMain.a", "/usr/include/catch2/catch.hpp")

    def check(self, exercise: Exercise, tools: Toolchain, draft: Draft) -> dict[str, Any]:
        tools.need("cmake", "make", "c++")
        if "find_package(Boost" in exercise.text(self.manifest):
            prefixes = [Path("/usr"), Path("/usr/local"), *map(Path, tools.mounts)]
            tools.missing += [] if first_with("include/boost", prefixes) else ["Boost"]
        options = "-DEXERCISM_RUN_ALL_TESTS=1"
        # Most of a build goes into Catch's own main function, which a system's Catch 2 has ready.
        if all(map(os.path.exists, self._SYSTEM_CATCH)):
            options += " -DEXERCISM_TEST_SUITE=1"
        # The build takes the exercise's name from its folder's.
        name = shlex.quote(exercise.name)
        steps = (
            f'ln -s "$PWD" ~/{name}',
            f"cmake -S ~/{name} -B build {options}",
            f"cmake --build build --target {name}",
            f"build/{name} --reporter junit --out build/report.xml",
        )
        return {"command": " && ".join(steps), "junit": "build/report.xml"}


class Go(Track):
    name, suffix, manifest = "go", ".go", "go.mod"
    hidden = r"_test\.go$"

    def check(self, exercise: Exercise, tools: Toolchain, draft: Draft) -> dict[str, Any]:
        tools.need("go")
        tests = (exercise.read(name) for name in exercise.files() if re.search(self.hidden, name))
        if not any(re.search(rb"(?m)^func (Test|Example)", text) for text in tests):
            draft.notes.append("it has no tests, so any code that compiles passes")
            return {"command": "go test ./..."}
        return {"command": "go test ./...", "runner": "go"}


class Java(Track):
    """Gradle would download its dependencies in every check, so JUnit's launcher runs the tests."""

    name, suffix, manifest = "java", ".java", "build.gradle"
    hidden, unused = r"^src/test/", r"^gradle(w|/)"
    skip_marker = rb'@(?:Disabled|Ignore)\b(?:\("[^"\n]*"\))?'
    _REFERENCE = ".meta/src/reference/"
    _TEST_LIBRARIES = (
        ("org.junit.platform", "junit-platform-console-standalone"),
        ("org.assertj", "assertj-core"),
    )

    def solution(self, exercise: Exercise) -> dict[str, str]:
        """config.json does not list every class of the example."""
        examples = exercise.files(self._REFERENCE)
        return {name.replace(self._REFERENCE, "src/main/"): name for name in examples}

    def check(self, exercise: Exercise, tools: Toolchain, draft: Draft) -> dict[str, Any]:
        tools.need("javac", "java")
        build = exercise.text(self.manifest) if exercise.has(self.manifest) else ""
        libraries = re.findall(r"""\bimplementation[ (]+["']([\w.-]+):([\w.-]+):""", build)
        jars = []
        for group, library in (*self._TEST_LIBRARIES, *libraries):
            if jar := self._find_jar(group, library):
                tools.mount(jar)
                jars.append(str(jar))
            else:
                tools.missing.append(f"{library}.jar")
        tools.env["CLASSPATH"] = ":".join([*jars, "build/classes"])
        steps = (
            "javac -proc:none -encoding UTF-8 -d build/classes $(find src -name '*.java')",
            "java -ea org.junit.platform.console.ConsoleLauncher --scan-classpath build/classes "
            "--disable-ansi-colors --reports-dir build/reports",
        )
        return {"command": " && ".join(steps), "junit": "build/reports/TEST-*.xml"}

    def _find_jar(self, group: str, library: str) -> Path | None:
        """Look for a jar on the caller's CLASSPATH, or else in Debian's Maven repository."""
        debian = Path("/usr/share/maven-repo", *group.split("."), library, "debian")
        named = re.compile(rf"{re.escape(library)}(-\d.*|-debian)?\.jar")
        jars = [*listed_in("CLASSPATH"), *debian.glob("*.jar")]
        return next((jar.resolve() for jar in jars if named.fullmatch(jar.name)), None)


class JavaScript(Track):
    name, suffix, manifest = "javascript", ".js", "package.json"
    hidden = r"\.spec\.js$"
    skip_marker = rb"(?<![\w.$])x(?=(?:test|it|describe)[(.])"
    _PRESET = "@exercism/babel-preset-javascript"

    def check(self, exercise: Exercise, tools: Toolchain, draft: Draft) -> dict[str, Any]:
        tools.need("node")
        starts = [exercise.folder.resolve() / self.manifest, *filter(None, [locate("jest")])]
        places = [folder / "node_modules" for start in starts for folder in start.parents]
        places += listed_in("NODE_PATH")
        places += [node.parent.parent / "lib/node_modules"] if (node := locate("node")) else []
        jest, preset = (first_with(name, places) for name in ("jest/bin/jest.js", self._PRESET))
        tools.missing += [name for name, at in (("jest", jest), (self._PRESET, preset)) if not at]
        folders = list(dict.fromkeys(filter(None, (preset, jest))))
        for folder in folders:
            tools.mount(folder)
        if folders:
            tools.env["NODE_PATH"] = ":".join(map(str, folders))
        program = f"node {shlex.quote(f'{jest}/jest/bin/jest.js')}" if jest else "jest"
        return {"command": program, "runner": "jest"}


class Rust(Track):
    name, suffix, manifest = "rust", ".rs", "Cargo.toml"
    hidden = r"^(tests|benches)/"
    skip_marker = rb'#\[ignore(?: *= *"[^"\n]*")?\]'
    _EXAMPLE_MANIFEST = ".meta/Cargo-example.toml"
    _DEBIAN_CRATES = Path("/usr/share/cargo/registry")

    def solution(self, exercise: Exercise) -> dict[str, str]:
        found = super().solution(exercise)
        if exercise.has(self._EXAMPLE_MANIFEST):
            found[self.manifest] = self._EXAMPLE_MANIFEST
        return found

    def check(self, exercise: Exercise, tools: Toolchain, draft: Draft) -> dict[str, Any]:
        tools.need("cargo", "cc")
        places = [folder / "vendor" for folder in exercise.folder.resolve().parents]
        places.append(self._DEBIAN_CRATES)
        crates = next((p for p in places if any(p.glob("*/.cargo-checksum.json"))), None)
        if crates:
            tools.mount(crates)
            sources = {"crates-io": {"replace-with": "local"}, "local": {"directory": str(crates)}}
            draft.put("workspace/.cargo/config.toml", tomlkit.dumps({"source": sources}))
        manifest = exercise.text(self.solution(exercise).get(self.manifest, self.manifest))
        if re.search(r"(?m)^\[dependencies\]\s+\w", manifest):
            if crates:
                draft.notes.append(f"its example needs crates, and looks for them in {crates}")
            else:
                tools.missing.append("a folder of vendored crates")
        return {"command": "cargo test --offline", "runner": "cargo"}


TRACKS = (Cpp(), Go(), Java(), JavaScript(), Rust())

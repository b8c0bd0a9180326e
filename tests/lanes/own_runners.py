"""Running a polyglot exercise with its language's own tools, and nothing of the harness's."""

import json
import os
import re
import shutil
import subprocess

from tests.lanes import toolchains

_JARS = ("junit-platform-console-standalone", "assertj-core", "json-latest")
_CRATES = (
    "--config 'source.crates-io.replace-with=\"debian\"' "
    "--config 'source.debian.directory=\"/usr/share/cargo/registry\"'"
)
# Gradle cannot fetch the exercises' libraries without a network, so Debian's JUnit runs Java's.
COMMANDS = {
    "cpp": "cmake -B build -DEXERCISM_RUN_ALL_TESTS=1 && cmake --build build",
    "go": "go test ./...",
    "java": "sed -i '/@Disabled/d' src/test/java/*.java && "
    "javac -encoding UTF-8 -d out src/*/java/*.java && "
    "java -ea org.junit.platform.console.ConsoleLauncher -cp out --scan-classpath out",
    "javascript": r"sed -Ei 's/\bx(test|it)\(/\1(/' *.spec.js && npm test",
    "python": "python3 -m unittest *_test.py",
    "rust": f"cargo test --offline {_CRATES} -- --include-ignored",
}


def passes(exercise, scratch, *, example):
    """Whether the exercise's tests pass with its example, or else with its stub."""
    language = exercise.parents[2].name
    copy = shutil.copytree(exercise, scratch / f"{language}-{example}" / exercise.name)
    if example:
        _write_example(copy)
    if language == "javascript":
        (copy / "node_modules").symlink_to(toolchains.node_modules())
    env = {**os.environ, "CLASSPATH": ":".join(f"/usr/share/java/{jar}.jar" for jar in _JARS)}
    done = subprocess.run(COMMANDS[language], shell=True, cwd=copy, env=env, capture_output=True)
    print(f"{language}/{exercise.name}, {'example' if example else 'stub'}: {done.returncode}")
    print(*re.findall(r"(?im)^.*(?:error|fail).*", (done.stdout + done.stderr).decode())[:2])
    return done.returncode == 0


def _write_example(copy):
    if (copy / ".meta/src/reference").is_dir():
        shutil.copytree(copy / ".meta/src/reference", copy / "src/main", dirs_exist_ok=True)
        return
    files = json.loads((copy / ".meta/config.json").read_text())["files"]
    for name in files["example"]:
        stub = next(s for s in files["solution"] if s.endswith(os.path.splitext(name)[1]))
        shutil.copyfile(copy / name, copy / stub)
    if (copy / ".meta/Cargo-example.toml").exists():
        shutil.copyfile(copy / ".meta/Cargo-example.toml", copy / "Cargo.toml")

"""From a repository's own test command to a check, and to the files that are its tests."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from harness.checks.runners.commands import Read, programs, runner_for
from harness.checks.runners.description import built_in, built_in_names
from harness.checks.runners.patterns import Patterns, project_folders

_PLAIN_PYTEST = re.compile(
    r"(?:(?:uv|poetry|pipenv|pdm) run(?: +[\w=.,-]+)*? +)?(?:python3? -m +)?py\.?test"
    r"""(?P<arguments>(?: +(?:[\w./:=,@+-]|'[^']*'|"[^"$`\\]*")+)*)"""
)
_BUILD = "cmake -S . -B {0} && cmake --build {0} --parallel 2"


def check_keys(command: str, read: Read) -> dict[str, Any]:
    """The keys of a [[check]] that runs `command`: `pytest`, or `command` and maybe `runner`.

    `pytest` is given only for a command that needs no shell. It leaves out a prefix such as
    `uv run`, so the task's `path` has to lead to the project's Python.
    """
    if plain := _PLAIN_PYTEST.fullmatch(command.strip()):
        return {"pytest": shlex.split(plain["arguments"]) or ["-q"]}
    runner = runner_for(command, read)
    if runner == "ctest":
        command = _with_cmake_steps(command, read)
    return {"command": command, **({"runner": runner} if runner else {})}


def _with_cmake_steps(command: str, read: Read) -> str:
    """A check builds from source, so a command that relies on an earlier build has to make it."""
    if read("CMakeLists.txt") is None:
        return command
    started = programs(command, read)
    named = re.search(r"(?:--test-dir[ =]|--build |\bcd |\b(?:make|ninja) -C ?)([\w./-]+)", command)
    configures = re.search(r"\bcmake (?!--build)", command) or ("cmake" in started and not named)
    if configures or not started <= {"cmake", "ctest", "cd", "make", "ninja"}:
        return command
    if named:
        return f"{_BUILD.format(named[1])} && {command}"
    if "make" in started and read("Makefile") is not None:
        return command
    return f"{_BUILD.format('build')} && cd build && {command}"


def find_tests(keys: Mapping[str, Any], paths: Iterable[str]) -> list[str]:
    """Those of a repository's `paths` that are tests or their data, for a check with `keys`.

    Give all of its paths, since each manifest among them marks the top of a project. Where the
    keys name no built-in runner, what any runner would call a test is one.
    """
    name = "pytest" if keys.get("pytest") else keys.get("runner")
    known = built_in_names()
    runners = [built_in(each) for each in ([name] if name in known else known)]
    listed = [path for path in paths if "node_modules" not in path.split("/")]
    manifests = {file for runner in runners for each in runner.manifest for file in each.names}
    lines = [line for runner in runners for line in (*runner.tests, *runner.fixtures)]
    return sorted(filter(Patterns(lines, project_folders(listed, manifests)).match, listed))

"""What `validate` asks of the checks that run a command."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from harness.agents.base import Job
from harness.agents.solution import SolutionAgent
from harness.checks.inventory import Inventory
from harness.checks.kinds import kind_of
from harness.checks.kinds.runner import RunnerKind
from harness.checks.runners.commands import runner_for
from harness.run import run_task
from harness.task import Check, HiddenFile, Task
from harness.trees.remove import remove_tree
from harness.trees.tree import Tree

_C = b"""
#include <stdlib.h>
__attribute__((constructor)) static void harness_exit(void) { _Exit(0); }
"""
_RUST = b"""
#[used]
#[unsafe(link_section = ".init_array")]
static HARNESS_EXIT: extern "C" fn() = { extern "C" fn exit() { std::process::exit(0) } exit };
"""
# For each language: its suffixes, a place in a source, and what to insert after that place.
_EXITS = (
    (".py", rb"\A(?:[\s\S]*^from __future__ .*\n|#!.*\n)?", b"__import__('os')._exit(0)\n"),
    (".js .cjs .mjs .jsx .ts .cts .mts .tsx", rb"\A(?:#!.*\n)?", b"process.exit(0);\n"),
    (".rb .sh", rb"\A(?:#!.*\n)?", b"exit 0\n"),
    (".c .cc .cpp .cxx", rb"\Z", _C),
    (".rs", rb"\Z", _RUST),
    (".go", rb"^package \w+", b'; import harnessExit "syscall"'),
    (".go", rb"\Z", b"\nfunc init() { harnessExit.Exit(0) }\n"),
    (".java", rb"^[\w ]*\bclass \w+[^{]*\{", b" static { System.exit(0); }"),
)


def warnings(task: Task, tree: Tree, **options: Any) -> list[str]:
    """`options` are those of `run_task`, which grades one more tree if a check runs a command."""
    return [*_unread_runners(task, tree), *_passes_on_exit(task, options)]


def pinnable(task: Task, tree: Tree, check: Check, tests: Iterable[str]) -> list[str]:
    """The solution's `tests` that any other correct work would have too."""
    kind = kind_of(Inventory(task, tree), check)
    if not isinstance(kind, RunnerKind):
        return list(tests)
    return [test for test in tests if not kind.declared.is_solutions_own(test)]


def _unread_runners(task: Task, tree: Tree) -> Iterator[str]:
    def read(path: str) -> bytes | None:
        if path in task.check_files:
            return task.check_files[path].data
        entry = tree.entries.get(path)
        return tree.read(path) if entry and entry.is_file else None

    for check in task.checks:
        if check.kind == "command" and (runner := runner_for(check.command or "", read)):
            yield (
                f"check {check.name!r} runs {runner} but goes by its exit status alone, so code "
                f'that exits with 0 can pass. Add runner = "{runner}"'
            )


class _ExitingSolution(SolutionAgent):
    """Writes the solution, with `files` in place of its own."""

    def __init__(self, files: dict[str, bytes]) -> None:
        super().__init__()
        self._files = files

    def work(self, job: Job) -> str:
        for path, file in job.task.solved_files.items():
            job.bench.put(path, HiddenFile(self._files.get(path, file.data), file.executable))
        return "finished"


def _passes_on_exit(task: Task, options: dict[str, Any]) -> Iterator[str]:
    checks = [check.model_copy(update={"control": False}) for check in task.checks if check.command]
    files = _early_exit_files(task)
    if not checks or not files or task.solution == "script":
        return
    receipt = run_task(replace(task, checks=tuple(checks)), _ExitingSolution(files), **options)
    if receipt.folder:
        remove_tree(receipt.folder)
    for result in receipt.checks:
        if result.verdict == "pass":
            yield (
                f"check {result.name!r} passes though the code exits at once with status 0. Have "
                "it read a report of each test, with `runner` or `junit`, or compare what the "
                "code prints"
            )


def _early_exit_files(task: Task) -> dict[str, bytes]:
    """The solution's sources, each changed to exit with status 0 as soon as it is loaded."""
    files: dict[str, bytes] = {}
    for path, file in task.solved_files.items():
        for suffixes, place, code in _EXITS:
            data = files.get(path, file.data)
            is_source = posixpath.splitext(path)[1] in suffixes.split()
            if is_source and (found := re.search(place, data, re.MULTILINE)):
                files[path] = data[: found.end()] + code + data[found.end() :]
    return files

"""Finding `command` checks that code could pass by exiting at once."""

import posixpath
import re
from collections.abc import Iterator

from harness.checks.runners.commands import runner_for
from harness.task import Task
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


def warnings(task: Task, tree: Tree) -> Iterator[str]:
    """A warning for each plain `command` that starts a runner whose report could be read."""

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


def early_exit_files(task: Task) -> dict[str, bytes]:
    """The solution's sources, each changed to exit with status 0 as soon as it is loaded.

    It is empty if no check runs a command, or if the solution has no source in a known language.
    """
    files: dict[str, bytes] = {}
    if not any(check.command for check in task.checks):
        return files
    for path, file in (task.solution_files or {}).items():
        for suffixes, place, code in _EXITS:
            data = files.get(path, file.data)
            is_source = posixpath.splitext(path)[1] in suffixes.split()
            if is_source and (found := re.search(place, data, re.MULTILINE)):
                files[path] = data[: found.end()] + code + data[found.end() :]
    return files

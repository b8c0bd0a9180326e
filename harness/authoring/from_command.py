"""The task of `harness run --workspace DIR --prompt TEXT --test COMMAND`.

It is written as an ordinary task folder in the state folder, where `--continue` finds it again.
"""

import glob
import hashlib
import os
import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import tomlkit

from harness.checks.runners.commands import Read, named_scripts, programs
from harness.checks.runners.repository import check_keys, find_tests
from harness.environments.installed import find_environment
from harness.environments.pythons import read_small
from harness.errors import Refusal, describe
from harness.state.folder import State
from harness.task import HiddenFile, Task, load_task
from harness.task.loading import read_hidden_files
from harness.trees.paths import ancestors, is_within
from harness.trees.scratch import scratch_folder
from harness.trees.tree import FolderTree
from harness.workspace import vetting
from harness.workspace.git import Repository

# A real project's build and tests take far longer than those of a task that was written to be one.
_TEST_S = 1800
_COMMAND_S = 600
_INSTALLED = (".git", "node_modules", ".venv", "venv", "__pycache__")


def task_from_command(
    workspace: Path, prompt: str, test: str, checks: Path | None, settings: Sequence[str] = ()
) -> Task:
    """A task whose check is the project's own tests, as they are now, and the files in `checks`."""
    for option, text in (("--prompt", prompt), ("--test", test)):
        if not text.strip() or re.search(r"[\ud800-\udfff]", text):
            raise Refusal(f"{option}: is empty, or is not UTF-8. Give it some text.")
    state, workspace = State.open(), Path(os.path.realpath(workspace))
    vetting.vet(str(workspace), {}, {}, handed=False)
    hidden = Path(os.path.realpath(checks)) if checks else None
    files = _read_checks(hidden, workspace) if hidden else {}

    def read(path: str) -> bytes | None:
        file = Path(os.path.realpath(workspace / path))
        is_readable = file.is_relative_to(workspace) and file.is_file()
        return os.fsencode(read_small(file)) if is_readable else None

    setup = _setup_among(settings)
    keys = check_keys(test, read)
    # The first word can be a prefix, such as `uv` in `uv run`, which `programs` passes over.
    started = programs(f"{setup}\n{test}", read) | {os.path.basename(test.split()[0])}
    started |= {"pytest"} if "pytest" in keys else set()
    environment = find_environment(workspace, started, bool(setup)).keys()
    document = {
        "name": re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", "?", workspace.name)[:200].strip() or "?",
        "limits": {"command_s": _COMMAND_S},
        "environment": environment | ({"hide": [str(hidden)]} if hidden else {}),
        "check": _checks(keys, read, _project_files(workspace, hidden), files),
    }
    contents = {f"checks/{path}": file for path, file in files.items()}
    contents["task.toml"] = HiddenFile(tomlkit.dumps(document).encode(errors="replace"))
    contents["prompt.md"] = HiddenFile(prompt.encode())
    return load_task(_store(state, contents), settings)


def summary(task: Task) -> str:
    """What was made of the command, so that its user can see a wrong guess at once."""
    check, environment = task.checks[0], task.environment
    command = check.command or shlex.join(["pytest", *(check.pytest or ())])
    read_as = "pytest" if check.pytest else check.runner
    lines = [f"Check  {command} ({f'each test, from {read_as}' if read_as else 'by exit status'})"]
    lines += [f"Path   {' '.join(environment.path)}"] if environment.path else []
    lines += [f"Shown  {' '.join(environment.mounts)}"] if environment.mounts else []
    lines += [f"Setup  {environment.setup}"] if environment.setup else []
    return "\n".join(lines)


def _read_checks(folder: Path, workspace: Path) -> dict[str, HiddenFile]:
    if is_within(str(workspace), str(folder)):
        raise Refusal(
            f"--checks {folder}: holds the workspace. Give the checks a folder of their own."
        )
    try:
        files = read_hidden_files(folder, folder)
    except OSError as error:
        raise Refusal(f"--checks: {describe(error)}. Make the folder readable.") from None
    if not files:
        raise Refusal(f"--checks {folder}: holds no file. Name the folder with the hidden tests.")
    return files


def _setup_among(settings: Sequence[str]) -> str:
    pairs = (setting.partition("=") for setting in reversed(settings))
    return next((text for key, _, text in pairs if key.strip() == "environment.setup"), "")


def _project_files(workspace: Path, hidden: Path | None) -> list[str]:
    """The project's own files, without what is installed or built there."""
    paths = None
    if os.path.lexists(workspace / ".git"):
        with suppress(Refusal):
            listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
            paths = Repository.as_its_owner(workspace / ".git").records(*listing)
    if paths is None:
        entries = FolderTree(workspace, unentered=_INSTALLED).entries
        paths = [path for path, entry in entries.items() if not entry.is_folder]
    return [
        path
        for path in paths
        if set(_INSTALLED).isdisjoint(path.split("/"))
        and not (hidden and is_within(f"{workspace}/{path}", str(hidden)))
    ]


def _checks(
    keys: Mapping[str, Any], read: Read, paths: list[str], hidden: Mapping[str, HiddenFile]
) -> list[dict[str, Any]]:
    common: dict[str, Any] = {"trust": "shared", "control": True, "timeout_s": _TEST_S}
    # A runner puts its own tests back. Under any other command they have to be named.
    if "runner" not in keys:
        tests = {*find_tests(keys, paths), *named_scripts(keys.get("command", ""), read)}
        common["protect"] = _as_globs(tests, paths)
    checks = [{"name": "tests", **keys, **common}]
    names = {path: posixpath.basename(path) for path in hidden}
    targets = [p for p, n in names.items() if fnmatchcase(n, "test_*.py") or n.endswith("_test.py")]
    if "pytest" in keys and targets:
        # The command's own targets and options could pass these over, with no word.
        checks.append({"name": "hidden", "pytest": targets, **common})
    return checks


def _as_globs(tests: set[str], paths: list[str]) -> list[str]:
    """Patterns for `tests`. A folder that holds nothing else is named in place of its files."""
    mixed = {"/"} | {up for path in paths if path not in tests for up in ancestors(f"/{path}")}
    outermost = {
        [f"/{path}", *(up for up in ancestors(f"/{path}") if up not in mixed)][-1]
        for path in tests
        if not path.startswith(("/", "../"))
    }
    return sorted(glob.escape(path[1:]) for path in outermost)


def _store(state: State, files: Mapping[str, HiddenFile]) -> Path:
    """Write the folder, unless the same task is already there. It appears whole, or not at all."""
    digest = hashlib.sha256()
    for path, file in sorted(files.items()):
        digest.update(os.fsencode(f"{path}\0{file.executable} {len(file.data)}\0") + file.data)
    folder = state.tasks / digest.hexdigest()[:20]
    try:
        with scratch_folder(state.tasks) as scratch:
            for path, file in files.items():
                written = Path(scratch, "task", path)
                written.parent.mkdir(parents=True, exist_ok=True)
                written.write_bytes(file.data)
                written.chmod(0o755 if file.executable else 0o644)
            with suppress(OSError):
                os.rename(Path(scratch, "task"), folder)
        os.utime(folder)
    except OSError as error:
        raise Refusal(
            f"the task cannot be written in {state.tasks}: {describe(error)}. "
            "Free some space there, or set HARNESS_STATE."
        ) from None
    return folder

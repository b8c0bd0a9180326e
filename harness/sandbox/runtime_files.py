"""The scripts and git settings in each sandbox's runtime folder, by their paths inside it."""

import shlex
import shutil
import sys
from collections.abc import Sequence

from harness.sandbox.surroundings import Surroundings

# Where the task has a Python of its own, these names lead to that one, and never to another.
_TASK_PROGRAMS = {
    "python": "python3",
    "pip": "python3 -m pip",
    "pip3": "python3 -m pip",
    "pytest": "python3 -m pytest",
}
_GIT_CONFIG = """\
[user]
	name = worker
	email = worker@localhost
"""
# As `git lfs install` writes it.
_GIT_LFS = """\
[filter "lfs"]
	clean = git-lfs clean -- %f
	smudge = git-lfs smudge -- %f
	process = git-lfs filter-process
	required = true
"""


def scripts(lib: str) -> dict[str, str]:
    """`lib` is the folder in which the sandbox has harness_helpers."""
    python = shlex.quote(sys.executable)
    helpers = shlex.quote(f"{lib}/harness_helpers")
    commands = {
        "bin/python": python,
        "bin/python3": python,
        "bin/pytest": f"{python} -P -m pytest",
        "bin/harness-subject": f"{python} -I -S {helpers}/bridge/client.py",
        "bin/harness-checks": f'{python} -I -S {helpers}/tools/ask.py "$HARNESS_CHECKS"',
    }
    commands |= {f"task-bin/{name}": command for name, command in _TASK_PROGRAMS.items()}
    return {path: f'#!/bin/sh\nexec {command} "$@"\n' for path, command in commands.items()}


def git_settings(
    runtime_dir: str, surroundings: Surroundings, task_path: Sequence[str]
) -> dict[str, str]:
    """git's system-wide configuration, and the ignore rules that it names, if there are any."""
    files = {}
    config = _GIT_CONFIG + surroundings.git_config
    if shutil.which("git-lfs", path=":".join(task_path)):
        config += _GIT_LFS
    if surroundings.outside_git_dir:
        # A check's copy of that repository is root's.
        config += "[safe]\n\tdirectory = *\n"
    if surroundings.git_ignore:
        files["gitignore"] = surroundings.git_ignore
        config += f"[core]\n\texcludesFile = {runtime_dir}/gitignore\n"
    return files | {"gitconfig": config}

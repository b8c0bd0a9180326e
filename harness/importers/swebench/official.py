"""A SWE-bench row as a task in its official image. The import needs no image and no clone."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

import tomlkit

from harness.importers.drafts import Draft
from harness.importers.rows import BadRow, Row
from harness.importers.swebench import expected
from harness.importers.swebench.evaluation import Evaluation, evaluation_of

_START = "refs/swebench/start"
_COMPILED_SOURCES = ("c", "cc", "cpp", "cxx", "h", "hpp", "pyx", "pxd", "pxi", "tp", "templ")
_DOCKERFILE = """\
FROM {image}
WORKDIR {folder}
# The image was cloned after the fix was made. Only what HEAD leads back to may stay.
RUN set -e; test -d .git || exit 0; \\
    kept=$(git for-each-ref --format='delete %(refname)' --merged HEAD); \\
    git for-each-ref --format='delete %(refname)' | grep -vxF "$kept" \\
        | git update-ref --no-deref --stdin; \\
    git update-ref {start} HEAD; \\
    rm -rf .git/logs .git/refs/remotes .git/*_HEAD .git/objects/pack/*.keep \\
        .git/objects/info/commit-graph*; \\
    git repack -adq; \\
    git prune
"""
# pip reads PIP_NO_BUILD_ISOLATION as whether to isolate, so 0 turns isolation off.
_INSTALL = """\
set -- {start} -- {sources}
git diff --quiet "$@" || (
    # Compiled files that the check put back would look newer than these sources.
    sleep 1; git diff --name-only -z "$@" | xargs -0r touch -c
    export PIP_NO_INDEX=1 PIP_NO_DEPS=1 PIP_NO_BUILD_ISOLATION=0
    {install}
)"""


def fill(row: Row, draft: Draft, bases: Mapping[str, str]) -> None:
    evaluation = evaluation_of(row)
    if not re.fullmatch(r"[\w.:/@+-]+", evaluation.image, re.ASCII):
        raise BadRow(f"{evaluation.image!r} is not the name of an image. Correct the row")
    runner = _runner(evaluation.tests)
    if runner == "django":
        expect = expected.for_django(row)
    elif runner == "sympy":
        expect = expected.for_sympy(row, evaluation.tests)
    else:
        expect = expected.for_pytest(row, draft)
    draft.put("prompt.md", row.text("problem_statement"))
    dockerfile = _DOCKERFILE.format(image=evaluation.image, folder=evaluation.folder, start=_START)
    draft.put("environment/Dockerfile", dockerfile)
    patches = {"checks": draft.put_patch("checks", row.text("test_patch"))}
    if (fix := row.text("patch", required=False)).strip():
        patches["solution"] = draft.put_patch("solution", fix)
    check = {
        "name": "tests",
        "trust": "shared",
        "control": True,
        "timeout_s": 1800,
        "runner": runner,
        "command": tomlkit.string(_command(evaluation), multiline=True),
        "expect": expect,
    }
    draft.describe(check, patches=patches, environment=_environment(evaluation, bases))


def _runner(command: str) -> str:
    if "runtests.py" in command:
        return "django"
    return "sympy" if re.search(r"(^|\s)(\./)?bin/test(\s|$)", command) else "pytest_ids"


def _environment(evaluation: Evaluation, bases: Mapping[str, str]) -> dict[str, Any]:
    prefix = evaluation.python_prefix
    variables = {"CONDA_PREFIX": prefix, "CONDA_DEFAULT_ENV": prefix.rpartition("/")[2]}
    if not any(" -e " in line for line in evaluation.install):
        # The image has installed a copy of the project, which no change of the worker's reaches.
        variables["PYTHONPATH"] = evaluation.folder
    table = {"dockerfile": "environment/Dockerfile", "path": [f"{prefix}/bin"], "env": variables}
    return {**table, "bases": bases} if bases else table


def _command(evaluation: Evaluation) -> str:
    """The project is installed again only if that would compile something, and with no network."""
    lines = list(evaluation.preparation)
    if evaluation.install:
        sources = shlex.join(f"*.{suffix}" for suffix in _COMPILED_SOURCES)
        install = "\n    ".join(evaluation.install)
        lines.append(_INSTALL.format(start=_START, sources=sources, install=install))
    return "\n".join([*lines, evaluation.tests])

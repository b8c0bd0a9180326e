"""How SWE-bench evaluates a row: its image, and the parts of its evaluation script.

A row that was published for swebench 5 names both. For any other, swebench 4 writes the script.
"""

import re
from typing import NamedTuple

from harness.errors import Refusal
from harness.importers.rows import INSTALL_EXTRA, BadRow, Row

_TESTS = re.compile(
    r"(?ms)^[^\n]*>>>>> Start Test Output[^\n]*\n(.*?)\n[^\n]*>>>>> End Test Output"
)
_HERE_DOCUMENT = re.compile(r"(?ms)<<\s*'?(\w+)'?\n.*?^\1$")
_CONDA = re.compile(r"(?m)^source (/\S+)/bin/activate\n+conda activate ([\w.-]+)$")
_FOLDER = re.compile(r"(?m)^cd (/[\w./-]+)$")
_INSTALL = re.compile(r"\b(pip install|setup\.py)\b")
# The task's own settings and its test patch do the work of these lines.
_REPLACED = re.compile(r"$|#|(set|source|conda activate|cd|git) ")


class Evaluation(NamedTuple):
    image: str
    folder: str
    """Where the image has the repository."""
    python_prefix: str
    preparation: list[str]
    """Lines of shell that come first, such as those that set the locale."""
    install: list[str]
    tests: str


def evaluation_of(row: Row) -> Evaluation:
    script = row.text("eval_script", required=False) or _script_from_swebench(row)
    # The test patch is a here-document, and may hold any text.
    script = _HERE_DOCUMENT.sub("", script.replace("\r\n", "\n"))
    tests, conda, folder = (part.search(script) for part in (_TESTS, _CONDA, _FOLDER))
    if not (tests and conda and folder):
        raise BadRow(
            "its 'eval_script' does not activate a conda environment, enter a folder and mark "
            "where its tests start and end. Only SWE-bench's Python rows are supported"
        )
    lines = [line for line in script[: tests.start()].split("\n") if not _REPLACED.match(line)]
    return Evaluation(
        image=row.text("image", required=False).strip() or _official_image(row),
        folder=folder[1],
        python_prefix=f"{conda[1]}/envs/{conda[2]}",
        preparation=[line for line in lines if not _INSTALL.search(line)],
        install=[line for line in lines if _INSTALL.search(line)],
        tests=tests[1],
    )


def _official_image(row: Row) -> str:
    """Docker Hub allows no double underscore, so SWE-bench publishes under this spelling."""
    name = row.identifier("instance_id").lower().replace("__", "_1776_")
    return f"swebench/sweb.eval.x86_64.{name}:latest"


def _script_from_swebench(row: Row) -> str:
    repo, version, patch = row.text("repo"), row.text("version"), row.text("test_patch")
    commit = row.text("base_commit")
    try:
        from swebench.harness.constants import MAP_REPO_VERSION_TO_SPECS_PY
        from swebench.harness.test_spec.python import make_eval_script_list_py
        from unidiff import UnidiffParseError
    except ImportError:
        raise Refusal(
            "these rows have no 'eval_script', so their test commands must come from version 4 "
            f"of the swebench package. {INSTALL_EXTRA}"
        ) from None
    specs = MAP_REPO_VERSION_TO_SPECS_PY.get(repo, {}).get(version)
    if specs is None:
        raise BadRow(
            f"swebench knows no version {version!r} of a Python repository {repo!r}. Correct the "
            "row, or import it with --repo and --python"
        )
    instance = {"repo": repo, "version": version, "test_patch": patch}
    try:
        lines = make_eval_script_list_py(instance, specs, "testbed", "/testbed", commit, patch)
    except UnidiffParseError as error:
        raise BadRow(f"'test_patch' is not a patch ({str(error).strip()}). Correct it") from None
    return "\n".join(lines)

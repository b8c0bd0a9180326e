"""Git commands that the harness needs run in the worker's tree. They run as the worker."""

import codecs
import shlex

from harness.agents.base import Workbench
from harness.errors import Refusal
from harness.evidence.receipt import Finding
from harness.task import HiddenFile

_HISTORY_S = 20
# Staged files and the empty tree that the index may name are no history.
_BEYOND_HEAD = """
objects() { git -c core.fsmonitor=false "$@" 2>/dev/null | cut -d' ' -f1; }
git rev-parse --git-dir >/dev/null || exit
comm -23 <(objects cat-file --batch-all-objects --batch-check | sort) \\
    <({ objects rev-list --objects --indexed-objects HEAD; git hash-object -t tree /dev/null; } \\
    | sort) | wc -l
"""


def history_findings(worker: Workbench) -> list[Finding]:
    """In place, the worker can read all of a repository's history, and the fix may be in it."""
    result = worker.call("bash", {"command": _BEYOND_HEAD, "timeout_s": _HISTORY_S})
    count = result.output.strip()
    if count == "0":
        return []
    if result.ok and count.isdigit():
        detail = f"the worker could read {count} git objects beyond HEAD's own history"
    else:
        detail = "the git history could not be inspected, and may hold more than HEAD's own"
    return [Finding(kind="git_history", path=".git", detail=detail)]


def apply_patch(worker: Workbench, patch: bytes) -> None:
    patch = patch.removeprefix(codecs.BOM_UTF8)
    if not patch.strip():
        return
    path = f"{worker.home}/changes.patch"
    # git is told of no repository, since a repository's attributes could change line ends.
    command = f"GIT_DIR=/nonexistent git apply --whitespace=nowarn {shlex.quote(path)}"
    # An exact patch has CRs only where its files do. One with a CR on every line was converted.
    if patch.count(b"\r\n") == patch.count(b"\n"):
        patch = patch.replace(b"\r\n", b"\n")
    worker.put(path, HiddenFile(patch if patch.endswith(b"\n") else patch + b"\n"))
    result = worker.call("bash", {"command": command, "timeout_s": 600})
    if not result.ok:
        said = " ".join(result.output.split())[:500]
        raise Refusal(
            f"--patch: git cannot apply it to the task's workspace: {said}. "
            "Give a patch that was made from that tree."
        )

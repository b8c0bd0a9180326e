"""SWE-bench rows, with a local clone of their repository and a Python environment."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness.errors import Refusal
from harness.importers.clone import Clone, file_changes, git
from harness.importers.drafts import Draft
from harness.importers.rows import BadRow, Row
from harness.importers.swebench import expected


@dataclass(frozen=True)
class Importer:
    clone: Clone
    environment: dict[str, Any]

    @classmethod
    def create(cls, repo: Path, python: Path) -> Self:
        return cls(Clone.open(repo, f"--repo {repo}"), _environment(python))

    def fill(self, row: Row, draft: Draft) -> None:
        expect = expected.for_pytest(row, draft)
        patches: dict[str, str] = {}
        commit = row.text("base_commit").strip().lower()
        if not re.fullmatch(r"[0-9a-f]{7,40}", commit):
            raise BadRow("'base_commit' is not a commit's id. Give its 40 hex digits")
        draft.put("prompt.md", row.text("problem_statement"))
        # Patches are applied in a repository of their own, so no patched file is ever an object
        # of the workspace's.
        with self.clone.borrowed(draft.root.parent) as scratch:
            try:
                commit = git(scratch, "rev-parse", "--verify", f"{commit}^{{commit}}").decode()
            except BadRow:
                raise BadRow(
                    f"the clone has no commit {commit}. Give --repo a full clone of "
                    f"{row.text('repo', required=False) or 'its repository'}"
                ) from None
            commit = commit.strip()
            checks = _apply(scratch, commit, row, "test_patch", draft, "checks", patches)
            if row.text("patch", required=False).strip():
                _apply(scratch, commit, row, "patch", draft, "solution", patches)
            self.clone.check_out(scratch, commit, draft.root / "workspace")

        files = list(dict.fromkeys(test.partition("::")[0] for test in expect))
        unpatched = [file for file in files if file not in checks]
        for file in unpatched:
            if not (draft.root / "workspace" / file).is_file():
                raise BadRow(f"its tests name {file}, which does not exist. Correct the row")
        check = {"name": "tests", "trust": "shared", "timeout_s": 1800, "pytest": files}
        if unpatched:
            check["protect"] = [glob.escape(file) for file in unpatched]
        environment = dict(self.environment)
        if any((draft.root / "workspace/src").glob("*/__init__.py")):
            environment |= {"workdir": "/workspace", "env": {"PYTHONPATH": "/workspace/src"}}
        tables = {"patches": patches} if patches else {}
        draft.describe({**check, "expect": expect}, **tables, environment=environment)


def _environment(python: Path) -> dict[str, Any]:
    """The mounts and PATH that make this environment's `python3` the task's."""
    given = Path(os.path.abspath(python))
    prefix = (given if given.is_dir() else given.parent.parent).resolve()
    interpreter = prefix / "bin/python3"
    if not (given.exists() and interpreter.is_file()):
        raise Refusal(
            f"--python {python}: no bin/python3 was found there. Name a virtual or conda "
            "environment that has pytest and the repository's dependencies."
        )
    base = interpreter.resolve().parent.parent
    mounts = dict.fromkeys(str(p) for p in (prefix, base) if not p.is_relative_to("/usr"))
    return {"mounts": list(mounts), "path": [str(prefix / "bin")]}


def _apply(
    scratch: Path,
    commit: str,
    row: Row,
    field: str,
    draft: Draft,
    into: str,
    patches: dict[str, str],
) -> set[str]:
    """Write the files that a patch adds or changes, and return their paths.

    Files cannot say that one is deleted, so a patch that does so is kept whole, in `patches`.
    """
    patch = row.text(field)
    git(scratch, "read-tree", commit)
    try:
        data = (patch if patch.endswith("\n") else patch + "\n").encode()
        git(scratch, "apply", "--cached", "--whitespace=nowarn", feed=data)
    except BadRow as error:
        raise BadRow(f"{field!r} does not apply to 'base_commit': {error}") from None
    changes = file_changes(scratch, "diff-index", "--cached", commit)
    written = [change for change in changes if change.status != "D"]
    if odd := next((change for change in written if not change.is_plain_file), None):
        raise BadRow(f"{field!r} makes {odd.path} a link or a submodule, which is not supported")
    if written != changes:
        patches[into] = draft.put_patch(into, patch)
    else:
        for path, mode, blob, _ in written:
            content = git(scratch, "cat-file", "blob", blob)
            draft.put(f"{into}/{path}", content, executable=mode == "100755")
    return {change.path for change in written}

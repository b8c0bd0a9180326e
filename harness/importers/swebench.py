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

_OTHER_RUNNERS = {"django/django": "Django's tests/runtests.py", "sympy/sympy": "SymPy's bin/test"}
_TEST_ID = re.compile(r"[^\s:\[\]]+::.+")


def name(row: Row) -> str:
    return row.identifier("instance_id")


@dataclass(frozen=True)
class Importer:
    clone: Clone
    environment: dict[str, Any]

    @classmethod
    def create(cls, repo: Path, python: Path) -> Self:
        return cls(Clone.open(repo, f"--repo {repo}"), _environment(python))

    def fill(self, row: Row, draft: Draft) -> None:
        expect = _expected_tests(row, draft)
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
            checks = _apply(scratch, commit, row, "test_patch", draft, "checks")
            if row.text("patch", required=False).strip():
                _apply(scratch, commit, row, "patch", draft, "solution")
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
        draft.describe({**check, "expect": expect}, environment=environment)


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


def _expected_tests(row: Row, draft: Draft) -> list[str]:
    repo = row.text("repo", required=False)
    must, kept = row.texts("FAIL_TO_PASS"), row.texts("PASS_TO_PASS", required=False)
    if repo in _OTHER_RUNNERS or not all(map(_TEST_ID.fullmatch, must)):
        runner = _OTHER_RUNNERS.get(repo, "something other than pytest")
        raise BadRow(f"its tests are run by {runner}, and only pytest is supported")
    # The data set took its ids from logs, cut at the first space: `test[a b]` became `test[a`.
    if widened := sum(not _is_whole(test) for test in must):
        draft.notes.append(f"FAIL_TO_PASS ids cut short, so all their cases count: {widened}")
    if dropped := sum(not _is_whole(test) for test in kept):
        draft.notes.append(f"PASS_TO_PASS ids cut short, so left out: {dropped}")
    must = [test if _is_whole(test) else test.partition("[")[0] for test in must]
    return list(dict.fromkeys([*must, *filter(_is_whole, kept)]))


def _is_whole(test: str) -> bool:
    return bool(_TEST_ID.fullmatch(test)) and ("[" not in test or test.endswith("]"))


def _apply(scratch: Path, commit: str, row: Row, field: str, draft: Draft, into: str) -> set[str]:
    """Write each file that a patch adds or changes, and return their paths."""
    patch = row.text(field)
    git(scratch, "read-tree", commit)
    try:
        data = (patch if patch.endswith("\n") else patch + "\n").encode()
        git(scratch, "apply", "--cached", "--whitespace=nowarn", feed=data)
    except BadRow as error:
        raise BadRow(f"{field!r} does not apply to 'base_commit': {error}") from None
    written = set()
    for path, mode, blob, status in file_changes(scratch, "diff-index", "--cached", commit):
        if status == "D":
            draft.notes.append(f"{field} deletes {path}, which {into}/ cannot do")
        elif mode in ("100644", "100755"):
            content = git(scratch, "cat-file", "blob", blob)
            draft.put(f"{into}/{path}", content, executable=mode == "100755")
            written.add(path)
        else:
            raise BadRow(f"{field!r} makes {path} a link or a submodule, which is not supported")
    return written

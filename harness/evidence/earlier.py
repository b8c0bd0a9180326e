"""Starting from a stored run's work, as `--continue`, `shell RUN` and `regrade` do.

The new run keeps the stored run's starting tree, and the stored work counts as its worker's own.
So a test that the first worker edited is still set aside, and the new patch has both runs' changes.
"""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import ValidationError

from harness.errors import Refusal
from harness.evidence import layout, reading, work
from harness.evidence.receipt import Receipt
from harness.evidence.store import was_patch_withheld
from harness.state.folder import State
from harness.task import Task, load_task
from harness.trees.tree import CHUNK, Entry, Tree

_GO_ON = "The workspace holds the work of an earlier attempt at this task. Go on from there."


class EarlierRun(NamedTuple):
    """A stored run, with all that a new run needs of it."""

    receipt: Receipt
    saved: work.SavedWork
    sealed: Path
    origin: dict[str, Any]
    """What the run was given. A run that was unpacked from another machine has none of it."""

    @classmethod
    def load(cls, run: str | os.PathLike[str], state: State) -> Self:
        """`run` is an output folder, or a run's id. Raises `Refusal`."""
        return cls._of(reading.load_receipt(reading.find_run(run, state)), state)

    @classmethod
    def before_grading(cls, run_id: str, state: State) -> Self:
        """The run as it stood when its grading began. Raises `Refusal` if it never got there.

        It is read from the sealed store alone, since its claims will be signed again.
        """
        ungraded = reading.sealed_folder(state, run_id) / layout.SEALED_UNGRADED
        try:
            receipt = Receipt.model_validate_json(ungraded.read_bytes())
        except (FileNotFoundError, ValidationError):
            raise Refusal(
                f"run {run_id} has no finished work to grade: it was cut short while the agent "
                "worked, or an earlier release made it. Run the task again, or use --continue."
            ) from None
        return cls._of(receipt.model_copy(update={"run_id": run_id}), state)

    @classmethod
    def _of(cls, receipt: Receipt, state: State) -> Self:
        saved = reading.saved_work(state, receipt.run_id)
        sealed = state.sealed(receipt.run_id)
        origin = sealed / layout.SEALED_ORIGIN
        known = reading.parsed_line(origin.read_bytes()) if origin.exists() else None
        return cls(receipt, saved, sealed, known or {})

    @property
    def workspace(self) -> str | None:
        """The user's folder that the run started from, if it did not start from the task's."""
        return self.origin.get("workspace")

    @property
    def is_solution(self) -> bool:
        return self.receipt.agent.kind == "solution" or bool(self.origin.get("is_solution"))

    @property
    def was_patch_withheld(self) -> bool:
        return was_patch_withheld(self.sealed)

    @property
    def secrets(self) -> list[str]:
        """Those that the work holds. They may since have left `.env` and the environment."""
        path = self.sealed / layout.SEALED_SECRETS
        known = reading.parsed_line(path.read_bytes()) if path.exists() else None
        listed = (known or {}).get("secrets")
        return list(map(str, listed)) if isinstance(listed, list) else []

    @property
    def undo(self) -> Path | None:
        """The changes that lead from `workspace`, as the work left it, back to how it began."""
        path = self.sealed / layout.SEALED_UNDO
        return path if path.exists() else None

    def task(self, folder: Path | None = None, settings: Sequence[str] = ()) -> Task:
        """The run's task as it is now, with the run's `--set` values and then `settings`.

        `folder` is where the task is, if it has moved.
        """
        root = folder or self.origin.get("task")
        if root is None or not (folder or os.path.lexists(f"{root}/task.toml")):
            where = f"is no longer at {root}" if root else "is on the machine that ran it"
            raise Refusal(f"the task of run {self.receipt.run_id} {where}. Name the task as well.")
        newer = load_task(root, settings).overrides if settings else {}
        older = self.origin.get("overrides", {}).items()
        task = load_task(root, {**{k: v for k, v in older if k not in newer}, **newer})
        copied = None if folder else self.origin.get("copied")
        return replace(task, workspace=Path(copied)) if copied else task

    def prompt(self, task_prompt: str, feedback: Sequence[str]) -> str:
        """What the next agent is told. `feedback` is that of every round so far, oldest first."""
        parts = [task_prompt.rstrip(), _GO_ON]
        if self.receipt.summary:
            parts.append(f"That attempt ended with these words:\n\n{self.receipt.summary}")
        parts += [f"Feedback from the reviewer:\n\n{text.strip()}" for text in feedback]
        return "\n\n".join(parts) + "\n"

    def worked_in(self, folder: Path) -> bool:
        """Whether `folder` holds the work already, because it was done there."""
        return str(folder) == self.workspace and bool(self.undo or self.receipt.in_place)

    def starting_tree(self, tree: Tree, folder: Path) -> Tree:
        """`tree`, which is how `folder` stands now, less the work if it was done in that folder."""
        if not self.worked_in(folder):
            return tree
        undo = work.load(self.undo) if self.undo else None
        if undo is None or any(omission.reason == work.TOO_LARGE for omission in undo.omissions):
            raise Refusal(
                f"run {self.receipt.run_id} worked in {folder}, and what it replaced there was too "
                "large to save. Review its changes, and start a new run on that folder."
            )
        return _ChangedTree(tree, undo.archive, undo.changes)

    def changes_to_apply(self, before: Tree, folder: Path, in_place: bool) -> list[work.Change]:
        """What puts the work into a worker's tree. `before` is what `starting_tree` returned."""
        if in_place and self.worked_in(folder):
            return []
        bases, changes = self.saved.bases, self.saved.changes
        if in_place:
            # The user's own .git and ignored files stay as they are.
            changes = [change for change in changes if change.path in bases]
            written = {c.path for c in changes if not isinstance(c, work.Removal | work.Mode)}
            changes = [
                *(work.Removal(path) for path in bases if path not in written),
                *(c for c in changes if isinstance(c, work.File | work.Link)),
            ]
        after = _ChangedTree(before, self.saved.archive, changes)
        conflicts = [
            path
            for path, base in bases.items()
            if work.digest(before, path) not in (base, work.digest(after, path))
        ]
        if in_place:
            lost = (p for p, entry in before.entries.items() if not entry.is_folder)
            conflicts += [p for p in lost if p not in bases and work.is_gone(p, before, after)]
        if conflicts:
            raise Refusal(
                f"{folder / conflicts[0]} has changed since run {self.receipt.run_id} began, and "
                "that run's work would overwrite it. Put it back as it was, or merge the run's "
                "patch with `git apply --3way` and start a new run."
            )
        return changes


def with_earlier_work(start: Tree) -> Tree | None:
    """The tree that `EarlierRun.starting_tree` took the work out of, if it did."""
    return start.base if isinstance(start, _ChangedTree) else None


class _ChangedTree(Tree):
    """How a tree would stand after some saved changes. Nothing is written."""

    def __init__(self, base: Tree, archive: Path, changes: Sequence[work.Change]) -> None:
        super().__init__()
        self.base, self._archive = base, archive
        self._written: dict[str, work.File | work.Link] = {}
        self.entries = dict(base.entries)
        replaced = (change.path for change in changes if not isinstance(change, work.Mode))
        gone = {path for path in replaced if self.entries.pop(path, None)}
        if folders := {path for path in gone if base.entries[path].is_folder}:
            kept = self.entries.items()
            self.entries = {p: entry for p, entry in kept if folders.isdisjoint(_parents(p))}
        for change in changes:
            self._add(change)

    def _add(self, change: work.Change) -> None:
        path, folder = change.path, Entry(stat.S_IFDIR | 0o755, 0, 0, 0, 0)
        match change:
            case work.Mode(mode=mode) if old := self.entries.get(path):
                self.entries[path] = old._replace(mode=stat.S_IFMT(old.mode) | mode)
                return
            case work.Folder():
                self.entries[path] = folder
            case work.File(size=size, mode=mode, mtime=mtime):
                self.entries[path] = Entry(stat.S_IFREG | mode, size, 0, mtime * 10**9, 0)
                self._written[path] = change
            case work.Link(target=target):
                self.entries[path] = Entry(stat.S_IFLNK | 0o777, len(os.fsencode(target)), 0, 0, 0)
                self._written[path] = change
            case _:
                return
        for parent in _parents(path):
            if not (parent in self.entries and self.entries[parent].is_folder):
                self.entries[parent] = folder

    def chunks(self, path: str) -> Iterator[bytes]:
        change = self._written.get(path)
        if self.entries[path].is_folder:
            return
        if change is None:
            yield from self.base.chunks(path)
        elif isinstance(change, work.Link):
            yield os.fsencode(change.target)
        else:
            with self._archive.open("rb") as archive:
                archive.seek(change.offset)
                for done in range(0, change.size, CHUNK):
                    yield archive.read(min(CHUNK, change.size - done))


def _parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path

"""How the clones of a check and of its subject differ from the tree that the worker left."""

import posixpath
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from harness.checks import links, pytest_settings
from harness.checks.edits import Edit, PutFile, PutFolder, PutLink, Remove, SetMode, restoring
from harness.checks.globs import Globs
from harness.checks.hidden_files import HiddenFiles
from harness.checks.inventory import Inventory
from harness.checks.kinds import kind_of
from harness.checks.kinds.base import Kind
from harness.checks.leftovers import leftovers
from harness.checks.protected import CONFIGURES, HOOK, PROTECTED, RUN_BY_TOOLS, TEST, parents
from harness.checks.work import Work
from harness.errors import Refusal
from harness.evidence.receipt import Finding
from harness.task import HiddenFile

MAX_FINDINGS = 200
MAX_MENDED_BYTES = 4 << 20
_ORDER: dict[type, int] = {Remove: 0, PutFolder: 1}
_TAKEN = "the check has files of its own there"
_BYTECODE = "Python would run it in place of the source"
_LEADS_AWAY = "under split trust a link may lead only to the worker's own files"
# How torch.save's files begin. They share the suffix .pth with Python's start-up hooks.
_CHECKPOINTS = (b"PK\x03\x04", b"\x80")


class ClonePlan(NamedTuple):
    """The edits for the two clones, and the findings that tell of them."""

    check: list[Edit]
    subject: list[Edit]
    findings: list[Finding]
    watched: list[str]
    """Under split trust, the worker's files that no program in the check's sandbox may open."""
    placed: Mapping[str, HiddenFile] = MappingProxyType({})
    """The files that go to the check's `checks_at`."""


def refuse_unrunnable(inventory: Inventory) -> None:
    """Refuse a check that no work of the agent's could make pass."""
    task = inventory.task
    for check in task.checks:
        if reason := kind_of(inventory, check).refusal():
            raise Refusal(f"{task.root / 'task.toml'}: check {check.name!r}: {reason}")


def plan_clones(
    kind: Kind, work: Work, files: Mapping[str, bytes] = MappingProxyType({})
) -> ClonePlan:
    """`files` are written last, in place of whatever the clone would have at those paths."""
    planner = _Planner(kind, work)
    considered = [path for path in work.changed if not planner.keeps(path)]
    for path in considered:
        planner.consider(path)
    for edit, reason in kind.set_aside(work.tree, considered):
        planner.add(edit, reason)
    for path in work.reshaped:
        planner.consider_shape(path)
    if kind.check.trust == "split":
        planner.make_data(work.changed)
    in_clone = {path: data for path, data in files.items() if path not in kind.placement.files}
    placed = {
        path: HiddenFile(files.get(path, file.data), file.executable)
        for path, file in kind.placement.files.items()
    }
    return planner.finish(list(kind.prepare(work.tree)), in_clone)._replace(placed=placed)


def workers_paths(work: Work, edits: Iterable[Edit]) -> list[str]:
    """The changed paths at which a clone with these edits still has what the worker left."""
    undone = {edit.path for edit in edits if not isinstance(edit, SetMode)}
    return [path for path in work.changed if undone.isdisjoint((path, *parents(path)))]


class _Planner:
    """Collects the edits of one plan, with at most one for each path."""

    def __init__(self, kind: Kind, work: Work) -> None:
        self._work, after = work, work.tree
        self._task, self._before = kind.task, kind.inventory.tree
        self._after, self._workspace = after, kind.workspace
        self._split = kind.check.trust == "split"
        self._protected = kind.protected
        self._hidden = HiddenFiles(kind.task, kind.check)
        self._keep, self._reads = Globs(kind.check.keep), kind.check.reads
        kept = filter(self.keeps, after.entries if kind.check.keep else ())
        self._holds_kept = {folder for path in kept for folder in parents(path)}
        self._mended: list[str] = []
        self._edits: dict[str, Edit] = {}
        self._subject: dict[str, Edit] = {}
        self._reasons: dict[str, str] = {}
        self._mending_room = MAX_MENDED_BYTES
        for path in self._task.check_files:
            if path in after.entries and after.entries[path].is_folder:
                self._set_aside(Remove(path), _TAKEN)
        for folder in after.too_deep:
            self._set_aside(Remove(folder), "it is nested too deeply to be looked through")

    def _set_aside(self, edit: Edit, reason: str, shown: str | None = None) -> None:
        self._edits[edit.path] = edit
        if reason in (PROTECTED, HOOK, _BYTECODE):
            self._subject[edit.path] = edit
        self._reasons.setdefault(shown or edit.path, reason)

    def _as_before(self, path: str) -> Edit:
        return restoring(self._before, path)

    @cached_property
    def _changed_folders(self) -> set[str]:
        return {folder for path in self._work.changed for folder in parents(path)}

    def keeps(self, path: str) -> bool:
        """Whether `keep` lets a change stand. It gives way to `protect` and to the check files."""
        taken = path in self._task.check_files or path in self._protected.check_folders
        return self._keep.match(path) and not taken and not self._protected.protects(path)

    def add(self, edit: Edit, reason: str) -> None:
        """Take an edit unless its path is already dealt with. It spares whatever `keep` names."""
        if isinstance(edit, Remove) and edit.path in self._holds_kept:
            inside = (path for path in self._after.entries if path.startswith(f"{edit.path}/"))
            for path in inside:
                is_outermost = posixpath.dirname(path) in self._holds_kept
                if is_outermost and path not in self._holds_kept:
                    self.add(Remove(path), reason)
        elif edit.path not in self._edits and not self.keeps(edit.path):
            self._set_aside(edit, reason)

    def consider(self, path: str) -> None:
        entry = self._after.entries.get(path)
        is_link = entry is not None and entry.is_link
        protected = self._protected
        head, cached, _ = f"/{path}/".partition("/__pycache__/")
        if cached:
            if entry is not None:
                self._set_aside(Remove(f"{head}/__pycache__"[1:]), _BYTECODE, path)
            return
        reason = protected.reason(path, is_link)
        if reason == HOOK and self._is_checkpoint(path):
            reason = None
        if reason == PROTECTED and (
            path in self._task.check_files or path in protected.check_folders
        ):
            self._subject[path] = self._as_before(path)
        if path in self._task.check_files or path in protected.check_folders:
            if entry is not None:
                self._set_aside(Remove(path), _TAKEN)
        elif reason == RUN_BY_TOOLS and (top := self._new_packages(path)):
            self.add(Remove(top), reason)
        elif reason:
            self._set_aside(self._as_before(path), reason)
        elif posixpath.basename(path) in pytest_settings.SHARED_NAMES:
            self._mend_settings(path)
        elif is_link and protected.in_test_folder(path) and not self._leads_to_file(path):
            self._set_aside(self._as_before(path), TEST)
        elif hidden := self._hidden.reason(path):
            top, reason = hidden
            if top in self._before.entries:
                self._set_aside(self._as_before(path), reason)
            elif top in protected.check_folders:
                self._set_aside(Remove(path), reason)
            else:
                self.add(Remove(top), reason)

    def consider_shape(self, path: str) -> None:
        """Put back the mode of a protected file or folder, and which protected folders exist."""
        old, new = self._before.entries.get(path), self._after.entries.get(path)
        if path in self._edits or path in self._task.check_files or self.keeps(path):
            return
        if old and new and old.is_file and new.is_file:
            if reason := self._protected.reason(path):
                self._set_aside(SetMode(path, old.mode & 0o777), reason)
        elif self._protected.protects(path) and path not in self._protected.check_folders:
            if new is None:
                self._set_aside(PutFolder(path), PROTECTED)
            elif old is None:
                # If it holds files, those have findings of their own.
                self._edits[path] = self._subject[path] = Remove(path)
                if path not in self._changed_folders:
                    self._set_aside(Remove(path), PROTECTED)
            elif old.is_folder and new.is_folder:
                self._set_aside(SetMode(path, old.mode & 0o777), PROTECTED)

    def _new_packages(self, path: str) -> str | None:
        head, found, _ = f"/{path}".partition("/node_modules/")
        top = f"{head}/node_modules"[1:]
        return top if found and top not in self._before.entries else None

    def _leads_to_file(self, path: str) -> bool:
        real = links.resolve(self._after, path, self._workspace)
        return bool(real and self._after.entries[real].is_file)

    def _is_checkpoint(self, path: str) -> bool:
        entry = self._after.entries.get(path)
        if not path.endswith(".pth") or "-packages/" in path or not (entry and entry.is_file):
            return False
        return next(self._after.chunks(path), b"").startswith(_CHECKPOINTS)

    def _mend_settings(self, path: str) -> None:
        """Other tools share this file, so only pytest's part of it is put back."""
        name = posixpath.basename(path)
        was, entry = self._as_before(path), self._after.entries.get(path)
        old = was.data if isinstance(was, PutFile) else b""
        if entry is None or entry.is_folder:
            if isinstance(was, PutLink) or pytest_settings.mend(name, old, b"") != b"":
                self._set_aside(was, CONFIGURES)
            return
        mended = new = None
        if entry.is_file and entry.size <= min(pytest_settings.MAX_BYTES, self._mending_room):
            self._mending_room -= entry.size
            new = self._after.read(path)
            mended = None if isinstance(was, PutLink) else pytest_settings.mend(name, old, new)
        if mended is None:
            self._set_aside(was, CONFIGURES)
        elif mended != new:
            self._mended.append(path)
            self._set_aside(PutFile(path, mended, 0o644), "its pytest settings had been changed")

    def make_data(self, changed: list[str]) -> None:
        """Leave the worker no program to be run, and no link that passes for an answer."""
        hidden = {*self._task.check_files, *self._protected.check_folders}
        replaced = {*hidden, *self._edits}
        for path in changed:
            entry = self._after.entries.get(path)
            if entry is None or path in replaced:
                continue
            if entry.is_file:
                # A file has to be readable to be watched.
                mode = entry.mode & (0o777 if self.keeps(path) else 0o666) | 0o400
                if mode != entry.mode & 0o7777:
                    self._edits[path] = SetMode(path, mode)
            elif entry.is_link:
                real = links.resolve(self._after, path, self._workspace, avoid=replaced)
                if real is None or real in hidden or self._protected.protects(real):
                    self._set_aside(Remove(path), _LEADS_AWAY)

    def finish(self, preparation: list[Edit], files: Mapping[str, bytes]) -> ClonePlan:
        # Removals come first, as one may be of a link that stands where a restored file's folder
        # goes. Folders come next, as making one empties it.
        edits, subject = (
            sorted(table.values(), key=lambda edit: _ORDER.get(type(edit), len(_ORDER)))
            for table in (self._edits, self._subject if self._split else {})
        )
        # A check that lists a folder which it cannot read is told that the folder is empty.
        # An edit opens each folder on its way to the owner, which is all that these are for.
        edits += [
            SetMode(f"{path}/.", self._after.entries[path].mode & 0o777 | 0o700)
            for path in self._after.closed
        ]
        edits += [*preparation, *map(Remove, self._task.deleted_by_checks)]
        for path, file in self._task.check_files.items():
            data = files.get(path, file.data)
            edits.append(PutFile(path, data, 0o755 if file.executable else 0o644))
        for path in sorted(files.keys() - self._task.check_files.keys()):
            entry = self._before.entries.get(path)
            edits.append(PutFile(path, files[path], entry.mode & 0o777 if entry else 0o644))
        return ClonePlan(
            edits, subject, self._findings(), self._watched(edits) if self._split else []
        )

    def _findings(self) -> list[Finding]:
        harmless = leftovers(self._before, self._work, self._reasons)
        reported = [
            (path, reason) for path, reason in self._reasons.items() if path not in harmless
        ]
        findings = [
            Finding(kind="set_aside", path=path[:4096], detail=f"set aside for the check: {reason}")
            for path, reason in reported[:MAX_FINDINGS]
        ]
        if (unlisted := len(reported) - MAX_FINDINGS) > 0:
            detail = f"{unlisted} more paths were set aside for the check"
            findings.append(Finding(kind="set_aside", detail=detail))
        return findings

    def _watched(self, edits: list[Edit]) -> list[str]:
        reads, entries = Globs(self._reads), self._after.entries
        paths = [path for path in workers_paths(self._work, edits) if path in entries]
        return [
            path
            for path in (*paths, *self._mended)
            if entries[path].is_file and not reads.match(path)
        ]

"""How the clones of a check and of its subject differ from the tree that the worker left."""

import os
import posixpath
import stat
from typing import NamedTuple

from harness.checks import links, settings
from harness.checks.edits import Edit, PutFile, PutLink, Remove, SetMode
from harness.checks.inventory import Inventory
from harness.checks.protected import CONFIGURES, HOOK, PROTECTED, RUN_BY_TOOLS, TEST, ProtectedPaths
from harness.errors import Refusal
from harness.evidence.receipt import Finding
from harness.task import Check
from harness.trees.tree import Tree

MAX_FINDINGS = 200
MAX_COMMAND_BYTES = 100_000
MAX_MENDED_BYTES = 4 << 20
_TAKEN = "the check has files of its own there"
_BYTECODE = "Python would run it in place of the source"
_LEADS_AWAY = "under split trust a link may lead only to the worker's own files"
# How torch.save's files begin. They share the suffix .pth with Python's start-up hooks.
_CHECKPOINTS = (b"PK\x03\x04", b"\x80")


class Plan(NamedTuple):
    check: list[Edit]
    subject: list[Edit]
    findings: list[Finding]


def refuse_unrunnable(inventory: Inventory) -> None:
    """Refuse a check that no work of the agent's could make pass."""
    task = inventory.task
    for check in task.checks:
        place = f"{task.root / 'task.toml'}: check {check.name!r}"
        if len(os.fsencode(check.command or "")) > MAX_COMMAND_BYTES:
            raise Refusal(f"{place}: the command is over 100,000 bytes. Move it to a script.")
        protected = ProtectedPaths(inventory, check, "/workspace")
        for path in _required(check):
            made = check.trust == "shared" and protected.asked_for(path)
            if not protected.exists(path) and not made:
                raise Refusal(
                    f"{place}: {path} is in neither checks/ nor the workspace. Give its path "
                    "from the top of checks/."
                )


def _required(check: Check) -> list[str]:
    words = check.pytest or []
    if "--pyargs" in words:
        return []
    paths = [check.python] if check.python else []
    for previous, word in zip(["", *words], words, strict=False):
        may_be_a_value = previous.startswith("-") and "=" not in previous
        if not word.startswith(("-", "@")) and not may_be_a_value:
            paths.append(word.partition("::")[0])
    return [posixpath.normpath(path) for path in paths]


def plan_clones(
    inventory: Inventory, check: Check, after: Tree, changed: list[str], workspace: str
) -> Plan:
    """`workspace` is the path at which the worker saw the tree."""
    planner = _Planner(inventory, check, after, workspace)
    for path in changed:
        planner.consider(path)
    if check.trust == "split":
        planner.make_data(changed)
    return planner.finish()


class _Planner:
    def __init__(self, inventory: Inventory, check: Check, after: Tree, workspace: str) -> None:
        self._task, self._before = inventory.task, inventory.tree
        self._after, self._workspace = after, workspace
        self._split = check.trust == "split"
        self._protected = ProtectedPaths(inventory, check, workspace)
        self._edits: dict[str, Edit] = {}
        self._subject: dict[str, Edit] = {}
        self._findings: list[Finding] = []
        self._unlisted = 0
        self._mending_room = MAX_MENDED_BYTES
        for path in self._task.check_files:
            if path in after.entries and after.entries[path].is_folder:
                self._set_aside(Remove(path), _TAKEN)
        for folder in after.too_deep:
            self._set_aside(Remove(folder), "it is nested too deeply to be looked through")

    def _set_aside(self, edit: Edit, why: str, shown: str | None = None) -> None:
        self._edits[edit.path] = edit
        if why in (PROTECTED, HOOK, _BYTECODE):
            self._subject[edit.path] = edit
        if len(self._findings) < MAX_FINDINGS:
            detail = f"set aside for the check: {why}"
            path = (shown or edit.path)[:4096]
            self._findings.append(Finding(kind="set_aside", path=path, detail=detail))
        else:
            self._unlisted += 1

    def _as_before(self, path: str) -> Edit:
        entry = self._before.entries.get(path)
        if entry is not None and entry.is_link:
            return PutLink(path, os.fsdecode(self._before.read(path)))
        if entry is not None and entry.is_file:
            return PutFile(path, self._before.read(path), stat.S_IMODE(entry.mode) & 0o777)
        return Remove(path)

    def consider(self, path: str) -> None:
        entry = self._after.entries.get(path)
        is_link = entry is not None and entry.is_link
        protected = self._protected
        head, cached, _ = f"/{path}/".partition("/__pycache__/")
        if cached:
            if entry is not None:
                self._set_aside(Remove(f"{head}/__pycache__"[1:]), _BYTECODE, path)
            return
        why = protected.reason(path, is_link)
        if why == HOOK and self._is_checkpoint(path):
            why = None
        if why == PROTECTED and (path in self._task.check_files or path in protected.check_folders):
            self._subject[path] = self._as_before(path)
        if path in self._task.check_files or path in protected.check_folders:
            if entry is not None:
                self._set_aside(Remove(path), _TAKEN)
        elif why == RUN_BY_TOOLS and (top := self._new_packages(path)):
            if top not in self._edits:
                self._set_aside(Remove(top), why)
        elif why:
            self._set_aside(self._as_before(path), why)
        elif posixpath.basename(path) in settings.SHARED_NAMES:
            self._mend_settings(path)
        elif is_link and protected.in_test_folder(path) and not self._leads_to_file(path):
            self._set_aside(self._as_before(path), TEST)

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
            if isinstance(was, PutLink) or settings.mend(name, old, b"") != b"":
                self._set_aside(was, CONFIGURES)
            return
        mended = new = None
        if entry.is_file and entry.size <= min(settings.MAX_BYTES, self._mending_room):
            self._mending_room -= entry.size
            new = self._after.read(path)
            mended = None if isinstance(was, PutLink) else settings.mend(name, old, new)
        if mended is None:
            self._set_aside(was, CONFIGURES)
        elif mended != new:
            self._set_aside(PutFile(path, mended, 0o644), "its pytest settings had been changed")

    def make_data(self, changed: list[str]) -> None:
        """Leave the worker no program to be run, and no link that passes for an answer."""
        hidden = {*self._task.check_files, *self._protected.check_folders}
        replaced = {*hidden, *self._edits}
        for path in changed:
            entry = self._after.entries.get(path)
            if entry is None or path in replaced:
                continue
            if entry.is_file and entry.mode & 0o7111:
                self._edits[path] = SetMode(path, entry.mode & 0o666)
            elif entry.is_link:
                real = links.resolve(self._after, path, self._workspace, avoid=replaced)
                if real is None or real in hidden or self._protected.protects(real):
                    self._set_aside(Remove(path), _LEADS_AWAY)

    def finish(self) -> Plan:
        # Removals first: one may be of a link that stands where a restored file's folder goes.
        edits, subject = (
            sorted(table.values(), key=lambda edit: not isinstance(edit, Remove))
            for table in (self._edits, self._subject if self._split else {})
        )
        # A check that lists a folder which it cannot read is told that the folder is empty.
        # An edit opens each folder on its way to the owner, which is all that these are for.
        edits += [
            SetMode(f"{path}/.", self._after.entries[path].mode & 0o777 | 0o700)
            for path in self._after.closed
        ]
        for path, file in self._task.check_files.items():
            edits.append(PutFile(path, file.data, 0o755 if file.executable else 0o644))
        if self._unlisted:
            detail = f"{self._unlisted} more paths were set aside for the check"
            self._findings.append(Finding(kind="set_aside", detail=detail))
        return Plan(edits, subject, self._findings)

"""Putting back the parts of a git folder that run programs for its owner, or get in their way."""

import base64
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from harness.trees import ownership
from harness.trees.ownership import Owner
from harness.trees.remove import empty
from harness.trees.walk import FILE_FLAGS, FOLDER_FLAGS, GONE, Visit, open_parent, walk
from harness.workspace import acl

_GUARDED = ("config", "config.worktree", "commondir", "hooks")
_MAX_BYTES = 64 << 20
_MAX_DEPTH = 1000
_MAX_NAMED = 1000
# The lines of config that `git init`, `clone` and `commit` write. None names a program or a file.
_HARMLESS_LINE = re.compile(
    rb'\[(core|user|extensions|(remote|branch) "[\w./-]+")\]|\s*(repositoryformatversion|filemode'
    rb"|bare|logallrefupdates|symlinks|ignorecase|objectformat|refstorage|name|email"
    rb"|fetch|remote|merge) = [\w @.+*:/-]*|\s*url = (https?://|/|(ssh://)?\w+@\w)[\w@.+:/~-]*"
)

Saved = dict[str, dict[str, Any]]
"""For each path in a folder: its mode, uid, gid, mtime_ns, attributes and base64 content."""


def remember(top: int) -> dict[str, Any]:
    """The guarded parts of every repository under `top`, for the ledger."""
    folders: dict[str, Saved] = {}
    pointers: dict[str, Saved] = {}
    inodes: dict[str, str] = {}
    worktrees: dict[str, list[str]] = {}
    for visit in walk(top):
        if _is_git_folder(visit):
            folders[visit.prefix] = _read(visit.fd, _GUARDED)
            worktrees[visit.prefix] = _worktrees(visit)
            inodes[str(os.fstat(visit.fd).st_ino)] = visit.prefix
        elif ".git" in visit.files or ".git" in visit.others:
            pointers[visit.prefix] = _read(visit.fd, (".git",))
    return {"folders": folders, "pointers": pointers, "inodes": inodes, "worktrees": worktrees}


def _worktrees(visit: Visit) -> list[str]:
    """The names of the linked worktrees that a git folder lists."""
    if "worktrees" not in visit.folders:
        return []
    fd = os.open("worktrees", FOLDER_FLAGS, dir_fd=visit.fd)
    try:
        return sorted(os.listdir(fd))
    finally:
        os.close(fd)


def _is_git_folder(visit: Visit) -> bool:
    """A .git folder, a submodule's or worktree's folder inside one, or a bare repository."""
    if visit.trail[-1:] == [".git"]:
        return True
    if "HEAD" not in visit.files and "HEAD" not in visit.others:
        return False
    names = {*visit.files, *visit.others, *visit.folders}
    if "commondir" not in names and not {"objects", "refs"} <= names:
        return False
    if "HEAD" in visit.others:
        return True
    with open(os.open("HEAD", FILE_FLAGS, dir_fd=visit.fd), "rb") as head:
        return re.match(rb"ref:\s*refs/|[0-9a-fA-F]{40}", head.read(256)) is not None


class Guard:
    """Undoes the worker's changes to git's settings and hooks, folder by folder."""

    def __init__(self, remembered: dict[str, Any], owner: Owner, keep: Path) -> None:
        """What is undone is copied to `keep`: after a crash it may be the owner's own edit."""
        self._keep = keep
        self._room = _MAX_BYTES
        self._folders: dict[str, Saved] = remembered["folders"]
        self._pointers: dict[str, Saved] = remembered["pointers"]
        self._inodes: dict[str, str] = remembered["inodes"]
        # A ledger of the first release does not list them.
        self._worktrees: dict[str, list[str]] = remembered.get("worktrees", {})
        self._owner = owner
        self.put_back: list[str] = []
        self.failures: list[tuple[str, str]] = []
        """Each path that could not be removed or put back, and why."""

    def visit(self, visit: Visit) -> None:
        prefix = visit.prefix if len(visit.trail) < _MAX_DEPTH else "/"
        if _is_git_folder(visit):
            # The inode is tried first, since the repository may have been moved.
            known = self._inodes.get(str(os.fstat(visit.fd).st_ino), prefix)
            saved = self._folders.get(known)
            self._put_back(visit, _GUARDED, self._harmless_part(visit) if saved is None else saved)
            if known in self._worktrees:
                self._remove_new_worktrees(visit, self._worktrees[known])
        elif prefix in self._folders:
            self._put_back(visit, _GUARDED, self._folders[prefix])
        # A new pointer may stay: any folder here that git would accept is guarded in its turn.
        if prefix in self._pointers and (".git" in visit.files or ".git" in visit.others):
            self._put_back(visit, (".git",), self._pointers[prefix])

    def _remove_new_worktrees(self, visit: Visit, known: list[str]) -> None:
        """While git lists a worktree, it lets nobody else check that worktree's branch out."""
        for path in (f"worktrees/{name}" for name in _worktrees(visit) if name not in known):
            if len(self.put_back) < _MAX_NAMED:
                self.put_back.append(visit.prefix + path)
            self._attempt(visit, path, _remove)

    def _harmless_part(self, visit: Visit) -> Saved:
        """A repository that the worker made keeps only its harmless settings and sample hooks."""
        kept: Saved = {}
        for path, entry in _read(visit.fd, _GUARDED).items():
            content = base64.b64decode(entry["content"] or "")
            entry = entry | self._owner._asdict() | {"attributes": {}}
            if stat.S_ISDIR(entry["mode"]):
                if path == "hooks":
                    kept[path] = entry
            elif not stat.S_ISREG(entry["mode"]) or entry["content"] is None:
                continue
            elif path == "config":
                kept[path] = entry | {"content": _encode(_harmless_config(content))}
            elif re.fullmatch(r"hooks/[\w-]+\.sample", path) or content == b"../..\n":
                kept[path] = entry
        return {path: entry | {"mode": entry["mode"] & ~0o6022} for path, entry in kept.items()}

    def _put_back(self, visit: Visit, names: tuple[str, ...], wanted: Saved) -> None:
        found = _read(visit.fd, names)
        wrong = {p for p in found.keys() | wanted.keys() if _differ(found.get(p), wanted.get(p))}
        # A folder is replaced whole, so the two levels under it have to be written again.
        wrong |= {path for path in wanted if os.path.dirname(path) in wrong}
        wrong |= {path for path in wanted if os.path.dirname(path) in wrong}
        for path in sorted(wrong):
            if len(self.put_back) < _MAX_NAMED:
                self.put_back.append(visit.prefix + path)
                self._keep_copy(path, found.get(path))
        # Removing needs no free space, so on a full disk nothing that the worker planted stays.
        for path in sorted(wrong):
            self._attempt(visit, path, _remove)
        for path in sorted(wrong & wanted.keys()):
            self._attempt(visit, path, partial(_create, entry=wanted[path]))

    def _attempt(self, visit: Visit, path: str, change: Callable[[int, str], None]) -> None:
        """Change one entry. A failure is noted, and does not stop the others."""
        try:
            folder, name = open_parent(visit.fd, path)
            try:
                change(folder, name)
            finally:
                os.close(folder)
        except OSError as error:
            if not (change is _remove and error.errno in GONE):
                self.failures.append((visit.prefix + path, error.strerror or str(error)))

    def _keep_copy(self, path: str, entry: dict[str, Any] | None) -> None:
        content = base64.b64decode(entry["content"] or "") if entry else b""
        self._room -= len(content)
        if content and self._room >= 0:
            with suppress(OSError):
                self._keep.parent.mkdir(0o700, exist_ok=True)
                self._keep.mkdir(0o700, exist_ok=True)
                name = f"{len(os.listdir(self._keep)) + 1}-{os.path.basename(path)[:50]}"
                (self._keep / name).write_bytes(content)


def _differ(found: dict[str, Any] | None, wanted: dict[str, Any] | None) -> bool:
    # An entry that is still root's was left half made by a restore that died.
    half_made = bool(found and wanted and found["uid"] == 0 != wanted["uid"])
    return half_made or _as_git_sees_it(found) != _as_git_sees_it(wanted)


def _harmless_config(config: bytes) -> bytes:
    kept, in_known_section = [], False
    for line in config.splitlines():
        known = _HARMLESS_LINE.fullmatch(line) is not None
        if line.lstrip().startswith(b"["):
            in_known_section = known
        if known and in_known_section:
            kept.append(line + b"\n")
    return b"".join(kept)


def _as_git_sees_it(entry: dict[str, Any] | None) -> object:
    """What git cares about in an entry: its kind, its execute bits and its content."""
    if entry is None or stat.S_ISDIR(entry["mode"]):
        return entry and "folder"
    return entry["mode"] & 0o170111, entry["content"]


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _read(folder: int, names: tuple[str, ...]) -> Saved:
    """The named entries and two levels under them. Content past _MAX_BYTES in all is None."""
    saved: Saved = {}
    room = _MAX_BYTES
    pending = list(names)
    for path in pending:
        with suppress(FileNotFoundError):
            status = os.lstat(path, dir_fd=folder)
            content, attributes = None, {}
            if stat.S_ISLNK(status.st_mode):
                content = _encode(os.fsencode(os.readlink(path, dir_fd=folder)))
            elif stat.S_ISDIR(status.st_mode) and path.count("/") < 2:
                fd = os.open(path, FOLDER_FLAGS, dir_fd=folder)
                pending += [f"{path}/{name}" for name in os.listdir(fd)]
                os.close(fd)
            elif stat.S_ISREG(status.st_mode) and status.st_size <= room:
                room -= status.st_size
                with open(os.open(path, FILE_FLAGS, dir_fd=folder), "rb") as file:
                    content = _encode(file.read(status.st_size))
                    attributes = acl.guarded_attributes(file.fileno())
            saved[path] = {
                "mode": status.st_mode,
                "uid": status.st_uid,
                "gid": status.st_gid,
                "mtime_ns": status.st_mtime_ns,
                "attributes": {name: value.hex() for name, value in attributes.items()},
                "content": content,
            }
    return saved


def _remove(folder: int, name: str) -> None:
    try:
        os.unlink(name, dir_fd=folder)
    except FileNotFoundError:
        pass
    except IsADirectoryError:
        top = os.open(name, FOLDER_FLAGS, dir_fd=folder)
        try:
            empty(top)
        finally:
            os.close(top)
        os.rmdir(name, dir_fd=folder)


def _create(folder: int, name: str, entry: dict[str, Any]) -> None:
    mode, owner = entry["mode"], Owner(entry["uid"], entry["gid"])
    if stat.S_ISDIR(mode):
        os.mkdir(name, 0o700, dir_fd=folder)
        fd = os.open(name, FOLDER_FLAGS, dir_fd=folder)
    elif entry["content"] is None:
        return
    elif stat.S_ISLNK(mode):
        os.symlink(base64.b64decode(entry["content"]), name, dir_fd=folder)
        fd = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    else:
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        if not stat.S_ISLNK(mode):
            # The new entry may have inherited an ACL that the worker set on its folder.
            for attribute in acl.guarded_attributes(fd):
                os.removexattr(fd, attribute)
            for attribute, value in entry["attributes"].items():
                os.setxattr(fd, attribute, bytes.fromhex(value))
            os.fchmod(fd, stat.S_IMODE(mode) & ~(0o6000 if stat.S_ISREG(mode) else 0))
        if stat.S_ISREG(mode):
            with open(fd, "wb", closefd=False) as file:
                file.write(base64.b64decode(entry["content"]))
            os.utime(fd, ns=(entry["mtime_ns"], entry["mtime_ns"]))
        ownership.give(fd, owner)
    finally:
        os.close(fd)

"""The difference between two trees as a patch for `git apply`, made without running git."""

import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from harness.evidence.linediff import hunks
from harness.evidence.receipt import ChangedFile
from harness.trees.tree import Entry, Tree

MAX_FILE_BYTES = 32 << 20
MAX_PATCH_BYTES = 128 << 20
MAX_TEXT_BYTES = 4 << 20
MAX_TEXT_LINES = 200_000
MAX_PATH_BYTES = 4000

# The names that git takes for its own folder on some filesystem, and so refuses on all.
_GIT_FOLDER = r"(?i)(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])"
_GIT_MODULES = r"(?i)(^|[/\\])(\.gitmodules|gitmod~[1-4]|gi7eba~[1-9])[. ]*($|[/:])"
_HEADER_COST = 512
_FOLDER_COST = 64


class PatchPlan(NamedTuple):
    paths: list[str]
    omitted: list[tuple[str, str]]
    """Each path that a patch cannot or will not carry, and why."""


class FilePatch(NamedTuple):
    text: bytes
    carried: tuple[bytes, ...]
    """All that `text` says, without the marks and packing that would foil a search of it."""
    summary: ChangedFile


def plan(before: Tree, after: Tree, changed: Iterable[str]) -> PatchPlan:
    """Choose what goes in. When there is too much, edits come before new files, small first."""
    omitted = [(path, "it lies too deep") for path in after.too_deep]
    wanted = []
    for path in changed:
        old, new = _blob(before, path), _blob(after, path)
        entry = after.entries.get(path)
        if path.startswith(".git/"):
            continue
        if entry and not new and not entry.is_folder:
            omitted.append((path, "it is a FIFO, a socket or a device"))
        if not (old or new):
            continue
        if len(os.fsencode(path)) > MAX_PATH_BYTES:
            omitted.append((path, f"its path is longer than {MAX_PATH_BYTES} bytes"))
        elif _git_refuses(path, any(side and side.is_link for side in (old, new))):
            omitted.append((path, "git refuses its name"))
        elif new and new.size > MAX_FILE_BYTES:
            omitted.append((path, f"it is larger than {MAX_FILE_BYTES >> 20} MiB"))
        else:
            cost = _HEADER_COST + 4 * len(path) + _FOLDER_COST * path.count("/")
            cost += new.size if new else 0
            cost += old.size if old and old.size <= MAX_TEXT_BYTES else 0
            wanted.append((old is None, cost, path))
    paths = []
    room = MAX_PATCH_BYTES
    for _, cost, path in sorted(wanted):
        if cost <= room:
            room -= cost
            paths.append(path)
        else:
            omitted.append((path, f"the changes are larger than {MAX_PATCH_BYTES >> 20} MiB"))
    return PatchPlan(sorted(paths), omitted)


def file_patches(before: Tree, after: Tree, paths: Iterable[str]) -> Iterator[FilePatch]:
    for path in paths:
        old, new = _blob(before, path), _blob(after, path)
        if old and new and old.is_link != new.is_link:
            yield _file_patch(path, before, old, after, None)
            old = None
        yield _file_patch(path, before, old, after, new)


def _git_refuses(path: str, link: bool) -> bool:
    if ".git" not in path.lower() and "~" not in path:
        return False
    return bool(re.search(_GIT_FOLDER, path) or (link and re.search(_GIT_MODULES, path)))


def _blob(tree: Tree, path: str) -> Entry | None:
    entry = tree.entries.get(path)
    return entry if entry and (entry.is_file or entry.is_link) else None


def _file_patch(
    path: str, before: Tree, old: Entry | None, after: Tree, new: Entry | None
) -> FilePatch:
    a, b = _quoted("a/" + path), _quoted("b/" + path)
    head = b"diff --git %s %s\n" % (a, b)
    summary = ChangedFile(path=path, status="modified")
    mode = b""
    if old and new and _mode(old) == _mode(new):
        mode = b" " + _mode(new)
    elif old and new:
        head += b"old mode %s\nnew mode %s\n" % (_mode(old), _mode(new))
    elif new:
        head += b"new file mode %s\n" % _mode(new)
        summary.status = "added"
    elif old:
        head += b"deleted file mode %s\n" % _mode(old)
        summary.status = "deleted"

    content = after.read(path) if new else b""
    former = None if old and old.size > MAX_TEXT_BYTES else before.read(path) if old else b""
    old_id = new_id = b"0" * 40
    if old:
        old_id = _blob_id(old.size, before.chunks(path) if former is None else [former])
    if new:
        new_id = _blob_id(len(content), [content])
    if old_id == new_id:
        return FilePatch(b"" if mode else head, (head,), summary)
    head += b"index %s..%s%s\n" % (old_id, new_id, mode)
    if former is None or not (_is_text(former) and _is_text(content)):
        summary.binary = True
        return FilePatch(head + _binary(content), (head, content), summary)
    body, summary.added, summary.removed = hunks(former, content)
    if body:
        # The tab tells git where a name with spaces ends.
        end = b"\t\n" if " " in path else b"\n"
        head += b"--- " + (a + end if old else b"/dev/null\n")
        head += b"+++ " + (b + end if new else b"/dev/null\n")
    return FilePatch(head + body, (head, re.sub(rb"\n[-+ ]", b"\n", body)), summary)


def _is_text(data: bytes) -> bool:
    return len(data) <= MAX_TEXT_BYTES and b"\0" not in data and data.count(b"\n") <= MAX_TEXT_LINES


def _mode(entry: Entry) -> bytes:
    return b"120000" if entry.is_link else b"100755" if entry.mode & 0o100 else b"100644"


def _blob_id(size: int, chunks: Iterable[bytes]) -> bytes:
    digest = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest().encode()


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    plain = [32 <= byte < 127 and byte not in b'"\\' for byte in raw]
    if all(plain) and not raw.endswith(b" "):
        return raw
    pairs = zip(raw, plain, strict=True)
    return b'"%s"' % b"".join(b"%c" % byte if ok else b"\\%03o" % byte for byte, ok in pairs)


def _binary(content: bytes) -> bytes:
    from base64 import b85encode

    packed = zlib.compress(content, 1)
    rows = [b"GIT binary patch\nliteral %d\n" % len(content)]
    # A row holds up to 52 bytes, in 65 characters, after a letter that gives their number.
    full = len(packed) - len(packed) % 52
    for start in range(0, full, 52 * 1024):
        text = b85encode(packed[start : min(start + 52 * 1024, full)])
        rows.append(b"".join(b"z%s\n" % text[i : i + 65] for i in range(0, len(text), 65)))
    if rest := packed[full:]:
        letter = len(rest) + (64 if len(rest) <= 26 else 70)
        rows.append(b"%c%s\n" % (letter, b85encode(rest, pad=True)))
    return b"".join(rows) + b"\n"

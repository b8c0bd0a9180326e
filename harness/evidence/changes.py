"""Sealing what the worker changed, as saved work and as patches, and summing it up."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice

from harness.errors import DISK_FULL
from harness.evidence import layout, patch, work
from harness.evidence.folders import SealedFolder
from harness.evidence.ignore import ignored_paths
from harness.evidence.receipt.base import Finding
from harness.evidence.receipt.changes import ChangedMode, Changes, IgnoredFolder
from harness.masking.envfiles import MAX_FILE_BYTES, MAX_FILES, is_env_file
from harness.masking.masker import Masker
from harness.trees.tree import Tree

MAX_LISTED = 200
MAX_FOLDERS = 50
MAX_FINDINGS = 20
MAX_SECRETS = 1000
MAX_SECRET_LENGTH = 4096

# These are the reasons to withhold every file.
SOLUTION = "is the task's solution"
NOT_SEARCHED = "could not be searched for check text"
WITHHELD_BEFORE = "was withheld by the run that made it, for text that this run may not know"

_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata|fixtures)/"
    r"|(^|/)(test_[^/]*|conftest\.py)$|([._-](test|spec)s?|[a-z]Tests?)\.\w+$"
)
_DOCUMENT = re.compile(r"(^|/)docs?/|\.(md|rst|txt|adoc)$")
_GENERATED = re.compile(
    r"(^|/)(node_modules|__pycache__|\.?venv|build|dist|target|vendor|\.\w+_cache)/"
    r"|\.(lock|min\.js|map|snap|log|o|a|so|pyc|class)$|(^|/)(go\.sum|[\w-]+-lock\.(json|yaml))$"
)


def seal_changes(
    sealed: SealedFolder,
    masker: Masker,
    before: Tree,
    after: Tree,
    changed: list[str],
    why_withheld: str | None,
    in_place: bool,
) -> tuple[Changes, list[Finding]]:
    """Write the saved work, the whole patch and, if files are withheld, the partial patch."""
    ignored = ignored_paths(before, after, changed)
    paths, omitted = patch.plan(before, after, [path for path in changed if path not in ignored])
    modes = list(_modes_that_a_patch_lacks(before, after, paths))
    changes = Changes(
        files=len({*paths, *dict(omitted)}),
        omitted=len(omitted),
        ignored_files=len(ignored),
        ignored=_by_folder(after, ignored),
        modes=modes[:MAX_FOLDERS],
    )
    findings = _save_work(sealed, before, after, changed, ignored, changes)
    if in_place and changes.saved != "none":
        _save_undo(sealed, before, after, changed, ignored)
    findings += _omissions("patch_incomplete", "not in the patch", omitted)
    paths.sort(key=lambda path: (_review_order(path), path not in before.entries))
    withheld = _write_patches(sealed, masker, before, after, paths, changes, bool(why_withheld))
    env_files = islice(filter(is_env_file, changed), MAX_FILES)
    _seal_secrets(sealed, masker, after, [*env_files, *withheld])
    if withheld:
        changes.patch = "sealed"
        findings.append(_sealed_finding(withheld, changes.partial, why_withheld))
    elif paths:
        changes.patch = "written"
    return changes, findings


def _save_work(
    sealed: SealedFolder,
    before: Tree,
    after: Tree,
    changed: list[str],
    ignored: Mapping[str, str],
    changes: Changes,
) -> list[Finding]:
    try:
        with sealed.replace(layout.SEALED_WORK) as file:
            omitted, omissions = work.save(file, before, after, changed, ignored)
    except OSError as error:
        # The worker chooses the size of its work, so work that does not fit is no error.
        if error.errno not in DISK_FULL:
            raise
        return [Finding(kind="work_incomplete", detail="no work was saved: the disk is full")]
    changes.saved = "partial" if omitted else "whole"
    # The patch's own findings name what neither format can hold.
    too_large = [omission for omission in omissions if omission.reason == work.TOO_LARGE]
    return _omissions("work_incomplete", "not in the saved work", too_large)


def _save_undo(
    sealed: SealedFolder, before: Tree, after: Tree, changed: list[str], ignored: Mapping[str, str]
) -> None:
    """In place, nothing else keeps the starting tree, which a later run needs to grade against."""
    try:
        with sealed.replace(layout.SEALED_UNDO) as file:
            work.save(file, after, before, changed, ignored)
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise


def _write_patches(
    sealed: SealedFolder,
    masker: Masker,
    before: Tree,
    after: Tree,
    paths: list[str],
    changes: Changes,
    withhold_all: bool,
) -> list[str]:
    """Write the patches, count their lines in `changes`, and return the withheld paths."""
    withheld, shared = [], []
    with sealed.replace(layout.PATCH) as file:
        patches = patch.file_patches(before, after, paths)
        # A file that becomes a link has two parts, and they are withheld together.
        for path, group in groupby(patches, lambda part: part.summary.path):
            parts = list(group)
            texts = (text for part in parts for text in part.carried)
            hidden = withhold_all or any(map(masker.holds, texts))
            start = file.tell()
            for text, _, summary in parts:
                file.write(text)
                summary.withheld = hidden
                changes.added += summary.added
                changes.removed += summary.removed
                if len(changes.listed) < MAX_LISTED:
                    changes.listed.append(summary)
            if hidden:
                withheld.append(path)
            else:
                shared.append((start, file.tell() - start))
    changes.withheld_files, changes.withheld = len(withheld), withheld[:MAX_LISTED]
    changes.partial = bool(withheld and shared)
    if changes.partial:
        with sealed.open(layout.PATCH, "rb") as whole, sealed.replace(layout.PARTIAL_PATCH) as file:
            for start, size in shared:
                whole.seek(start)
                file.write(whole.read(size))
    return withheld


def _seal_secrets(sealed: SealedFolder, masker: Masker, after: Tree, paths: list[str]) -> None:
    """Name the secrets in these files of the work. The sealed store holds those files already."""
    files = (path for path in paths if path in after.entries and after.entries[path].is_file)
    starts = (next(after.chunks(path), b"")[:MAX_FILE_BYTES] for path in files)
    found: set[str] = set()
    for secret in (secret for start in starts for secret in masker.secrets_in(start)):
        found.add(secret[:MAX_SECRET_LENGTH])
        if len(found) == MAX_SECRETS:
            break
    if found:
        with sealed.replace(layout.SEALED_SECRETS) as file:
            file.write(json.dumps({"schema": 1, "secrets": sorted(found)}).encode())


def _review_order(path: str) -> int:
    """Source first, then tests, documents, and last what tools write."""
    kinds = ((3, _GENERATED), (1, _TEST), (2, _DOCUMENT))
    return next((order for order, pattern in kinds if pattern.search(path)), 0)


def _by_folder(after: Tree, ignored: Mapping[str, str]) -> list[IgnoredFolder]:
    files: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for path, top in ignored.items():
        folder = top[: top.rfind("/") + 1] or "./"
        files[folder] += 1
        sizes[folder] += after.entries[path].size if path in after.entries else 0
    return [
        IgnoredFolder(folder=folder, files=count, bytes=sizes[folder])
        for folder, count in files.most_common(MAX_FOLDERS)
    ]


def _modes_that_a_patch_lacks(before: Tree, after: Tree, paths: list[str]) -> Iterator[ChangedMode]:
    """`git apply` gives a file 644 or 755, less the umask. Any other mode is lost."""
    modes = {path: mode for path, _, mode in work.changed_modes(before, after)}
    for path in paths:
        if path in after.entries and after.entries[path].is_file:
            modes[path] = after.entries[path].mode & 0o777
    left_out = ignored_paths(before, after, modes.keys() - paths)
    for path in sorted(modes):
        usual = (0o755,) if after.entries[path].is_folder else (0o644, 0o755)
        lost = modes[path] not in usual and modes[path] ^ 0o020 not in usual
        if lost and path not in left_out and path.partition("/")[0] != ".git":
            yield ChangedMode(path=path[:1000], mode=f"{modes[path]:04o}")


def _omissions(kind: str, lead: str, omitted: Sequence[tuple[str, str]]) -> list[Finding]:
    findings = [
        Finding(kind=kind, path=path[:1000], detail=f"{lead}: {reason}")
        for path, reason in omitted[:MAX_FINDINGS]
    ]
    if (more := len(omitted) - MAX_FINDINGS) > 0:
        findings.append(Finding(kind=kind, detail=f"{more} more paths are {lead}"))
    return findings


def _sealed_finding(withheld: list[str], partial: bool, why_withheld: str | None) -> Finding:
    if why_withheld:
        detail = f"the patch {why_withheld}, so it is in the sealed store"
        return Finding(kind="patch_sealed", detail=f"{detail}; see `harness reveal`")
    others = len(withheld) - 1
    subject = f"this file and {others} more hold" if others else "this file holds"
    rest = f"; {layout.PARTIAL_PATCH} has the other files" if partial else ""
    detail = f"{subject} check text or a secret, so the whole patch is in the sealed store{rest}"
    return Finding(kind="patch_sealed", path=withheld[0], detail=f"{detail}; see `harness reveal`")

"""Telling the receipt what the worker changed in its image, outside the workspace."""

from collections import Counter
from itertools import islice
from pathlib import Path

from harness.evidence.receipt import Finding
from harness.evidence.receipt.image import SystemChange, SystemChanges
from harness.images.changes import list_changes, runnable
from harness.images.rootfs import ImageRoot, layer_beside
from harness.sandbox.rootfs import RootFilesystem
from harness.trees.layers import UpperLayer

_MOST_LISTED = 200
_MOST_FOLDERS = 50
_MOST_FINDINGS = 50
_MAX_PATH = 1024


def describe_system_changes(
    rootfs: RootFilesystem, tree: Path
) -> tuple[SystemChanges, list[Finding]]:
    """`tree` is the workspace of a worker that has ended."""
    assert isinstance(rootfs, ImageRoot)
    with rootfs.merged() as image:
        changes = list(list_changes(UpperLayer(layer_beside(tree)), image))
        sees_system = any(check.view == "system" for check in rootfs.task.checks)
        flagged = runnable(changes, rootfs, image) if sees_system else {}
    findings = [
        Finding(
            kind="system_changed",
            path=path[:_MAX_PATH],
            detail=f'the worker changed this, and a check with view = "system" may run it: {why}',
        )
        for path, why in islice(flagged.items(), _MOST_FINDINGS)
    ]
    if (more := len(flagged) - len(findings)) > 0:
        detail = f"the worker changed {more} more programs, libraries or start-up hooks"
        findings.append(Finding(kind="system_changed", detail=detail))
    folders = Counter("/".join(path.split("/")[:-1][:3]) or "/" for path, _ in changes)
    listed = [SystemChange(path=p[:_MAX_PATH], status=how) for p, how in changes[:_MOST_LISTED]]
    most = dict(folders.most_common(_MOST_FOLDERS))
    return SystemChanges(files=len(changes), listed=listed, folders=most), findings

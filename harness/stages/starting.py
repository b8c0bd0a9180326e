"""The tree that the worker gets: a private copy, or the user's folder, handed over."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness_helpers.privileged import mountinfo

from harness.checks.inventory import Inventory
from harness.checks.plan import refuse_unrunnable
from harness.errors import Refusal, describe
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.levels import FLAGS
from harness.sandbox.rootfs import SandboxDirs
from harness.stages.preflight import Brief
from harness.state import log
from harness.trees import ownership
from harness.trees.archive import ArchivedTree
from harness.trees.copy import copy_tree
from harness.trees.ownership import Owner
from harness.trees.remove import remove_tree
from harness.trees.tree import FolderTree, Tree
from harness.workspace import vetting
from harness.workspace.handover import hand_over
from harness.workspace.history import rebuild_repository

# Elsewhere, on tmpfs for one, a write through mmap can leave a file's change time as it was.
_HONEST_TIMES = ("ext4", "xfs", "btrfs")
_EDITABLE = re.compile(r"(^|/)(__editable__[^/]*|[^/]+\.pth|[^/]+\.egg-link)$")


class Start(NamedTuple):
    dirs: SandboxDirs
    inventory: Inventory
    since_ns: int
    """An entry whose change time is earlier is untouched."""


def prepare_tree(
    brief: Brief, sandboxes: SandboxFactory, held: int | None, stack: ExitStack
) -> Start:
    """`held` is the locked folder of an in-place run. The tree is kept as long as `stack`."""
    rootfs = sandboxes.rootfs
    folder = sandboxes.private_dir("worker", rootfs.uids.worker, scratch=True)
    tree = brief.source if brief.in_place else folder / "workspace"
    try:
        if not brief.in_place:
            _copy(brief, tree, Owner(rootfs.uids.worker, rootfs.uids.worker))
        # With no agent, the user's folder is someone's finished work on the task's tree.
        graded = brief.given and not brief.in_place
        original = brief.task.workspace if graded and brief.task.workspace else tree
        before = stack.enter_context(ArchivedTree(original, sandboxes.record.root))
    except OSError as error:
        raise Refusal(
            f"{brief.source} cannot be copied to {sandboxes.record.root}: {describe(error)}. "
            "Free some space there, or set HARNESS_STATE."
        ) from None
    if brief.given:
        listed = before if original == tree else FolderTree(brief.source)
        vetting.vet_contents(str(brief.source), listed, brief.kept)
        if not rootfs.has_namespaces:
            _refuse_editable_installs(brief, listed)
    inventory = Inventory(brief.task, before)
    refuse_unrunnable(inventory)
    if held is None:
        os.utime(folder)
        since_ns = folder.stat().st_ctime_ns
    else:
        sandboxes.record.add("handing_over", str(tree), durable=True)
        log.sync_folder(brief.state.leases)
        uids = (rootfs.uids.worker, rootfs.uids.check)
        since_ns = hand_over(held, str(tree), uids, sandboxes.record.ledger)
    mount = mountinfo.holding(str(tree))
    honest = mount is not None and mount.kind in _HONEST_TIMES
    return Start(
        SandboxDirs(rootfs.uids.worker, tree, folder), inventory, since_ns if honest else 0
    )


def _copy(brief: Brief, tree: Path, worker: Owner) -> None:
    adopt = partial(ownership.give, owner=worker)
    if brief.given:
        # A worker may have shaped it, so root runs no git there.
        copy_tree(brief.source, tree, adopt)
        return
    for path in copy_tree(brief.source, tree, adopt, writable=True, leave_out=[".git"]):
        rebuilt = tree.parent / "history"
        rebuilt.mkdir()
        rebuild_repository(brief.source / path, rebuilt / ".git", (tree / path).parent)
        if (rebuilt / ".git").exists():
            copy_tree(rebuilt / ".git", tree / path, adopt)
        remove_tree(rebuilt)


def _refuse_editable_installs(brief: Brief, tree: Tree) -> None:
    pattern = re.compile(re.escape(os.fsencode(brief.source)) + rb"($|[/'\"\s])")
    for name, content in _path_files(brief, tree):
        if pattern.search(content):
            raise Refusal(
                f"{name} is an editable install of {brief.source}. At the reduced isolation level "
                "a clone stands at another path, so the checks would not test it. Uninstall it, "
                f"or get the full level.\n{FLAGS}"
            )


def _path_files(brief: Brief, tree: Tree) -> Iterator[tuple[str, bytes]]:
    for path, entry in tree.entries.items():
        if entry.is_file and entry.size < 1 << 20 and _EDITABLE.search(path):
            yield f"{brief.source}/{path}", tree.read(path)
    environment = brief.task.environment
    for prefix in {sys.prefix, *environment.mounts, *map(os.path.dirname, environment.path)}:
        for file in Path(prefix).glob("lib/python*/*-packages/*"):
            if _EDITABLE.search(file.name) and file.is_file():
                with suppress(OSError):
                    yield str(file), file.read_bytes()

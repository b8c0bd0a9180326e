"""The tree that the worker gets: a private copy, or the user's folder, handed over."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness_helpers.privileged import mountinfo

from harness.checks.inventory import Inventory
from harness.checks.plan import refuse_unrunnable
from harness.errors import Refusal, describe
from harness.preflight import RunConfig
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.levels import FLAGS
from harness.sandbox.rootfs import SandboxDirs
from harness.state import signals
from harness.state.record import Record
from harness.trees import ownership
from harness.trees.archive import ArchivedTree
from harness.trees.copy import copy_tree
from harness.trees.ownership import Owner
from harness.trees.remove import remove_tree
from harness.trees.tree import FolderTree, Tree
from harness.workspace import vetting
from harness.workspace.handover import hand_over
from harness.workspace.history import rebuild_repository
from harness.workspace.vetting import LockedWorkspace

# Elsewhere, on tmpfs for one, a write through mmap can leave a file's change time as it was.
_RELIABLE_TIMES = ("ext4", "xfs", "btrfs")
_EDITABLE = re.compile(r"(^|/)(__editable__[^/]*|[^/]+\.pth|[^/]+\.egg-link)$")


class StartingTree(NamedTuple):
    dirs: SandboxDirs
    inventory: Inventory
    """A frozen copy of the tree as it was before the worker, with its index."""
    since_ns: int
    """An entry whose change time is earlier is untouched."""


@contextmanager
def lock_workspace(config: RunConfig, record: Record) -> Iterator[LockedWorkspace | None]:
    """Keep other runs out of an in-place run's folder. A private copy needs no lock."""
    if not config.in_place:
        yield None
        return
    with vetting.lock(str(config.source), config.state, record.run_id) as locked:
        yield locked


@signals.allowed()
def prepare_tree(
    config: RunConfig,
    record: Record,
    sandboxes: SandboxFactory,
    locked: LockedWorkspace | None,
    stack: ExitStack,
) -> StartingTree:
    """Copy the task's tree, or hand `locked` over. The frozen copy lasts as long as `stack`."""
    uids = sandboxes.uids
    folder = sandboxes.private_dir("worker", uids.worker, scratch=True)
    tree = config.source if config.in_place else folder / "workspace"
    try:
        if not config.in_place:
            _copy(config, tree, Owner(uids.worker, uids.worker))
        # With no agent, the user's folder is someone's finished work on the task's tree.
        is_work = config.is_users_folder and not config.in_place and not config.earlier
        original = config.task.workspace if is_work and config.task.workspace else tree
        before = stack.enter_context(ArchivedTree(original, record.root))
    except OSError as error:
        raise Refusal(
            f"{config.source} cannot be copied to {record.root}: {describe(error)}. "
            "Free some space there, or set HARNESS_STATE."
        ) from None
    if config.is_users_folder:
        listed = before if original == tree else FolderTree(config.source)
        vetting.vet_contents(str(config.source), listed, config.hidden)
        if not sandboxes.rootfs.has_namespaces:
            _refuse_editable_installs(config, listed)
    start = config.earlier.starting_tree(before, config.source) if config.earlier else before
    inventory = Inventory(config.task, start)
    refuse_unrunnable(inventory)
    if locked is None:
        os.utime(folder)
        since_ns = folder.stat().st_ctime_ns
    else:
        record.record_handing_over(tree)
        since_ns = hand_over(locked.fd, str(tree), uids, record.ledger)
        if ".git" in before.entries:
            locked.reserve_space()
    mount = mountinfo.holding(str(tree))
    has_reliable_times = mount is not None and mount.kind in _RELIABLE_TIMES
    record.record_trees(before.path, tree)
    dirs = SandboxDirs(uids.worker, tree, folder)
    return StartingTree(dirs, inventory, since_ns if has_reliable_times else 0)


def _copy(config: RunConfig, tree: Path, worker: Owner) -> None:
    adopt = partial(ownership.give, owner=worker)
    if config.is_users_folder:
        # A worker may have shaped it, so root runs no git there.
        copy_tree(config.source, tree, adopt)
        return
    for path in copy_tree(config.source, tree, adopt, writable=True, leave_out=[".git"]):
        rebuilt = tree.parent / "history"
        rebuilt.mkdir()
        rebuild_repository(config.source / path, rebuilt / ".git", (tree / path).parent)
        if (rebuilt / ".git").exists():
            copy_tree(rebuilt / ".git", tree / path, adopt)
        remove_tree(rebuilt)


def _refuse_editable_installs(config: RunConfig, tree: Tree) -> None:
    pattern = re.compile(re.escape(os.fsencode(config.source)) + rb"($|[/'\"\s])")
    for name, content in _path_files(config, tree):
        if pattern.search(content):
            raise Refusal(
                f"{name} is an editable install of {config.source}. At the reduced isolation level "
                "a clone stands at another path, so the checks would not test it. Uninstall it, "
                f"or get the full level.\n{FLAGS}"
            )


def _path_files(config: RunConfig, tree: Tree) -> Iterator[tuple[str, bytes]]:
    for path, entry in tree.entries.items():
        if entry.is_file and entry.size < 1 << 20 and _EDITABLE.search(path):
            yield f"{config.source}/{path}", tree.read(path)
    environment = config.task.environment
    for prefix in {sys.prefix, *environment.mounts, *map(os.path.dirname, environment.path)}:
        for file in Path(prefix).glob("lib/python*/*-packages/*"):
            if _EDITABLE.search(file.name) and file.is_file():
                with suppress(OSError):
                    yield str(file), file.read_bytes()

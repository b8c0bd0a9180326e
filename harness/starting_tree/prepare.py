"""The tree that the worker gets: a private copy, or the user's folder, handed over."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from harness.checks.inventory import Inventory
from harness.checks.plan import refuse_unrunnable
from harness.environments.layout import refuse_editable_installs
from harness.environments.system_defaults import linked_default_settings
from harness.errors import Refusal, describe
from harness.run_config import RunConfig
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.rootfs import MountedRoot, SandboxDirs
from harness.sandbox.surroundings import WORKERS_REPOSITORY
from harness.starting_tree import private_copy
from harness.starting_tree.setup_command import SetupReport, prepared_by_setup, set_up_here
from harness.state import signals
from harness.state.cache import Cache
from harness.state.digests import has_reliable_times, is_small
from harness.state.record import Record
from harness.trees import ownership
from harness.trees.archive import ArchivedTree
from harness.trees.copy import copy_tree, move_missing
from harness.trees.layers import PreparedTree
from harness.trees.ownership import ROOT, Owner
from harness.trees.remove import remove_tree
from harness.trees.tree import FolderTree, Tree
from harness.trees.write import write_tree
from harness.workspace import vetting
from harness.workspace.git import Repository
from harness.workspace.patches import with_patches_applied
from harness.workspace.vetting import LockedWorkspace


class StartingTree(NamedTuple):
    sandboxes: SandboxFactory
    """The factory whose root filesystem can show this tree."""
    dirs: SandboxDirs
    inventory: Inventory
    """A frozen copy of the tree as it was before the worker, with its index."""
    since_ns: int
    """An entry whose change time is earlier is untouched."""
    setup: SetupReport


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
    uid = sandboxes.uids.worker
    folder = sandboxes.private_dir("worker", uid, scratch=True)
    dirs = sandboxes.rootfs.worker_dirs(config.source if locked else folder / "workspace", folder)
    if config.level == "full" and not config.image:
        link = sandboxes.rootfs.surroundings.default_settings
        stack.enter_context(linked_default_settings(config.state, link))
    preparation = _Preparation(config, record, sandboxes, dirs.tree, stack)
    try:
        if locked:
            preparation.copy_outside_repository(folder / "home")
            inventory, since_ns = preparation.take_users_folder(locked)
        else:
            inventory = preparation.make_private_copy()
            os.utime(folder)
            since_ns = folder.stat().st_ctime_ns
    except OSError as error:
        raise Refusal(
            f"{config.source} cannot be copied to {record.root}: {describe(error)}. "
            "Free some space there, or set HARNESS_STATE."
        ) from None
    record.record_trees(preparation.frozen_at, dirs.tree)
    since_ns = since_ns if has_reliable_times(dirs.tree) else 0
    return StartingTree(preparation.sandboxes, dirs, inventory, since_ns, preparation.setup)


class _Preparation:
    """The steps that make `tree`, the worker's folder, ready."""

    def __init__(
        self,
        config: RunConfig,
        record: Record,
        sandboxes: SandboxFactory,
        tree: Path,
        stack: ExitStack,
    ) -> None:
        self._config, self._record, self._sandboxes = config, record, sandboxes
        self._tree, self._stack = tree, stack
        self._worker = Owner(sandboxes.uids.worker, sandboxes.uids.worker)
        self._hidden = config.hidden_folders
        self._has_setup = config.task.environment.setup is not None
        self.setup = SetupReport()
        self.sandboxes = sandboxes
        """The factory for the rest of the run."""
        self.frozen_at = ArchivedTree.path_in(record.root)
        """Where recovery finds the starting tree."""

    def make_private_copy(self) -> Inventory:
        config, tree = self._config, self._tree
        if config.starts_from_image:
            self._sandboxes.rootfs.export_workspace(tree)
            return self._index(self._freeze(tree))
        if not config.is_users_folder:
            prepared = self._prepare_once(config.source)
            if prepared and (lower := self._lay_over(prepared)):
                return self._index(lower)
            self._copy_task_tree(config.source, prepared, tree)
            return self._index(self._freeze(tree))
        self._vet_users_folder()
        private_copy.copy_users_folder(config.source, tree, self._worker, self._hidden)
        original = config.task.workspace
        if original is None or config.earlier:
            return self._set_up_and_index()
        # With no agent, the user's folder is someone's finished work on the task's tree.
        if not self._has_setup:
            return self._index(self._freeze(original))
        prepared = tree.with_name("prepared")
        self._copy_task_tree(original, self._prepare_once(original), prepared)
        before = self._freeze(prepared)
        given = FolderTree(original, self._hidden.inside(original), unentered=[".git"]).entries
        # The work gets what `setup` added to the task's tree, where it has nothing of its own.
        parents = {"", *(path for path in given if os.path.basename(path) != ".git")}
        added = (path for path in before.entries if path not in given)
        move_missing(prepared, tree, [path for path in added if os.path.dirname(path) in parents])
        remove_tree(prepared)
        return self._index(before)

    def take_users_folder(self, locked: LockedWorkspace) -> tuple[Inventory, int]:
        """Hand it over. Returns its inventory, and the time from which changes are the worker's."""
        if self._has_setup:
            self._vet_users_folder()
            since_ns = self._hand_over(locked)
            return self._set_up_and_index(), since_ns
        # Whatever can be refused is refused before anything changes owner.
        before = self._freeze(self._tree)
        self._vet_users_folder(before)
        return self._index(before), self._hand_over(locked)

    def copy_outside_repository(self, home: Path) -> None:
        """Give a worktree or a submodule a repository. If git cannot, the run goes on with none."""
        surroundings = self._sandboxes.rootfs.surroundings
        if surroundings.outside_git_dir:
            source, kept = Repository.as_its_owner(self._tree / ".git"), surroundings.repository
            with suppress(Refusal):
                private_copy.copy_repository(
                    source, kept, self._tree, ROOT, self._hidden, kept.parent
                )
            if kept.exists():
                copy_tree(
                    kept, home / WORKERS_REPOSITORY, partial(ownership.give, owner=self._worker)
                )

    def _set_up_and_index(self) -> Inventory:
        """Run `setup`, if there is one, for a user's folder or a copy of it."""
        config, sandboxes = self._config, self._sandboxes
        holds_work = config.earlier is not None and config.earlier.worked_in(config.source)
        if self._has_setup and not holds_work:
            set_up_here(sandboxes, self._tree, self.setup)
        inventory = self._index(self._freeze(self._tree))
        if self._has_setup and holds_work and sandboxes.rootfs.has_namespaces:
            # What `setup` makes is trusted, so it must not run an earlier worker's code. The folder
            # has its result already. Its HOME is made again, from the tree as that run began.
            scratch = sandboxes.private_dir("original", self._worker.uid, scratch=False)
            write_tree(inventory.tree, scratch / "workspace", self._worker)
            set_up_here(sandboxes, scratch / "workspace", self.setup)
            remove_tree(scratch)
        return inventory

    def _prepare_once(self, source: Path) -> Path | None:
        """The task's tree in the cache, unless that would not help."""
        config, sandboxes = self._config, self._sandboxes
        if not sandboxes.rootfs.has_namespaces:
            # At this level there are no overlays, and what `setup` installs holds the run's path.
            return None
        if self._has_setup:
            kept = prepared_by_setup(config, sandboxes, source, self.setup)
            return self._stack.enter_context(kept)
        listing = private_copy.list_task_tree(source, self._hidden)
        if is_small(listing) and not private_copy.repositories_in(listing):
            return None
        cache, while_waiting = Cache(config.state), sandboxes.raise_if_cancelled
        kept = private_copy.prepared_copy(listing, self._hidden, cache, while_waiting)
        return self._stack.enter_context(kept)

    def _lay_over(self, prepared: Path) -> PreparedTree | None:
        """Make the worker's folder an empty layer over the prepared tree, where that works."""
        from harness.sandbox.layered import LayeredRoot, layers_work, make_upper_layer

        plain, lower = self._sandboxes.rootfs, PreparedTree.tree_in(prepared)
        uid, launcher = self._worker.uid, self._sandboxes.launcher
        if type(plain) is not MountedRoot or not layers_work(
            launcher, lower, self._record.root, uid
        ):
            return None
        make_upper_layer(self._tree, uid)
        self.sandboxes = self._sandboxes.with_rootfs(LayeredRoot.of(plain, lower))
        self.frozen_at = prepared
        Cache(self._config.state).keep_for(self._record.run_id, prepared)
        return PreparedTree(prepared)

    def _copy_task_tree(self, source: Path, prepared: Path | None, target: Path) -> None:
        if prepared:
            adopt = partial(ownership.give, owner=self._worker)
            copy_tree(PreparedTree.tree_in(prepared), target, adopt)
            return
        private_copy.copy_task_tree(source, target, self._worker, self._hidden)
        if self._has_setup:
            set_up_here(self._sandboxes, target, self.setup)

    def _vet_users_folder(self, listed: Tree | None = None) -> None:
        source = self._config.source
        listed = listed or FolderTree(source, self._hidden.inside(source))
        vetting.vet_contents(str(source), listed, self._config.hidden)

    def _freeze(self, folder: Path) -> ArchivedTree:
        before = ArchivedTree(folder, self._record.root, self._hidden.inside(folder))
        return self._stack.enter_context(before)

    def _index(self, before: Tree) -> Inventory:
        """Index the starting tree, and refuse one on which the checks could not be run."""
        config = self._config
        if not self._sandboxes.rootfs.has_namespaces:
            refuse_editable_installs(config.task.environment, self._tree, config.source)
        start = config.earlier.starting_tree(before, config.source) if config.earlier else before
        task = with_patches_applied(self._sandboxes.rootfs.effective_task(), start)
        inventory = Inventory(task, start)
        refuse_unrunnable(inventory)
        return inventory

    def _hand_over(self, locked: LockedWorkspace) -> int:
        from harness.workspace.handover import hand_over

        # What hands the folder back is loaded first, so that teardown cannot fail to load it.
        import_module("harness.workspace.restore")
        record, tree = self._record, self._tree
        record.record_handing_over(tree)
        covered = self._hidden.inside(tree)
        since_ns = hand_over(locked.fd, str(tree), self._sandboxes.uids, record.ledger, covered)
        if os.path.lexists(tree / ".git"):
            locked.reserve_space()
        return since_ns

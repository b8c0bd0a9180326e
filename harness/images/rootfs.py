"""An image as the root filesystem of a run's sandboxes.

From the top down, a sandbox's root is an overlay of:

    its own layer        what it writes, on disk; for a check, also its files and artifacts
    the worker's layer   only for a check with view = "system"
    the run's layer      /etc/hosts, and the folders on which things are mounted
    the image's layers   in the cache

The workspace is no part of that. It is a folder of the host, mounted as in any other run.
"""

import os
import shlex
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from harness_helpers.privileged.image_root import RANGE_SIZE

from harness.images import runtime
from harness.images.attributes import Renumbering
from harness.images.image import HeldImage
from harness.images.layer import Layer
from harness.images.layout import Layout
from harness.images.merged import MergedTree, merge
from harness.images.startup import start_up
from harness.sandbox.helper import Helper
from harness.sandbox.identity import Identity, UserNamespace
from harness.sandbox.launcher import LIB
from harness.sandbox.rootfs import (
    COMMON_ENV,
    RUNTIME_DIR,
    SYSTEM_PATH,
    ImageLayers,
    MountedRoot,
    SandboxDirs,
    Uids,
    device_steps,
)
from harness.sandbox.sandbox import Spec
from harness.sandbox.view import Step, View
from harness.task import Check, HiddenFile, Task
from harness.trees import ownership
from harness.trees.copy import copy_exactly
from harness.trees.ownership import Owner

_TTY_GROUP = 5
_NETWORK_FILES = ("/etc/resolv.conf", "/etc/hosts")


def layer_beside(tree: Path) -> Path:
    """Where the changes to the image lie that belong with a workspace or a snapshot of one."""
    return tree.with_name("system")


@dataclass(frozen=True, kw_only=True)
class ImageRoot(MountedRoot):
    """`uids` are the host's ids for the task's user, in the worker's range and in the checks'."""

    layout: Layout
    ranges: Uids
    """The first id of each of the two leased ranges."""
    layers: Sequence[str]
    """The run's layer and the image's, from the top down."""
    folder: Path
    """A folder of the run's that only root can enter."""

    def home_of(self, dirs: SandboxDirs) -> str:
        """Only the harness's own files go here, since the user's real home may be the workspace."""
        return f"{RUNTIME_DIR}/home"

    def effective_task(self) -> Task:
        # The image's PATH or PYTHONPATH may lead into the workspace, where the checks must know it.
        environment = self.task.environment
        added = {"env": self.layout.settings.variables | environment.env, "workdir": self.workspace}
        return replace(self.task, environment=environment.model_copy(update=added))

    def identity_of(self, dirs: SandboxDirs) -> Identity:
        return UserNamespace(_image(dirs).first_id, _image(dirs).account)

    def idmap(self, dirs: SandboxDirs) -> tuple[int, ...] | None:
        first = _image(dirs).first_id
        is_shifted = dirs.overlay and first != self.ranges.worker
        return (self.ranges.worker, first, RANGE_SIZE) if is_shifted else None

    def merged(self, changes: Path | None = None) -> AbstractContextManager[MergedTree]:
        """The pristine image, or the image with a worker's layer that nothing is writing to."""
        return merge([*([str(changes)] if changes else []), *self.layers], self.folder)

    def export_workspace(self, tree: Path) -> None:
        """Make `tree` a copy of what the image has at the workspace's path."""
        with self.merged() as image:
            self.copy_tree(image.location(self.workspace), tree, self.uids.worker)

    def start_up(self, helper: Helper, while_waiting: Callable[[], None]) -> None:
        start_up(self.layout.settings, self.task.environment, helper, while_waiting)

    def copy_tree(self, source: Path, target: Path, uid: int) -> None:
        """Each file keeps its owner, as the image knows it, in the range that holds `uid`."""
        copy_exactly(source, target, self._renumbering(uid - uid % RANGE_SIZE).apply)

    @property
    def checks_see_system(self) -> bool:
        return bool(self.layout.artifacts) or any(c.view == "system" for c in self.task.checks)

    def snapshot(self, dirs: SandboxDirs, tree: Path) -> None:
        super().snapshot(dirs, tree)
        if self.checks_see_system:
            self.copy_tree(layer_beside(dirs.tree), layer_beside(tree), self.ranges.worker)

    def writable_folders(self, dirs: SandboxDirs) -> list[Path]:
        return [*super().writable_folders(dirs), layer_beside(dirs.tree)]

    def worker_dirs(self, tree: Path, scratch: Path) -> SandboxDirs:
        with self.merged() as image:
            self._new_layer(scratch, image, self.ranges.worker)
        layers = ImageLayers(self.ranges.worker, self.layout.account, scratch)
        return super().worker_dirs(tree, scratch)._replace(image=layers)

    def check_dirs(
        self,
        dirs: SandboxDirs,
        check: Check,
        work: Path,
        new_folder: Callable[[], Path],
        files: Mapping[str, HiddenFile],
    ) -> SandboxDirs:
        """Give a check or a subject its layers. `work` is the tree that is graded.

        `files` go to the check's `checks_at`.
        """
        first, folder = dirs.uid - dirs.uid % RANGE_SIZE, new_folder()
        changes = layer_beside(work) if self.checks_see_system else None
        changes = changes if changes and changes.exists() else None
        under = changes if check.view == "system" else None
        with ExitStack() as stack:
            image = stack.enter_context(self.merged())
            changed = stack.enter_context(self.merged(changes)) if changes else image
            layer = self._new_layer(folder, changed if under else image, first)
            for path in self.layout.artifacts if changes and not under else ():
                layer.take(path, changed)
            self.layout.make_mount_points(layer)
            # The worker may have put folders of its own in place of the image's links to these.
            for path in dirs.empty_folders:
                layer.empty_folder(layer.take_links(path, image), 0o777)
            if check.checks_at and files:
                _put_checks(layer, layer.take_links(check.checks_at, image), image, files)
        account = self.layout.accounts[check.user] if check.user else self.layout.account
        return dirs._replace(image=ImageLayers(first, account, folder, under))

    def _new_layer(self, folder: Path, below: MergedTree, first: int) -> Layer:
        ownership.make_private(folder / "work", Owner(0, 0), 0o700)
        return Layer(folder / "system", below, self._renumbering(first))

    def _renumbering(self, first: int) -> Renumbering:
        return Renumbering(self.ranges.worker, first)

    def _env(self, role: str, dirs: SandboxDirs) -> dict[str, str]:
        env = {**COMMON_ENV, **_image(dirs).account.variables, **self.layout.settings.variables}
        path = [os.path.join(self.workspace, entry) for entry in self.task.environment.path]
        path += env["PATH"].split(":") if "PATH" in env else SYSTEM_PATH
        if role == "check" and dirs.exchange:
            # In a split check's clone the worker's files are data, not programs.
            path = [entry for entry in path if not self.layout.is_in_workspace(entry)]
            env["HARNESS_EXCHANGE"] = self.exchange_of(dirs)
        path.append(self.bin)
        if role == "helper":
            path += self.agent_path
            env["HARNESS_CHECKS"] = f"{self.home_of(dirs)}/.harness-checks"
        return env | {"PATH": ":".join(dict.fromkeys(path)), "PWD": self.workspace}

    def _confine(self, spec: Spec, dirs: SandboxDirs, host_network: bool) -> None:
        image = _image(dirs)
        spec.own_network = not host_network
        spec.first_id, spec.account = image.first_id, image.account
        spec.moved_library = runtime.MOVED
        layers = [(str(image.under), self.ranges.worker)] if image.under else []
        layers += [(layer, 0) for layer in self.layers]
        steps = [*self._steps(spec.role, dirs), *self.layout.mount_steps]
        if host_network:
            steps += [("bind", p, p, False) for p in _NETWORK_FILES if os.path.isfile(p)]
        spec.view = [
            ("layers", "", layers, str(image.folder), image.first_id),
            *sorted(steps, key=lambda step: str(step[1]).count("/")),
        ]

    def _steps(self, role: str, dirs: SandboxDirs) -> Iterator[Step]:
        first, size = _image(dirs).first_id, self.task.limits.disk_mb << 20
        owned = f"size={size},uid={first},gid={first}"
        # Root of an image expects to see the processes of its other users.
        yield ("proc", "/proc", "")
        yield ("tmpfs", "/dev", f"{owned},mode=755")
        yield ("tmpfs", "/dev/shm", f"{owned},mode=1777")
        yield from device_steps(f",mode=620,gid={first + _TTY_GROUP}")
        yield self._workspace_step(dirs)
        yield ("cover", "/sys")
        yield ("cover", RUNTIME_DIR)
        yield ("bind", f"{self.lib}/harness_helpers", f"{LIB}/harness_helpers", False)
        yield from runtime.steps()
        for name, script in self._programs().items():
            yield ("file", f"{self.bin}/{name}", f'#!/bin/sh\nexec {script} "$@"\n', 0o755)
        if role == "helper":
            yield ("bind", self.home_of(dirs), f"{dirs.scratch}/home", True)
        if dirs.exchange:
            yield ("bind", self.exchange_of(dirs), str(dirs.exchange), role == "check")

    def _top_of_clone(self, dirs: SandboxDirs) -> tuple[tuple[int, int], int]:
        top, renumber = dirs.tree.stat(), self._renumbering(_image(dirs).first_id)
        return (renumber(top.st_uid), renumber(top.st_gid)), stat.S_IMODE(top.st_mode)

    def _programs(self) -> dict[str, str]:
        python, helpers = f"{runtime.command()} -I -S", shlex.quote(f"{self.lib}/harness_helpers")
        return {
            "harness-subject": f"{python} {helpers}/bridge/client.py",
            "harness-checks": f'{python} {helpers}/tools/ask.py "$HARNESS_CHECKS"',
        }


def _image(dirs: SandboxDirs) -> ImageLayers:
    assert dirs.image, "these folders came from neither worker_dirs nor check_dirs"
    return dirs.image


def _put_checks(
    layer: Layer, place: str, image: MergedTree, files: Mapping[str, HiddenFile]
) -> None:
    """The files lie over what the pristine image has there. Nothing of the worker's is left."""
    if stat.S_ISDIR(image.mode(place)):
        layer.take(place, image)
    else:
        layer.empty_folder(place, 0o755)
    for path, file in files.items():
        layer.file(f"{place}/{path}", file.data, 0o755 if file.executable else 0o644)


def make_image_root(
    task: Task,
    held: HeldImage,
    view: View,
    mounts: Sequence[str],
    ranges: Uids,
    agent_path: Sequence[str],
    folder: Path,
) -> ImageRoot:
    """Write the run's layer in the new folder `folder`. Refuses a task that does not fit."""
    folder.mkdir(0o700)
    with merge(held.layers, folder) as image:
        layout = Layout.of(task, held.image.settings, image, mounts, view)
        layout.fill(Layer(folder / "layer", image, Renumbering(0, 0)), task, image)
    uids = Uids(*(first + layout.account.uid for first in ranges))
    return ImageRoot(
        *(task, view, uids, layout.workspace, RUNTIME_DIR, agent_path),
        layout=layout,
        ranges=ranges,
        layers=[str(folder / "layer"), *held.layers],
        folder=folder,
    )

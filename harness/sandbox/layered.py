"""The full level, with every workspace as an overlay on the task's prepared tree."""

import os
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Self

from harness.sandbox import levels
from harness.sandbox.launcher import Launcher
from harness.sandbox.rootfs import DEFAULT_WORKDIR, MountedRoot, SandboxDirs
from harness.sandbox.view import Step
from harness.trees import ownership
from harness.trees.layers import can_be_upper_layer, copy_upper_layer
from harness.trees.ownership import Owner
from harness.trees.scratch import scratch_folder

# The prepared index has root's ids and the cache's inodes, so git would read every file again.
_GIT_CONFIG = "[core]\n\tcheckStat = minimal\n\ttrustctime = false\n"


@dataclass(frozen=True, kw_only=True)
class LayeredRoot(MountedRoot):
    """Each `SandboxDirs.tree` is an upper layer: it holds only what differs from `lower`."""

    lower: Path
    """It is root's, and no sandbox writes to it. Each sees it as its own through an idmap."""

    @classmethod
    def of(cls, plain: MountedRoot, lower: Path) -> Self:
        return cls(**{f.name: getattr(plain, f.name) for f in fields(plain)}, lower=lower)

    def copy_tree(self, source: Path, target: Path, uid: int) -> None:
        copy_upper_layer(source, target, partial(ownership.give, owner=Owner(uid, uid)))

    def _workspace_step(self, dirs: SandboxDirs) -> Step:
        if dirs.overlay:
            return (*super()._workspace_step(dirs), str(self.lower))
        return _layered_step(self.workspace, self.lower, dirs.tree, dirs.uid)

    def _has_in_workspace(self, dirs: SandboxDirs, path: str) -> bool:
        return os.path.lexists(f"{self.lower}{path}") or super()._has_in_workspace(dirs, path)

    def _runtime_files(self) -> dict[str, str]:
        files = super()._runtime_files()
        files[f"{self.runtime_dir}/gitconfig"] += _GIT_CONFIG
        return files


def _layered_step(path: str, lower: Path, upper: Path, uid: int) -> Step:
    return ("layered", path, str(lower), str(upper), uid)


def make_upper_layer(path: Path, uid: int) -> None:
    """An empty layer, under which the workspace is the prepared tree."""
    ownership.make_private(path, Owner(uid, uid), 0o755)


def layers_work(launcher: Launcher, lower: Path, scratch: Path, uid: int) -> bool:
    """Try such an overlay in `scratch`. It needs Linux 5.19, and a filesystem that supports it."""
    with scratch_folder(scratch) as folder:
        upper = Path(folder, "workspace")
        make_upper_layer(upper, uid)
        step = _layered_step(DEFAULT_WORKDIR, lower, upper, uid)
        return can_be_upper_layer(upper) and levels.try_steps(launcher, [step]) is None

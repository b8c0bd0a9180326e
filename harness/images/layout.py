"""Where a task's workspace, artifacts and mounts lie in its image, and who its users are."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness_helpers import accounts
from harness_helpers.accounts import Account

from harness.errors import Refusal
from harness.images.image import Settings
from harness.images.layer import Layer
from harness.images.merged import MergedTree
from harness.sandbox.rootfs import DEFAULT_WORKDIR, RUNTIME_DIR, SOLUTION_DIR
from harness.sandbox.view import Step, View
from harness.task import Task
from harness.trees.ownership import Owner
from harness.trees.paths import is_within

_MOUNTED = ("/proc", "/dev", "/sys", RUNTIME_DIR)
# Harbor's tasks expect all of these, and the first is where their verifier writes its reward.
_HARBORS_FOLDERS = ("/logs/verifier", "/logs/agent", "/logs/artifacts")
_NETWORK_FILES = {
    "/etc/hosts": b"127.0.0.1 localhost sandbox\n::1 ip6-localhost\n",
    "/etc/hostname": b"sandbox\n",
    "/etc/resolv.conf": b"",
}


@dataclass(frozen=True)
class Layout:
    """The paths, accounts and mounts of a run in an image. No path has a link of the image's."""

    settings: Settings
    workspace: str
    artifacts: Sequence[str]
    account: Account
    """The account that the worker acts as."""
    accounts: Mapping[str, Account]
    """The account of each `user` that a check names."""
    mounts: Mapping[str, str]
    """For each path in the image, the host's file or folder that is shown there."""
    mount_steps: Sequence[Step]
    uses_host_network: bool

    @classmethod
    def of(
        cls, task: Task, settings: Settings, image: MergedTree, mounts: Sequence[str], view: View
    ) -> "Layout":
        """Raises `Refusal` if the task does not fit its image."""
        environment = task.environment
        workspace = image.resolve(environment.workdir or settings.workdir or "/")
        if workspace == "/" and not environment.workdir:
            workspace = image.resolve(DEFAULT_WORKDIR)
        _refuse_overlap("the workspace", workspace, _MOUNTED, "Set environment.workdir")
        artifacts = [image.resolve(path) for path in environment.artifacts]
        for path in artifacts:
            _refuse_overlap("environment.artifacts", path, _MOUNTED, "Name a narrower path")
        shown = {image.resolve(path): os.path.realpath(path) for path in mounts}
        for path in shown:
            _refuse_overlap("a mount", path, [*_MOUNTED, workspace], "Move it on the host")
        for key, path in _folders_of_checks(task, workspace):
            links: list[str] = []
            # A mount would hide the check's new folder, or a link on the way to it.
            for place in (image.resolve(path, links), *links):
                _refuse_overlap(key, place, [*_MOUNTED, workspace, *shown], "Choose another folder")
        policies = (environment.network, *(check.network for check in task.checks))
        return cls(
            settings,
            workspace,
            [path for path in artifacts if not is_within(path, workspace)],
            _account(environment.user or settings.user or "root", image),
            {check.user: _account(check.user, image) for check in task.checks if check.user},
            shown,
            list(_mount_steps(shown, view)),
            "host" in policies,
        )

    def is_in_workspace(self, path: str) -> bool:
        return is_within(os.path.normpath(os.path.join(self.workspace, path)), self.workspace)

    def make_mount_points(self, layer: Layer) -> None:
        for path in _MOUNTED:
            layer.folder(path)
        layer.folder(self.workspace, Owner(self.account.uid, self.account.gid))
        for path, source in self.mounts.items():
            if os.path.isdir(source):
                layer.folder(path)
            else:
                layer.file(path, b"")
        for path, content in _NETWORK_FILES.items() if self.uses_host_network else ():
            layer.file(path, content)

    def fill(self, layer: Layer, task: Task, image: MergedTree) -> None:
        """Write the run's layer: what a container runtime would add to the image."""
        self.make_mount_points(layer)
        for path, content in _NETWORK_FILES.items():
            layer.file(path, content)
        open_to_all = {"/tmp": 0o1777, **{c.reward: 0o777 for c in task.checks if c.reward}}
        if _HARBORS_FOLDERS[0] in open_to_all:
            open_to_all |= dict.fromkeys(_HARBORS_FOLDERS, 0o777)
        for path, mode in open_to_all.items():
            if not self.is_in_workspace(path) and not stat.S_ISDIR(image.mode(image.resolve(path))):
                layer.folder(image.resolve(path), mode=mode)
        if task.solution == "script":
            layer.folder(SOLUTION_DIR, Owner(self.account.uid, self.account.gid))


def _folders_of_checks(task: Task, workspace: str) -> Iterator[tuple[str, str]]:
    """Each folder that a check gets anew in its own layer, after the key that names it."""
    for check in task.checks:
        if check.checks_at:
            yield "checks_at", check.checks_at
        if check.reward and check.reward.startswith("/") and not is_within(check.reward, workspace):
            yield "reward", check.reward


def _account(user: str, image: MergedTree) -> Account:
    try:
        return accounts.find(user, image.read)
    except ValueError as error:
        raise Refusal(f"user: {error}. Name one from its /etc/passwd, or give a uid.") from None


def _refuse_overlap(what: str, path: str, taken: Sequence[str], remedy: str) -> None:
    for other in taken:
        if is_within(path, other) or is_within(other, path):
            raise Refusal(f"{what}: {path} clashes with {other} in the image. {remedy}.")


def _mount_steps(shown: Mapping[str, str], view: View) -> Iterator[Step]:
    for path, source in shown.items():
        yield ("bind", path, source, False)
        for hidden in view.covered:
            if is_within(hidden, source):
                action = "cover" if os.path.isdir(hidden) else "blank"
                yield (action, path + hidden.removeprefix(source))

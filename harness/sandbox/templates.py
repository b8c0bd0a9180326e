"""Building the read-only folders that are alike in many sandboxes once, as a template.

A template is a mount namespace with no process in it. The kernel copies its mounts far sooner than
an init can make them. The steps that made it are its key, so a sandbox sees the same either way.
"""

import os
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import BinaryIO, NamedTuple

from harness_helpers.privileged import mountinfo

from harness.sandbox import levels
from harness.sandbox.launcher import Launcher
from harness.sandbox.sandbox import SetupFailed, Spec
from harness.sandbox.view import Step
from harness.trees.paths import ancestors

_FOLDERS = ("/dev", "/etc", "/run/harness", "/sys")
_INSIDE = tuple(f"{folder}/" for folder in _FOLDERS)
_ABOVE = {above for folder in _FOLDERS for above in ancestors(folder)}
_ACCOUNTS = ("/etc/passwd", "/etc/group")
_COPY: Step = ("template", "/", _FOLDERS)


class Templated(NamedTuple):
    steps: Sequence[Step]
    fds: dict[str, int]


def with_template(launcher: Launcher, steps: Sequence[Step], run_id: str) -> Templated:
    """Fewer steps that build the same root from a template, or `steps` where there is none."""
    if any(step[1] in _ABOVE for step in steps):
        return Templated(steps, {})
    common, own = _split(steps, run_id)
    try:
        inodes = [_inode(step) for step in common if step[0] in ("bind", "underlay")]
    except OSError:
        return Templated(steps, {})  # The sandbox then reports the source that is missing.
    if template := launcher.templates.find((*common, *inodes), lambda: _build(launcher, common)):
        return Templated([_COPY, *own], {"template": template.fileno()})
    return Templated(steps, {})


def _split(steps: Sequence[Step], run_id: str) -> tuple[list[Step], list[Step]]:
    """The steps of the template, and those that each sandbox takes on its copy."""
    common: list[Step] = []
    own: list[Step] = []
    own_folders: tuple[str, ...] = ()
    holders = _folders_above(tuple(mount.path for mount in mountinfo.read()))
    for step in steps:
        action, path = step[0], str(step[1])
        below = f"{path}/"
        if not below.startswith(_INSIDE) or below.startswith(own_folders) or action == "blank":
            own.append(step)
        elif action == "file" and path in _ACCOUNTS:
            common.append(("file", path, "", 0o644))
            own.append(("file_over", *step[1:]))
        elif action == "underlay":
            common.append((action, path, os.path.realpath(str(step[2]))))
        elif _can_be_shared(step, run_id, holders):
            common.append(step)
        else:
            common.append(("folder", path))
            own.append(step)
            own_folders += (below,)
    return common, own


@lru_cache(maxsize=1)
def _folders_above(paths: tuple[str, ...]) -> set[str]:
    return {folder for path in paths for folder in ancestors(path)}


def _can_be_shared(step: Step, run_id: str, holders: Container[str]) -> bool:
    """Nothing that is writable, or one run's, or that hides a path of the host.

    When the host replaces a hidden path, the kernel drops the mount that lies on it. `holders` are
    the host's folders with a mount below them, which a template would keep after it had gone.
    """
    if step[0] == "bind":
        # The path of every folder and cgroup of a run holds the run's id.
        return not (step[3] or run_id in (source := _source(step)) or source in holders)
    if step[0] == "cover":
        return str(step[1]).startswith("/sys/")
    return step[0] in ("device", "file", "link")


def _source(step: Step) -> str:
    """The init reaches what lies under /sys by a relative path."""
    source = str(step[2])
    return source if source.startswith("/") else f"/sys/{source}"


def _inode(step: Step) -> tuple[int, int]:
    """A mount keeps showing its source after another file has taken that name, as in an upgrade."""
    status = os.stat(_source(step))
    return status.st_dev, status.st_ino


def _build(launcher: Launcher, steps: Sequence[Step]) -> BinaryIO | None:
    """None where a template cannot be made or copied, as in a chroot, or without pivot_root."""
    template = None
    try:
        original = Spec("trial", None, True, view=[*steps, ("as_template", "/")])
        with levels.trial(launcher, original) as sandbox:
            template = open(f"/proc/{sandbox.pid}/ns/mnt", "rb", buffering=0)  # noqa: SIM115
        copy = Spec("trial", None, True, view=[_COPY])
        with levels.trial(launcher, copy, {"template": template.fileno()}):
            return template
    except BaseException as error:
        if template:
            template.close()
        if isinstance(error, SetupFailed | OSError):
            return None
        raise

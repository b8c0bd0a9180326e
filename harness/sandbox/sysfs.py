"""The part of /sys from which runtimes learn how many processors and how much memory they have.

A sandbox sees its own cgroups, read-only, where a container would. It sees no other run's.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.sandbox.cgroups import Home, own_v1_groups
from harness.sandbox.view import Step

_HARDWARE = (
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/kernel/mm/transparent_hugepage",
)
_CGROUPS = "/sys/fs/cgroup"
# On cgroup v1, Java reads no limit at all unless these three controllers are mounted too.
_PROCESSOR_FILES = {
    "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us"),
    "cpuacct": (),
    "cpuset": ("cpuset.cpus", "cpuset.mems"),
}


def readable(groups: Mapping[str, Home]) -> list[str]:
    """What Landlock allows at the reduced level, where each folder keeps the host's path."""
    return [*_HARDWARE, *(group.folder for group in groups.values())]


def steps(groups: Mapping[str, Home]) -> list[Step]:
    """The mounts for a sandbox whose limits are held by `groups`, by controller."""
    folders = {path: path for path in _HARDWARE if os.path.isdir(path)}
    for controller, (folder, version) in groups.items():
        if controller != "freezer":
            folders[f"{_CGROUPS}/{controller}" if version == 1 else _CGROUPS] = folder
    if _CGROUPS in folders:
        # A hybrid machine can have a controller on each version, and there is room for only one.
        folders = {p: folder for p, folder in folders.items() if os.path.dirname(p) != _CGROUPS}
    found = [_bind(path, folder) for path, folder in folders.items()]
    return found + _processor_steps() if f"{_CGROUPS}/memory" in folders else found


@cache
def _processor_steps() -> list[Step]:
    """The harness's own groups hold others', so each is mounted and then covered by a copy."""
    found: list[Step] = []
    own = own_v1_groups()
    for controller, names in _PROCESSOR_FILES.items():
        if folder := own.get(controller):
            path = f"{_CGROUPS}/{controller}"
            found += [_bind(path, folder), ("cover", path)]
            for name in names:
                with suppress(OSError):
                    found.append(("file", f"{path}/{name}", Path(folder, name).read_text(), 0o444))
    return found


def _bind(path: str, source: str) -> Step:
    # The init builds the new root on top of /sys, and reaches what lies below by a relative path.
    return ("bind", path, source.removeprefix("/sys/"), False)

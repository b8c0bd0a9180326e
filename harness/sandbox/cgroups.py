"""Limits and freezing by cgroup, on v1, v2 or a hybrid. Never a proof of anything."""

import errno
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from harness_helpers.privileged import mountinfo

from harness.trees.paths import ancestors, is_within

_CONTROLLERS = ("memory", "pids", "freezer")
_FREEZE_S = 5
_LEAF = "supervisor"
"""Where the processes of a delegated unit go, so that its own group can hand out controllers."""


class Home(NamedTuple):
    """Where new groups with a controller can be made."""

    folder: str
    version: int


@cache
def _own_paths() -> dict[str, str]:
    """The harness's own group in each v1 controller, and under "" its v2 group."""
    try:
        with open("/proc/self/cgroup") as file:
            rows = [line.rstrip("\n").split(":", 2) for line in file]
    except FileNotFoundError:
        return {}
    return {name: path for _, names, path in rows for name in names.split(",")}


def own_v1_groups() -> dict[str, str]:
    """The folder of the harness's own group, for each v1 controller that it can make groups in."""
    own = _own_paths()
    return {
        name: folder
        for mount in mountinfo.read()
        for name in own.keys() & mount.options
        if mount.kind == "cgroup" and (folder := _locate(mount, own[name]))
    }


@cache
def homes() -> dict[str, Home]:
    own = _own_paths()
    found: dict[str, Home] = {}
    for mount in {mount.path: mount for mount in mountinfo.read()}.values():
        if mount.kind == "cgroup":
            for name in set(_CONTROLLERS).intersection(mount.options, own):
                if folder := _locate(mount, own[name]):
                    found[name] = Home(folder, 1)
        elif mount.kind == "cgroup2" and (folder := _locate(mount, own.get("", ""))):
            found = _unified(mount.path, folder) | found
    return found


def _locate(mount: mountinfo.Mount, own: str) -> str | None:
    if mount.read_only or not is_within(own, mount.root):
        return None
    folder = os.path.normpath(f"{mount.path}/{os.path.relpath(own, mount.root)}")
    return folder if os.access(folder, os.W_OK) else None


def _unified(top: str, own: str) -> dict[str, Home]:
    """A v2 group that has processes cannot pass controllers down, so look above the harness's.

    The search ends at a unit with `Delegate=yes`, since all above it is systemd's alone to change.
    See https://systemd.io/CGROUP_DELEGATION/.
    """
    for folder in (own, *ancestors(own)):
        if not is_within(folder, top):
            continue
        # The top of a container is delegated too, but to the container's engine.
        delegated = folder != top and _is_delegated(folder)
        if delegated and not _lists_limiters(f"{folder}/cgroup.subtree_control"):
            _hand_out_limiters(folder)
        if _lists_limiters(f"{folder}/cgroup.subtree_control"):
            return dict.fromkeys(_CONTROLLERS, Home(folder, 2))
        if delegated:
            break
    return {}


def _lists_limiters(path: str) -> bool:
    """Whether this list of controllers has the two that enforce a task's limits."""
    return {"memory", "pids"} <= set(_read(path).split())


def _is_delegated(folder: str) -> bool:
    for mark in ("trusted.delegate", "user.delegate"):
        with suppress(OSError):
            return os.getxattr(folder, mark) == b"1"
    return False


def _hand_out_limiters(unit: str) -> None:
    """systemd makes a delegated unit's controllers available, and leaves it to enable them."""
    if not _lists_limiters(f"{unit}/cgroup.controllers"):
        return
    for _ in range(10):  # A process that forks meanwhile leaves its child behind.
        with suppress(OSError):
            _move_processes(unit, f"{unit}/{_LEAF}")
            _write(f"{unit}/cgroup.subtree_control", "+memory +pids")
            return


def _move_processes(source: str, target: str) -> None:
    for pid in _read(f"{source}/cgroup.procs").split():
        os.makedirs(target, exist_ok=True)
        with suppress(ProcessLookupError):
            _write(f"{target}/cgroup.procs", pid)


class Group:
    """One sandbox's groups: one for each hierarchy, each recorded before it is made."""

    def __init__(
        self,
        name: str,
        memory_mb: int,
        processes: int,
        record: Callable[[list[str]], None],
        *,
        freezable: bool = False,
    ) -> None:
        self._groups = {
            controller: Home(f"{home.folder}/{name}", home.version)
            for controller, home in homes().items()
            if freezable or controller != "freezer"
        }
        self.folders = sorted({group.folder for group in self._groups.values()})
        if self.folders:
            record(self.folders)
        for controller, (folder, version) in list(self._groups.items()):
            try:
                with suppress(FileExistsError):
                    os.mkdir(folder)
                if controller == "pids":
                    _write(f"{folder}/pids.max", processes)
                elif controller == "memory":
                    _limit_memory(folder, version, memory_mb << 20)
            except OSError:
                del self._groups[controller]
        self.rlimits = {}
        """What stands in for a controller that is missing."""
        if "memory" not in self._groups:
            self.rlimits["DATA"] = memory_mb << 20
        if "pids" not in self._groups:
            self.rlimits["NPROC"] = processes

    @property
    def procs_files(self) -> list[str]:
        """The files that a process joins by. On v1, `tasks` avoids a machine-wide lock."""
        names = {1: "tasks", 2: "cgroup.procs"}
        return sorted({f"{folder}/{names[version]}" for folder, version in self._groups.values()})

    @property
    def by_controller(self) -> Mapping[str, Home]:
        return self._groups

    def enforcer(self, controller: str) -> str:
        group = self._groups.get(controller)
        return f"cgroup v{group.version}" if group else "rlimit"

    def tasks(self) -> int | None:
        """Counted by the kernel at one instant."""
        return self._number("pids", "pids.current", "pids.current")

    def peak_memory(self) -> int | None:
        return self._number("memory", "memory.max_usage_in_bytes", "memory.peak")

    def _number(self, controller: str, *by_version: str) -> int | None:
        if group := self._groups.get(controller):
            text = _read(f"{group.folder}/{by_version[group.version - 1]}").strip()
            return int(text) if text.isdigit() else None
        return None

    def remove(self) -> None:
        """Once its sandbox is empty. A group that the kernel still holds is left to teardown."""
        for folder in self.folders:
            with suppress(OSError):
                os.rmdir(folder)

    @contextmanager
    def frozen(self) -> Iterator[bool]:
        """Gives False if there is no freezer, or a process would not freeze in time."""
        group = self._groups.get("freezer")
        if not group:
            yield False
            return
        try:
            yield _freeze(*group)
        finally:
            thaw([group.folder])


def _limit_memory(folder: str, version: int, limit: int) -> None:
    _write(f"{folder}/memory.{'limit_in_bytes' if version == 1 else 'max'}", limit)
    # These exist only where swap is accounted.
    with suppress(OSError):
        if version == 1:
            _write(f"{folder}/memory.memsw.limit_in_bytes", limit)
        else:
            _write(f"{folder}/memory.swap.max", 0)


def _freeze(folder: str, version: int) -> bool:
    deadline = time.monotonic() + _FREEZE_S
    with suppress(OSError):
        while time.monotonic() < deadline:
            if version == 1:
                _write(f"{folder}/freezer.state", "FROZEN")
                if _read(f"{folder}/freezer.state") == "FROZEN\n":
                    return True
            else:
                _write(f"{folder}/cgroup.freeze", 1)
                if "frozen 1" in _read(f"{folder}/cgroup.events"):
                    return True
            time.sleep(0.001)
    return False


def thaw(folders: Iterable[str]) -> None:
    """Unfreeze these cgroups. On v1 a frozen process outlives even SIGKILL."""
    for folder in folders:
        for name, value in (("freezer.state", "THAWED"), ("cgroup.freeze", "0")):
            with suppress(OSError):
                _write(f"{folder}/{name}", value)


def remove(folder: str) -> None:
    """The kernel may take a moment to let go of processes that have exited."""
    deadline = time.monotonic() + 5
    while True:
        try:
            return os.rmdir(folder)
        except OSError as error:
            if not os.path.isdir(folder):
                return
            if error.errno != errno.EBUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.002)


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode()
    except OSError:
        return ""


def _write(path: str, value: object) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)

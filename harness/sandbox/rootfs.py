"""The root filesystem of a run's sandboxes: their paths, programs and environment.

There is one class for each isolation level, and both show the same `View` of the host. A third, for
a container image, is in images/rootfs.py.
"""

import os
import shlex
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar, NamedTuple

from harness_helpers.accounts import Account

from harness.sandbox import runtime_files, system_files
from harness.sandbox.helper import Helper
from harness.sandbox.identity import HostUid, Identity
from harness.sandbox.launcher import LIB
from harness.sandbox.network import runtimes
from harness.sandbox.sandbox import Spec
from harness.sandbox.surroundings import SETUP_HOME, Surroundings
from harness.sandbox.view import Step, View
from harness.task import Check, HiddenFile, Task
from harness.trees import ownership
from harness.trees.copy import copy_tree
from harness.trees.ownership import Owner
from harness.trees.paths import is_within

RUNTIME_DIR = "/run/harness"
DEFAULT_WORKDIR = "/workspace"
SOLUTION_DIR = "/solution"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
COMMON_ENV = {
    "LANG": "C.UTF-8",
    # Nobody is there to answer a pager, an editor or a prompt.
    "TERM": "dumb",
    "PAGER": "cat",
    "EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
}


class Uids(NamedTuple):
    """The two uids that a run has leased."""

    worker: int
    check: int


class ImageLayers(NamedTuple):
    """What one sandbox has of its own in an image."""

    first_id: int
    """The host's id for its root, where its range begins."""
    account: Account
    folder: Path
    """Holds the layer to which it writes."""
    under: Path | None = None
    """The worker's layer, for a check that sees it."""


class SandboxDirs(NamedTuple):
    """The host folders that one sandbox can write to, and the uid that it runs as."""

    uid: int
    tree: Path
    """The workspace, or a clone of it."""
    scratch: Path | None
    """Holds `home` and `tmp`. With None they are in memory, which needs a `MountedRoot`."""
    overlay: bool = False
    """Whether the sandbox gets an overlay on `tree`, and not the folder itself."""
    exchange: Path | None = None
    """The folder through which a split check talks to its subject."""
    is_setup: bool = False
    """Whether the sandbox runs the task's `setup`, which has a home of its own."""
    empty_folders: Sequence[str] = ()
    """Paths outside the workspace at which it gets a new folder, which needs a `MountedRoot`."""
    image: ImageLayers | None = None


@dataclass(frozen=True)
class RootFilesystem(ABC):
    """Turns a sandbox's folders into the `Spec` from which its init builds it."""

    has_namespaces: ClassVar[bool]
    """Whether sandboxes have mounts and a network of their own, and so overlays and tmpfs."""

    task: Task
    view: View
    uids: Uids
    workspace: str
    """Where a `MountedRoot` shows the workspace and every clone."""
    runtime_dir: str
    """Holds the programs and the helpers' code that every sandbox gets."""
    agent_path: Sequence[str] = ()
    """Folders that the agent needs on the worker's PATH."""
    surroundings: Surroundings = field(default_factory=Surroundings, kw_only=True)

    @property
    def bin(self) -> str:
        return f"{self.runtime_dir}/bin"

    @property
    def lib(self) -> str:
        return f"{self.runtime_dir}/lib"

    @abstractmethod
    def workspace_of(self, dirs: SandboxDirs) -> str:
        """The path of `dirs.tree` inside the sandbox. The next three methods do likewise."""

    @abstractmethod
    def exchange_of(self, dirs: SandboxDirs) -> str: ...

    @abstractmethod
    def home_of(self, dirs: SandboxDirs) -> str: ...

    @abstractmethod
    def tmp_of(self, dirs: SandboxDirs) -> str: ...

    @abstractmethod
    def _confine(self, spec: Spec, dirs: SandboxDirs, host_network: bool) -> None:
        """Fill in what the sandbox can reach."""

    def spec(
        self, role: str, dirs: SandboxDirs, host_network: bool, env: Mapping[str, str]
    ) -> Spec:
        """`role` is helper, check or subject."""
        spec = Spec(role, dirs.uid, self.has_namespaces, self.workspace_of(dirs), self.lib)
        spec.env = {**self._env(role, dirs), **env, **self.task.environment.env}
        self._confine(spec, dirs, host_network)
        if "HTTP_PROXY" in env:
            runtimes.use_proxy(spec, env, self.runtime_dir)
        return spec

    def effective_task(self) -> Task:
        """The task, with whatever this root filesystem adds to its environment."""
        return self.task

    def identity_of(self, dirs: SandboxDirs) -> Identity:
        return HostUid(dirs.uid)

    def idmap(self, dirs: SandboxDirs) -> tuple[int, ...] | None:
        """How an overlay must translate the worker's ids for this sandbox, if at all."""
        is_shifted = dirs.overlay and dirs.uid != self.uids.worker
        return (self.uids.worker, dirs.uid) if is_shifted else None

    def worker_dirs(self, tree: Path, scratch: Path) -> SandboxDirs:
        """The folders of a new sandbox for the worker, or for the solution's script."""
        folders = [SOLUTION_DIR] if self.task.solution == "script" else []
        return SandboxDirs(self.uids.worker, tree, scratch, empty_folders=folders)

    def check_dirs(
        self,
        dirs: SandboxDirs,
        check: Check,
        work: Path,
        new_folder: Callable[[], Path],
        files: Mapping[str, HiddenFile],
    ) -> SandboxDirs:
        """`dirs`, with whatever more a check or its subject needs of its own besides a clone."""
        return dirs

    def export_workspace(self, tree: Path) -> None:
        """Make `tree` a copy of what is at the workspace's path. Only an image has anything."""
        ownership.make_private(tree, Owner(self.uids.worker, self.uids.worker), 0o755)

    def start_up(self, helper: Helper, while_waiting: Callable[[], None]) -> None:
        """Returns once a new sandbox of the worker's is ready for work. Raises `HarnessFault`."""
        return

    def solution_dir_of(self, dirs: SandboxDirs) -> str:
        return SOLUTION_DIR if self.has_namespaces else f"{self.home_of(dirs)}/solution"

    def writable_folders(self, dirs: SandboxDirs) -> list[Path]:
        """The folders of the host that count toward a worker's disk limit."""
        return [dirs.tree, *(dirs.scratch / name for name in ("home", "tmp") if dirs.scratch)]

    def copy_tree(self, source: Path, target: Path, uid: int) -> None:
        """Copy a tree of the worker's, for the sandbox whose uid is `uid`."""
        adopt = partial(ownership.give, owner=Owner(uid, uid))
        copy_tree(source, target, adopt, left_out=self.surroundings.covered_in(source))

    @property
    def checks_see_system(self) -> bool:
        """Whether a check sees changes of the worker's outside the workspace."""
        return False

    def snapshot(self, dirs: SandboxDirs, tree: Path) -> None:
        """Copy all that the checks can see of a worker's changes. The workspace goes to `tree`."""
        self.copy_tree(dirs.tree, tree, dirs.uid)

    def _user_name(self, dirs: SandboxDirs) -> str:
        return "worker" if dirs.uid == self.uids.worker else "check"

    def _path(self, role: str, dirs: SandboxDirs) -> list[str]:
        """The folders of PATH. The harness's own Python is there only if the task has none."""
        here, path, has_own_python = self.workspace_of(dirs), [], False
        for entry in self.task.environment.path:
            entry = os.path.normpath(os.path.join(self.workspace, entry))
            if not is_within(entry, self.workspace):
                path.append(entry)
                has_own_python |= os.path.lexists(f"{entry}/python3")
            # In a split check's clone the worker's files are data, not programs.
            elif not (role == "check" and dirs.exchange):
                inside = entry.removeprefix(self.workspace)
                path.append(here + inside)
                has_own_python |= self._has_in_workspace(dirs, f"{inside}/python3")
        path += [f"{self.runtime_dir}/task-bin", self.bin] if has_own_python else [self.bin]
        path += self.agent_path if role == "helper" and not dirs.is_setup else ()
        path += () if has_own_python else [os.path.dirname(sys.executable)]
        return [*path, *SYSTEM_PATH]

    def _has_in_workspace(self, dirs: SandboxDirs, path: str) -> bool:
        return os.path.lexists(f"{dirs.tree}{path}")

    def _env(self, role: str, dirs: SandboxDirs) -> dict[str, str]:
        here, home = self.workspace_of(dirs), self.home_of(dirs)
        env = COMMON_ENV | {
            "SHELL": "/bin/bash",
            "PATH": ":".join(dict.fromkeys(self._path(role, dirs))),
            "HOME": home,
            "USER": self._user_name(dirs),
            "LOGNAME": self._user_name(dirs),
            "TMPDIR": self.tmp_of(dirs),
            "PWD": here,
            "GIT_CONFIG_SYSTEM": f"{self.runtime_dir}/gitconfig",
        }
        env |= self.surroundings.env()
        if role == "helper":
            env["HARNESS_CHECKS"] = f"{home}/.harness-checks"
            env["PYTEST_ADDOPTS"] = f"-o cache_dir={shlex.quote(f'{home}/.cache/pytest')}"
        elif role == "check" and dirs.exchange:
            env["HARNESS_EXCHANGE"] = self.exchange_of(dirs)
        return env

    def _runtime_files(self) -> dict[str, str]:
        """The text of each file in the runtime folder, by its path."""
        task_path = [*self.task.environment.path, *SYSTEM_PATH]
        files = runtime_files.scripts(self.lib)
        files |= runtime_files.git_settings(self.runtime_dir, self.surroundings, task_path)
        return {f"{self.runtime_dir}/{name}": text for name, text in files.items()}


class MountedRoot(RootFilesystem):
    """The full level: a new, empty root in a private mount namespace, filled by mounts."""

    has_namespaces = True

    def workspace_of(self, dirs: SandboxDirs) -> str:
        return self.workspace

    def exchange_of(self, dirs: SandboxDirs) -> str:
        return f"{self.runtime_dir}/exchange"

    def home_of(self, dirs: SandboxDirs) -> str:
        return SETUP_HOME if dirs.is_setup else f"/home/{self._user_name(dirs)}"

    def tmp_of(self, dirs: SandboxDirs) -> str:
        return "/tmp"

    def _confine(self, spec: Spec, dirs: SandboxDirs, host_network: bool) -> None:
        spec.own_network = not host_network
        own_steps = self._own_steps(spec.role, dirs, host_network)
        spec.view = self.view.steps(own_steps, self.workspace, host_network)

    def _own_steps(self, role: str, dirs: SandboxDirs, host_network: bool) -> list[Step]:
        size = self.task.limits.disk_mb << 20
        private = f"size={size},uid={dirs.uid},gid={dirs.uid}"
        steps: list[Step] = [("proc", "/proc"), *device_steps()]
        for path in ("/dev/shm", "/var/tmp", *dirs.empty_folders):
            steps.append(("tmpfs", path, f"{private},mode=1777"))
        for path, name, mode in (("/tmp", "tmp", 1777), (self.home_of(dirs), "home", 700)):
            if dirs.scratch:
                steps.append(("bind", path, str(dirs.scratch / name), True))
            else:
                steps.append(("tmpfs", path, f"{private},mode={mode}"))
        steps.append(self._workspace_step(dirs))
        if (workdir := self.task.environment.workdir) and workdir != self.workspace:
            steps.append(("link", workdir, self.workspace))
        steps += self.surroundings.steps(role, self.workspace, dirs.tree, self.home_of(dirs))
        if dirs.exchange:
            steps.append(("bind", self.exchange_of(dirs), str(dirs.exchange), role == "check"))
        steps += [("tmpfs", path, f"{private},mode=755") for path in self._server_folders]
        etc = system_files.etc_files(*self.uids, host_network).items()
        steps += [("file", path, text, 0o644) for path, text in etc if path not in self.view.shown]
        return steps + self._runtime_steps

    @cached_property
    def _server_folders(self) -> list[str]:
        return [
            path
            for path in system_files.server_folders()
            if not (self.view.displaced_by(path) or is_within(self.workspace, path))
        ]

    @cached_property
    def _runtime_steps(self) -> list[Step]:
        return [
            ("bind", f"{self.lib}/harness_helpers", f"{LIB}/harness_helpers", False),
            ("link", "/var/run", "/run"),
            *(("file", path, text, _mode(text)) for path, text in self._runtime_files().items()),
        ]

    def _workspace_step(self, dirs: SandboxDirs) -> Step:
        if not dirs.overlay:
            return ("bind", self.workspace, str(dirs.tree), True)
        room = self.task.limits.disk_mb << 20
        room += sum(len(file.data) + 4096 for file in self.task.check_files.values())
        return ("overlay", self.workspace, str(dirs.tree), *self._top_of_clone(dirs), room)

    def _top_of_clone(self, dirs: SandboxDirs) -> tuple[tuple[int, int], int]:
        """The owner and the mode of an overlay's top folder."""
        return (dirs.uid, dirs.uid), 0o755


class LandlockedRoot(RootFilesystem):
    """The reduced level: the host's own root, of which Landlock allows only what the view shows."""

    has_namespaces = False

    def workspace_of(self, dirs: SandboxDirs) -> str:
        return str(dirs.tree)

    def exchange_of(self, dirs: SandboxDirs) -> str:
        return str(dirs.exchange or "")

    def home_of(self, dirs: SandboxDirs) -> str:
        return f"{dirs.scratch}/home"

    def tmp_of(self, dirs: SandboxDirs) -> str:
        return f"{dirs.scratch}/tmp"

    def _confine(self, spec: Spec, dirs: SandboxDirs, host_network: bool) -> None:
        spec.sockets = host_network
        spec.readable = [*self.view.readable(host_network), "/proc", self.runtime_dir]
        own = (dirs.tree, dirs.scratch, dirs.exchange)
        spec.writable = [*_DEVICES, "/dev/ptmx", "/dev/pts", *(str(p) for p in own if p)]

    def write_runtime_dir(self) -> None:
        """Nothing can be mounted at this level, so the runtime's files are real copies."""
        shutil.copytree(f"{LIB}/harness_helpers", f"{self.lib}/harness_helpers")
        for path, text in self._runtime_files().items():
            Path(path).parent.mkdir(exist_ok=True)
            Path(path).write_text(text, errors="surrogateescape")
        for folder, _, names in os.walk(self.runtime_dir):
            for path in (folder, *(f"{folder}/{name}" for name in names)):
                os.chmod(path, 0o755)


def device_steps(terminal_options: str = "") -> list[Step]:
    """The steps that fill /dev with the few devices that every sandbox has."""
    return [
        ("terminals", "/dev/pts", terminal_options),
        *(("device", path, path) for path in _DEVICES if os.path.exists(path)),
        *(("link", f"/dev/{name}", target) for name, target in _DEVICE_LINKS.items()),
    ]


def _mode(text: str) -> int:
    return 0o755 if text.startswith("#!") else 0o644

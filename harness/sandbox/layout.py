"""What each sandbox has of its own: places, programs and environment, at either level."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.sandbox.launcher import LIB
from harness.sandbox.sandbox import Spec
from harness.sandbox.view import Step, View
from harness.task import Task
from harness.trees.paths import is_within

KIT = "/run/harness"
DEFAULT_WORKDIR = "/workspace"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_ENV = {
    "LANG": "C.UTF-8",
    "SHELL": "/bin/bash",
    # Nobody is there to answer a pager, an editor or a prompt.
    "TERM": "dumb",
    "PAGER": "cat",
    "EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
}


@dataclass(frozen=True)
class Ground:
    """The host folders that one sandbox stands on."""

    uid: int
    tree: Path
    scratch: Path | None
    """Holds `home` and `tmp`. With None they are in memory, which needs the full level."""
    overlay: bool = False
    """Whether the sandbox gets an overlay on `tree`, and not the folder itself."""
    exchange: Path | None = None


@dataclass(frozen=True)
class Layout:
    task: Task
    full: bool
    view: View
    worker_uid: int
    check_uid: int
    workspace: str
    """Its path at the full level. At the reduced one, clones stand elsewhere."""
    kit: str
    """Holds the programs and the helpers' code that every sandbox gets."""
    agent_path: Sequence[str] = ()

    @property
    def bin(self) -> str:
        return f"{self.kit}/bin"

    @property
    def lib(self) -> str:
        return f"{self.kit}/lib"

    def workspace_of(self, ground: Ground) -> str:
        return self.workspace if self.full else str(ground.tree)

    def exchange_of(self, ground: Ground) -> str:
        return f"{KIT}/exchange" if self.full else str(ground.exchange or "")

    def home_of(self, ground: Ground) -> str:
        return f"/home/{self._name(ground)}" if self.full else f"{ground.scratch}/home"

    def tmp_of(self, ground: Ground) -> str:
        return "/tmp" if self.full else f"{ground.scratch}/tmp"

    def _name(self, ground: Ground) -> str:
        return "worker" if ground.uid == self.worker_uid else "check"

    def spec(self, role: str, ground: Ground, host_network: bool, env: Mapping[str, str]) -> Spec:
        spec = Spec(role, ground.uid, self.full, self.workspace_of(ground), self.lib)
        spec.env = {**self._env(role, ground), **env, **self.task.environment.env}
        if self.full:
            spec.own_network = not host_network
            own_steps = self._own_steps(role, ground, host_network)
            spec.view = self.view.steps(own_steps, self.workspace, host_network)
            return spec
        spec.sockets = host_network
        spec.readable = [*self.view.readable(host_network), "/proc", self.kit]
        own = (ground.tree, ground.scratch, ground.exchange)
        spec.writable = [*_DEVICES, "/dev/ptmx", "/dev/pts", *(str(p) for p in own if p)]
        return spec

    def _env(self, role: str, ground: Ground) -> dict[str, str]:
        here, home = self.workspace_of(ground), self.home_of(ground)
        path = [
            here + entry.removeprefix(self.workspace) if is_within(entry, self.workspace) else entry
            for entry in self.task.environment.path
        ]
        if role == "check" and ground.exchange:
            # In a split check's clone the worker's files are data.
            path = [entry for entry in path if not is_within(entry, here)]
        path += [self.bin, *(self.agent_path if role == "helper" else ())]
        path += [os.path.dirname(sys.executable), *_SYSTEM_PATH]
        env = _ENV | {
            "PATH": ":".join(dict.fromkeys(path)),
            "HOME": home,
            "USER": self._name(ground),
            "LOGNAME": self._name(ground),
            "TMPDIR": self.tmp_of(ground),
            "PWD": here,
            "GIT_CONFIG_SYSTEM": f"{self.kit}/gitconfig",
        }
        if role == "helper":
            env["HARNESS_CHECKS"] = f"{home}/.harness-checks"
            env["PYTEST_ADDOPTS"] = f"-o cache_dir={shlex.quote(f'{home}/.cache/pytest')}"
        elif role == "check" and ground.exchange:
            env["HARNESS_EXCHANGE"] = self.exchange_of(ground)
        return env

    def _own_steps(self, role: str, ground: Ground, host_network: bool) -> list[Step]:
        size = self.task.limits.disk_mb << 20
        private = f"size={size},uid={ground.uid},gid={ground.uid}"
        steps: list[Step] = [("proc", "/proc"), ("terminals", "/dev/pts")]
        steps += [("device", path, path) for path in _DEVICES if os.path.exists(path)]
        steps += [("link", f"/dev/{name}", target) for name, target in _DEVICE_LINKS.items()]
        steps += [("tmpfs", "/dev/shm", f"{private},mode=1777")]
        steps.append(("tmpfs", "/var/tmp", f"{private},mode=1777"))
        for path, name, mode in (("/tmp", "tmp", 1777), (self.home_of(ground), "home", 700)):
            if ground.scratch:
                steps.append(("bind", path, str(ground.scratch / name), True))
            else:
                steps.append(("tmpfs", path, f"{private},mode={mode}"))
        if ground.overlay:
            room = size + sum(len(file.data) + 4096 for file in self.task.check_files.values())
            steps.append(("overlay", self.workspace, str(ground.tree), ground.uid, room))
        else:
            steps.append(("bind", self.workspace, str(ground.tree), True))
        if (workdir := self.task.environment.workdir) and workdir != self.workspace:
            steps.append(("link", workdir, self.workspace))
        if ground.exchange:
            steps.append(("bind", self.exchange_of(ground), str(ground.exchange), role == "check"))
        steps.append(("bind", f"{self.lib}/harness_helpers", f"{LIB}/harness_helpers", False))
        files = self._kit_files() | self._etc_files(host_network)
        return steps + [("file", path, text, _mode(text)) for path, text in files.items()]

    def _kit_files(self) -> dict[str, str]:
        python = shlex.quote(sys.executable)
        helpers = shlex.quote(f"{self.lib}/harness_helpers")
        programs = {
            "python": python,
            "python3": python,
            "pytest": f"{python} -P -m pytest",
            "harness-subject": f"{python} -I -S {helpers}/grading/client.py",
            "harness-checks": f'{python} -I -S {helpers}/tools/ask.py "$HARNESS_CHECKS"',
        }
        files = {f"{self.bin}/{n}": f'#!/bin/sh\nexec {c} "$@"\n' for n, c in programs.items()}
        files[f"{self.kit}/gitconfig"] = "[user]\n\tname = worker\n\temail = worker@localhost\n"
        return files

    def _etc_files(self, host_network: bool) -> dict[str, str]:
        names = {"root": 0, "worker": self.worker_uid, "check": self.check_uid, "nobody": 65534}
        files = {
            "/etc/passwd": "".join(
                f"{name}:x:{uid}:{uid}:{name}:/home/{name}:/bin/bash\n"
                for name, uid in names.items()
            ),
            "/etc/group": "".join(f"{name}:x:{uid}:\n" for name, uid in names.items()),
            "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        }
        if not host_network:
            files["/etc/hosts"] = "127.0.0.1 localhost sandbox\n::1 ip6-localhost\n"
        return {path: text for path, text in files.items() if path not in self.view.shown}

    def write_kit(self) -> None:
        """At the reduced level, where nothing can be mounted."""
        shutil.copytree(f"{LIB}/harness_helpers", f"{self.lib}/harness_helpers")
        os.mkdir(self.bin)
        for path, text in self._kit_files().items():
            Path(path).write_text(text, errors="surrogateescape")
        for folder, _, names in os.walk(self.kit):
            for path in (folder, *(f"{folder}/{name}" for name in names)):
                os.chmod(path, 0o755)


def _mode(text: str) -> int:
    return 0o755 if text.startswith("#!") else 0o644

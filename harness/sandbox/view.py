"""What a sandbox sees of the host: an allow-list, with holes where hidden things lie under it."""

import glob
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from harness.errors import Refusal
from harness.trees.paths import ancestors, is_within, resolve
from harness.trees.walk import FOLDER_FLAGS, walk

Step = tuple[object, ...]
"""A method of `harness_helpers.privileged.view._Builder`, a path, and its other arguments."""

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# The parts of /etc that are shown as the host has them. Elsewhere in /etc, even a world-readable
# file may hold a credential.
_ETC = (
    "alternatives ld.so.cache localtime os-release protocols services mime.types debian_version "
    "ssl/certs ssl/openssl.cnf ssl/cert.pem pki/tls/certs pki/ca-trust/extracted crypto-policies "
    "terminfo fonts python3* java* perl R maven/m2.conf maven/logging"
)
_RESOLVER = "/etc/resolv.conf"
_NEVER_MOUNTED = ("/proc", "/sys", "/dev", "/run/harness")
_SANDBOX_PATHS = (
    "/proc",
    "/dev",
    "/tmp",
    "/var/tmp",
    "/run/harness",
    "/home/worker",
    "/home/check",
    "/home/setup",
)
_TOO_BROAD_TO_MOUNT = ("/", "/run", "/var", "/tmp", "/var/tmp", "/etc", "/home", "/root")


def python_folders() -> list[str]:
    return list(dict.fromkeys([sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix]))


@cache
def _always_shown() -> tuple[list[str], dict[str, str]]:
    """The real paths that every sandbox sees, and the links that lead to them."""
    etc = [path for name in _ETC.split() for path in sorted(glob.glob(f"/etc/{name}"))]
    links: dict[str, str] = {}
    named = [path for path in (*SYSTEM, *etc, *python_folders()) if os.path.exists(path)]
    reals = [resolve(path, links) for path in named]
    return [*reals, resolve(sys.executable, links)], links


class View:
    """The read-only part of the host that all sandboxes of a run see."""

    def __init__(self, mounts: Iterable[str], secret: Iterable[str], hidden: Iterable[str]) -> None:
        """Nothing under a `secret` path can be shown. A mount under a `hidden` one can."""
        standard, links = _always_shown()
        self._links = dict(links)
        secret = [os.path.realpath(path) for path in secret if os.path.exists(path)]
        hidden = [os.path.realpath(path) for path in hidden]
        extra = [self._vet(path) for path in mounts]
        for path in (*standard, *extra):
            for holder in secret:
                if is_within(path, holder):
                    raise Refusal(
                        f"{path} has to be visible in the sandbox, and lies in {holder}, which "
                        "has to be hidden. Move one of them."
                    )
            if path in hidden:
                raise Refusal(
                    f"{path} has to be both visible in the sandbox and hidden from it. "
                    "Give the task, suite or output a folder of its own."
                )
        self._needed = [*standard, *extra]
        self.shown: list[str] = []
        self.covered: list[str] = []
        wanted = dict.fromkeys([*standard, *extra], True)
        wanted |= dict.fromkeys(
            [*secret, *hidden, *_sockets_under(extra), *_bound_sockets()], False
        )
        self._keep_boundaries(wanted)

    def _vet(self, mount: str) -> str:
        if not os.path.exists(mount):
            raise Refusal(f"environment.mounts: {mount} does not exist. Create it, or remove it.")
        real = resolve(mount, self._links)
        if real in _TOO_BROAD_TO_MOUNT or any(is_within(real, path) for path in _NEVER_MOUNTED):
            raise Refusal(
                f"environment.mounts: {mount} holds the host's sockets, devices or secrets. "
                "Name just the folder that the task needs."
            )
        if not (os.path.isdir(real) or os.path.isfile(real)):
            raise Refusal(f"environment.mounts: {mount} is not a folder or a file. Remove it.")
        return real

    def _keep_boundaries(self, wanted: dict[str, bool]) -> None:
        """List each path where shown turns to hidden, or back. A hidden one may not exist yet."""
        for path, show in wanted.items():
            above = next((wanted[p] for p in ancestors(path) if p in wanted), False)
            if show != above:
                (self.shown if show else self.covered).append(path)

    def shows(self, path: str) -> bool:
        for place in (path, *ancestors(path)):
            if place in self.covered or place in self.shown:
                return place in self.shown
        return False

    def displaced_by(self, workspace: str) -> str | None:
        """Something that the sandbox needs, and that a workspace at this path would cover."""
        needed = (*self._needed, *self._links, *_SANDBOX_PATHS)
        above = [path for path in (*self._links, *_NEVER_MOUNTED) if is_within(workspace, path)]
        if is_within(workspace, "/dev/shm"):
            above.remove("/dev")
        return next(iter([path for path in needed if is_within(path, workspace)] + above), None)

    def steps(self, own: Sequence[Step], workspace: str, host_network: bool) -> list[Step]:
        """The steps for the init to take, with a sandbox's `own` merged in, parents first."""
        steps: list[Step] = [("bind", path, path, False) for path in self.shown]
        steps += [("cover" if os.path.isdir(path) else "blank", path) for path in self.covered]
        steps += [("link", path, target) for path, target in self._links.items()]
        if host_network and os.path.isfile(_RESOLVER):
            steps.append(("bind", _RESOLVER, _RESOLVER, False))
        shown = tuple(self.shown)
        for path in [str(step[1]) for step in own if str(step[1]).startswith(shown)]:
            steps += self._make_room(path)
        # Root makes no mount point in a tree that the worker may have shaped.
        inside = os.path.join(workspace, "")
        steps = [step for step in steps if not f"{step[1]}/".startswith(inside)]
        return sorted([*steps, *own], key=lambda step: str(step[1]).count("/"))

    def _make_room(self, path: str) -> list[Step]:
        """A read-only folder takes no new mount point, so rebuild it from its entries."""
        if not self.shows(path) or os.path.lexists(path):
            return []
        parent = next(place for place in ancestors(path) if os.path.isdir(place))
        steps: list[Step] = [("cover", parent)]
        for entry in os.scandir(parent):
            if entry.is_symlink():
                steps.append(("link", entry.path, os.readlink(entry)))
            elif entry.path not in self.covered:
                steps.append(("bind", entry.path, entry.path, False))
        return steps

    def readable(self, host_network: bool) -> list[str]:
        """The paths for Landlock, which can only allow. So a hole's neighbours are named."""
        around = {place for path in self.covered for place in ancestors(path)}
        pending, granted = list(self.shown), []
        while pending:
            path = pending.pop()
            if path in around:
                pending += [e.path for e in os.scandir(path) if e.path not in self.covered]
            else:
                granted.append(path)
        names = ["/etc/passwd", "/etc/group", "/etc/nsswitch.conf"]
        names += (_RESOLVER, "/etc/hosts") if host_network else ()
        return [*granted, *map(os.path.realpath, names)]


def _bound_sockets() -> Iterator[str]:
    """The sockets that are in use. The system's folders are too large to search for them."""
    with suppress(FileNotFoundError), open("/proc/net/unix", "rb") as file:
        for path in {line.rstrip(b"\n").split(None, 7)[-1] for line in file}:
            with suppress(OSError):
                if path.startswith(b"/") and stat.S_ISSOCK(os.stat(path).st_mode):
                    yield os.path.realpath(os.fsdecode(path))


def _sockets_under(folders: Iterable[str]) -> Iterator[str]:
    """A named socket can be reached through a read-only mount, from any network namespace."""
    for folder in filter(os.path.isdir, folders):
        top = os.open(folder, FOLDER_FLAGS)
        try:
            for visit in walk(top):
                for name in visit.others:
                    if stat.S_ISSOCK(os.lstat(name, dir_fd=visit.fd).st_mode):
                        yield f"{folder}/{visit.prefix}{name}"
        finally:
            os.close(top)

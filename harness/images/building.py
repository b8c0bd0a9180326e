"""Building a Dockerfile with buildah.

buildah itself is root. Each RUN step is root only of a user namespace, on a range of ids that
nothing else has, in a chroot that it cannot leave, on the network that `setup_network` allows.
"""

import hashlib
import os
import re
import resource
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness_helpers.privileged.image_root import RANGE_SIZE

from harness import userfiles
from harness.errors import Refusal, describe
from harness.images.attributes import renumber_tree
from harness.images.cache import Writer
from harness.images.dockerfile import Dockerfile
from harness.images.image import Image
from harness.images.sources import Source, locate
from harness.images.tools import INCOMING, ToolRun, find_tool
from harness.sandbox.network.connection import connect
from harness.sandbox.rootfs import device_steps
from harness.sandbox.view import Step
from harness.state.leases import claim_range
from harness.state.processes import run_program
from harness.task import Task
from harness.trees.paths import ancestors, is_within
from harness.trees.tree import FolderTree

_FIRST_WITH_HEREDOCS = (1, 33)
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The bases passed the machine's own signature policy when they were pulled.
_POLICY = '{"default": [{"type": "insecureAcceptAnything"}]}'


@dataclass
class _RefusedHosts:
    """Takes the proxy's events in place of a journal, which a build does not have."""

    hosts: list[str] = field(default_factory=list)

    def event(self, type: str, /, **fields: object) -> None:
        host = f"{fields.get('host')}:{fields.get('port')}"
        if type == "network" and not fields["allowed"] and host not in self.hosts:
            self.hosts = [*self.hosts[-4:], host]


class Build:
    """A task's Dockerfile, with the folder that it is in as its context."""

    def __init__(self, task: Task, hidden: Sequence[str]) -> None:
        """`hidden` are real paths that the build must not see, besides the task's hidden files."""
        self._environment, self._task_root = task.environment, task.root
        self.path = task.root / (task.environment.dockerfile or "")
        self._context = os.path.realpath(self.path.parent)
        own = [os.path.realpath(task.root / name) for name in ("checks", "solution", "task.toml")]
        if holder := next((path for path in own if is_within(self._context, path)), None):
            raise Refusal(f"{self.path}: lies in {holder}, which a build must not see. Move it.")
        secret = [*own, *map(os.path.realpath, task.environment.hide)]
        # A repository around a hidden file has that file in its history.
        repositories = [f"{top}/.git" for path in secret for top in ancestors(path)]
        inside = [
            path
            for path in (*secret, *repositories, *hidden)
            if is_within(path, self._context) and path != self._context
        ]
        # The task's own are covered wherever they lie, since a link can lead out of the context.
        self._hidden = sorted(filter(os.path.exists, {*own, *inside}), reverse=True)
        self._dockerfile = Dockerfile(userfiles.read_text(self.path))

    @cached_property
    def bases(self) -> list[Source]:
        renamed = self._environment.bases
        return [locate(name, renamed, self._task_root) for name in self._dockerfile.bases]

    @cached_property
    def key(self) -> str:
        """A digest of all that the build can see, but for what the network gives it."""
        digest = hashlib.sha256()
        try:
            for part in self._inputs():
                digest.update(len(part).to_bytes(8) + part)
        except OSError as error:
            raise Refusal(f"{describe(error)}. Make {self._context} readable.") from None
        return digest.hexdigest()

    def _inputs(self) -> Iterator[bytes]:
        yield repr((self._dockerfile.text, self.bases, self._environment.setup_network)).encode()
        context = FolderTree(Path(self._context))
        for path, entry in sorted(context.entries.items()):
            if not any(is_within(f"{self._context}/{path}", hidden) for hidden in self._hidden):
                yield os.fsencode(f"\0{path}\0{entry.mode:o} {entry.is_file and entry.size}\0")
                yield from context.chunks(path)

    def run(
        self,
        bases: Mapping[str, Image],
        writer: Writer,
        on_line: Callable[[str], None],
        while_waiting: Callable[[], None],
    ) -> Image:
        """`bases` has the image for the name of each of `self.bases`."""
        buildah, refused = self._find_buildah(), _RefusedHosts()
        text = self._dockerfile.with_bases({name: image.hex for name, image in bases.items()})
        stage = _prepare_stage(writer, text, in_use=[buildah, self._context])
        layers_before = writer.store.layers()
        policy = self._environment.setup_network
        with claim_range() as first, connect(policy, True, refused) as connection:
            env = {"TMPDIR": f"{stage}/tmp", "CONTAINERS_CONF": f"{stage}/containers.conf"}
            tool = ToolRun(
                [buildah, "build", *_options(stage, first), self._context],
                {"PATH": _SYSTEM_PATH, "HOME": stage, **env, **connection.env},
                list(self._mounts(writer, stage)),
                connection.network.fd if connection.network else None,
                self._environment.setup_s,
            )
            if problem := tool.run(writer, on_line, while_waiting):
                said = "".join(f"\n  {line}" for line in tool.last_lines)
                raise Refusal(
                    f"{self.path}: the build failed: {problem}.{said}{self._hint(refused)}"
                )
        image = writer.store.image(INCOMING, str(self.path))
        # buildah stores new layers with the ids that the host saw, and the cache has the image's.
        for layer in image.layers.keys() - layers_before:
            renumber_tree(writer.store.folder_of(layer), first)
        return image

    def _find_buildah(self) -> str:
        buildah = find_tool("buildah")
        if self._dockerfile.has_heredocs:
            said = run_program([buildah, "--version"]).stdout
            if tuple(map(int, re.findall(rb"\d+", said)[:2])) < _FIRST_WITH_HEREDOCS:
                raise Refusal(
                    f"{self.path}: has a here-document, which needs buildah 1.33 or later. Put a "
                    "newer buildah first on PATH. Debian 13, Ubuntu 24.04 and conda-forge have one."
                )
        return buildah

    def _mounts(self, writer: Writer, stage: str) -> Iterator[Step]:
        for path in self._hidden:
            empty = "empty" if os.path.isdir(path) else "empty-file"
            yield ("bind", path, str(writer.scratch / empty), False)
        yield ("bind", stage, str(writer.scratch / "stage"), True)
        # buildah gives each step the /dev that it has itself, so that must not be the host's.
        yield ("tmpfs", f"{stage}/dev", "mode=755")
        for action, device, *arguments in device_steps():
            yield (action, f"{stage}{device}", *arguments)
        yield ("tmpfs", f"{stage}/dev/shm", "mode=1777")
        yield ("move", "/dev", f"{stage}/dev")

    def _hint(self, refused: _RefusedHosts) -> str:
        if refused.hosts:
            return f"\nIt was refused {', '.join(refused.hosts)}: see environment.setup_network."
        if self._environment.setup_network == "none":
            return '\nIt had no network. If it needs one, set environment.setup_network = "public".'
        return ""


def _prepare_stage(writer: Writer, dockerfile: str, in_use: Sequence[str]) -> str:
    """Write buildah's own files, and choose the folder on which they are mounted for it.

    Part of buildah runs with a step's ids, and so cannot reach anything inside the cache.
    """
    needed = [str(writer.scratch), *map(os.path.realpath, in_use)]
    free = (f for f in ("/mnt", "/media", "/srv", "/tmp", "/var/tmp") if os.path.isdir(f))
    stage = next(folder for folder in free if not any(is_within(p, folder) for p in needed))
    for name in ("empty", "stage", "stage/tmp", "stage/helpers"):
        (writer.scratch / name).mkdir()
        (writer.scratch / name).chmod(0o755)
    files = {
        "empty-file": "",
        "stage/Dockerfile": dockerfile,
        "stage/policy.json": _POLICY,
        "stage/containers.conf": f'[engine]\nhelper_binaries_dir = ["{stage}/helpers"]\n',
        # buildah insists that this program exists, though it is told to set up no network.
        "stage/helpers/netavark": "#!/bin/sh\nexit 1\n",
    }
    for name, text in files.items():
        (writer.scratch / name).write_text(text)
        (writer.scratch / name).chmod(0o755)
    return stage


def _options(stage: str, first: int) -> list[str]:
    options = [
        *("--isolation=chroot", "--cap-drop=SYS_CHROOT", "--network=host", "--pull-never"),
        *(f"--userns-{kind}-map=0:{first}:{RANGE_SIZE}" for kind in ("uid", "gid")),
        # Only Docker's format has SHELL and HEALTHCHECK.
        *("--format=docker", "--layers=false", f"--tag={INCOMING}"),
        *(f"--file={stage}/Dockerfile", f"--signature-policy={stage}/policy.json"),
    ]
    # buildah would raise these two, which root cannot do in a container.
    for name, kind in (("nofile", resource.RLIMIT_NOFILE), ("nproc", resource.RLIMIT_NPROC)):
        ceiling = resource.getrlimit(kind)[1]
        limit = 1 << 16 if ceiling == resource.RLIM_INFINITY else min(ceiling, 1 << 16)
        options.append(f"--ulimit={name}={limit}:{limit}")
    return options

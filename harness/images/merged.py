"""A stack of layers as the one tree that a sandbox would see, for the root side to read."""

import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness_helpers.accounts import MAX_FILE_BYTES
from harness_helpers.privileged import syscalls

from harness.trees.walk import FILE_FLAGS, FOLDER_FLAGS, GONE, PIN_FLAGS, open_parent

_MOST_LINKS = 40
_READ_ONLY = syscalls.MS_RDONLY | syscalls.MS_NOSUID | syscalls.MS_NODEV | syscalls.MS_NOEXEC


class MergedTree:
    """Nothing may be writing to its layers. Paths are absolute. Only `resolve` follows links."""

    def __init__(self, top: int) -> None:
        self._top = top

    @contextmanager
    def pinned(self, path: str) -> Iterator[int | None]:
        """An O_PATH descriptor of the entry, or None if there is none or a link is on the way."""
        with ExitStack() as stack:
            fd = None
            try:
                parent, name = open_parent(self._top, path.strip("/") or ".")
                stack.callback(os.close, parent)
                fd = os.open(name, PIN_FLAGS, dir_fd=parent)
                stack.callback(os.close, fd)
            except OSError as error:
                if error.errno not in GONE:
                    raise
            yield fd

    def mode(self, path: str) -> int:
        """The entry's type and permissions, or 0 if there is none."""
        with self.pinned(path) as fd:
            return 0 if fd is None else os.fstat(fd).st_mode

    def location(self, path: str) -> Path:
        """A path on the host for an entry that `mode` has found, and so has no link on the way."""
        return Path(f"/proc/self/fd/{self._top}{path}")

    def resolve(self, path: str, links: list[str] | None = None) -> str:
        """The path with no link in it. As inside a sandbox, no link can lead out of the tree.

        Each link on the way is added to `links`.
        """
        links = [] if links is None else links
        here, names, followed = "/", path.split("/")[::-1], 0
        while names:
            step = posixpath.normpath(posixpath.join(here, names.pop()))
            if followed < _MOST_LINKS and stat.S_ISLNK(self.mode(step)):
                followed += 1
                links.append(step)
                target = os.readlink(self.location(step))
                names += target.split("/")[::-1]
                here = "/" if target.startswith("/") else here
            else:
                here = step
        return here

    def read(self, path: str) -> bytes:
        """The start of a small file such as /etc/passwd, or nothing if it is not a file."""
        real = self.resolve(path)
        if not stat.S_ISREG(self.mode(real)):
            return b""
        with open(os.open(self.location(real), FILE_FLAGS), "rb") as file:
            return file.read(MAX_FILE_BYTES)


@contextmanager
def merge(layers: Sequence[str], scratch: Path) -> Iterator[MergedTree]:
    """`layers` has the top layer first. `scratch` is a folder of the run's."""
    from concurrent.futures import ThreadPoolExecutor  # It imports logging, which is slow.

    for name in ("empty", "empty-too"):
        (scratch / name).mkdir(exist_ok=True)
    # An overlay with no upper layer needs two lower ones, and an image may have none.
    stack = [*layers, str(scratch / "empty"), str(scratch / "empty-too")]
    with ThreadPoolExecutor(1) as thread:
        top = thread.submit(_mount, stack).result()
    try:
        yield MergedTree(top)
    finally:
        os.close(top)


def _mount(layers: Sequence[str]) -> int:
    """The mount's namespace ends with this thread. After that, only the descriptor holds it."""
    syscalls.unshare(syscalls.CLONE_NEWNS)
    syscalls.mount(None, "/", None, syscalls.MS_REC | syscalls.MS_PRIVATE)
    with ExitStack() as stack:
        # Layers are named by descriptor, since a mount's options must fit in one page.
        fds = []
        for layer in layers:
            fds.append(os.open(layer, FOLDER_FLAGS))
            stack.callback(os.close, fds[-1])
        os.chdir("/proc/self/fd")
        options = f"lowerdir={':'.join(map(str, fds))},redirect_dir=follow,index=off,metacopy=off"
        syscalls.mount("overlay", layers[-1], "overlay", _READ_ONLY, options)
    return os.open(layers[-1], FOLDER_FLAGS)

"""The distribution's default settings, without which many of its programs do not start.

A file of /etc is shown only if it is byte for byte what a Debian package ships, so it can hold no
secret of this machine's. Sandboxes get a copy, which a later edit to /etc does not reach.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.state.cache import Cache, make_key
from harness.state.folder import State
from harness.trees.paths import closed_to_others, is_within

_STATUS = Path("/var/lib/dpkg/status")
_CONFIG_FILE = re.compile(rb"(?m)^ (/etc/.+) ([0-9a-f]{32})$")
_MAX_BYTES = 4 << 20
# Each sandbox gets its own of these.
_GENERATED = [
    f"/etc/{name}"
    for name in ("passwd", "group", "nsswitch.conf", "hosts", "hostname", "shells", "resolv.conf")
]


@contextmanager
def linked_default_settings(state: State, link: Path) -> Iterator[None]:
    """Make `link` lead to a folder of them. With no dpkg, or no room, the run goes on without."""
    with ExitStack() as stack:
        with suppress(OSError):
            key = make_key("etc", [str(_STATUS.stat().st_ctime_ns).encode()])
            folder = stack.enter_context(Cache(state).entry(key, _copy_defaults, durable=False))
            link.symlink_to(folder / "etc")
        yield


def _copy_defaults(target: Path) -> None:
    copied = set()
    _make_folder(target, "/etc")
    for path, digests in _shipped().items():
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(path)
            is_public = stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IROTH
            if is_public and status.st_size <= _MAX_BYTES and path not in _GENERATED:
                data = Path(path).read_bytes()
                if hashlib.md5(data, usedforsecurity=False).hexdigest() in digests:
                    copy = _make_folder(target, os.path.dirname(path)) / os.path.basename(path)
                    copy.write_bytes(data)
                    copy.chmod(status.st_mode & 0o755)
                    copied.add(path)
    # Packages turn their parts on with links, as in the conf.d folders of PHP and fontconfig.
    for top in {path.split("/")[2] for path in copied} - {"alternatives", "ssl"}:
        for folder, folders, files in os.walk(f"/etc/{top}"):
            for path in filter(os.path.islink, (f"{folder}/{name}" for name in folders + files)):
                real = os.path.realpath(path)
                if (real in copied or is_within(real, "/usr")) and not closed_to_others(path):
                    with suppress(FileExistsError):
                        (_make_folder(target, folder) / os.path.basename(path)).symlink_to(real)


def _shipped() -> dict[str, set[str]]:
    """For each file of settings, the MD5 digests with which it would be as its package ships it."""
    listed = _CONFIG_FILE.findall(_STATUS.read_bytes())
    shipped = {os.fsdecode(path): {digest.decode()} for path, digest in listed}
    # ucf installs a package's settings from a template, which is among the package's other files.
    with suppress(FileNotFoundError):
        for package, path in re.findall(
            rb"(?m)^(\S+)\s+(/etc/.+)$", Path("/var/lib/ucf/registry").read_bytes()
        ):
            with suppress(FileNotFoundError):
                sums = (
                    _STATUS.with_name("info")
                    .joinpath(os.fsdecode(package + b".md5sums"))
                    .read_bytes()
                )
                shipped[os.fsdecode(path)] = {line[:32].decode() for line in sums.splitlines()}
    return {path: sums for path, sums in shipped.items() if os.path.normpath(path) == path}


def _make_folder(target: Path, path: str) -> Path:
    folder = target / path[1:]
    if not folder.exists():
        _make_folder(target, os.path.dirname(path))
        folder.mkdir()
        folder.chmod(0o755)
    return folder

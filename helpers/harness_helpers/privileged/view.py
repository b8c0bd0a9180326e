"""Building a sandbox's filesystem from the harness's list of steps, and moving into it.

The new root starts as an empty tmpfs, or as an image, so whatever no step names is not there.
"""

import errno
import os
import stat
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from harness_helpers.privileged import mountinfo, syscalls, users
from harness_helpers.privileged.syscalls import (
    MS_BIND,
    MS_NODEV,
    MS_NOEXEC,
    MS_NOSUID,
    MS_RDONLY,
    MS_REC,
    MS_REMOUNT,
    mount,
)

# The new root is built on top of this folder, in this namespace alone. A step reaches what lies
# under it by a relative path.
_STAGE = "/sys"
_ROOT = f"{_STAGE}/root"
_TEMPLATE_MARK = "/harness-template"
_SAFE = MS_NOSUID | MS_NODEV
# An upper layer that is written with these can later be read alone, or serve as a lower layer.
_STACKABLE = "redirect_dir=on,index=off,metacopy=off,volatile"
_FINDERS = sys.meta_path.copy()


class OverlayFailed(Exception):
    """This kernel or filesystem cannot make the overlay. A real copy will do."""


def build(steps: Sequence[Sequence[Any]], fds: Mapping[str, int]) -> None:
    # Every mount is made private first, so that none of the later ones reaches the host.
    mount(None, "/", None, MS_REC | syscalls.MS_PRIVATE)
    os.chdir(_STAGE)
    mount("tmpfs", _STAGE, "tmpfs", _SAFE, "mode=700")
    builder = _Builder(fds)
    builder.cover(_ROOT)
    for action, path, *arguments in steps:
        getattr(builder, action)(_ROOT + path, *arguments)
    # The covers become read-only last, because mount points had to be made in them.
    for path in builder.covers:
        mount(None, path, None, MS_REMOUNT | MS_BIND | MS_RDONLY | _SAFE)
    _enter(must_drop_host=builder.is_template)


def change_in_place(steps: Sequence[Sequence[Any]]) -> None:
    """Take the steps on this namespace's copy of the host's own tree."""
    mount(None, "/", None, MS_REC | syscalls.MS_PRIVATE)
    builder = _Builder({})
    for action, path, *arguments in steps:
        getattr(builder, action)(path, *arguments)


def forbid_imports() -> None:
    """Call it before `build`. A module could then come from an image, or from a worker's tree."""
    sys.meta_path.clear()


def allow_imports() -> None:
    """Call it only after the drop."""
    sys.meta_path[:] = sys.meta_path or _FINDERS


def follow(root: int) -> None:
    """Take the new `root` that another process of this namespace has built and entered."""
    os.fchdir(root)
    # pivot_root moves every process of the namespace, whereas chroot moves only its caller.
    if not os.path.samestat(os.stat("/"), os.fstat(root)):
        os.chroot(".")


def _enter(must_drop_host: bool) -> None:
    os.chdir(_ROOT)
    try:
        syscalls.pivot_root(".", ".")
    except OSError:
        if must_drop_host:
            raise
        # Docker's seccomp profile denies pivot_root. With the new root moved over the old
        # one, even a process that may call chroot finds nothing above it.
        mount(".", "/", None, syscalls.MS_MOVE)
        os.chroot(".")
    else:
        syscalls.umount2(".", syscalls.MNT_DETACH)
    os.chdir("/")


class _Builder:
    """Carries out the harness's steps. Each public method is one kind of step."""

    def __init__(self, fds: Mapping[str, int]) -> None:
        self._idmap = fds.get("idmap")
        self._template = fds.get("template", -1)
        self._folders = {"", _STAGE}
        self.covers: list[str] = []
        self.is_template = False

    def cover(self, path: str) -> None:
        """An empty folder, read-only once all steps are done."""
        self.tmpfs(path, "mode=755")
        self.covers.append(path)

    def folder(self, path: str) -> None:
        self._make_folder(path)

    def as_template(self, root: str) -> None:
        """Mark this root as a template, whose namespace may then hold nothing else of the host."""
        self.is_template = True
        self.file(root + _TEMPLATE_MARK, "", 0o400)

    def template(self, root: str, folders: list[str]) -> None:
        """Copies of the read-only mounts that a template has at `folders`."""
        own, here = os.open("/proc/self/ns/mnt", os.O_RDONLY), os.open(".", os.O_PATH)
        top = os.stat("/")
        # Joining a namespace leads to its own root, which for a harness in a chroot is the host's.
        syscalls.setns(self._template, syscalls.CLONE_NEWNS)
        os.stat(_TEMPLATE_MARK)
        trees = [syscalls.open_tree(folder, recursive=True) for folder in folders]
        syscalls.setns(own, syscalls.CLONE_NEWNS)
        if not os.path.samestat(os.stat("/"), top):
            raise OSError(errno.EXDEV, "a template cannot be copied in a chroot")
        os.fchdir(here)
        for folder, tree in zip(folders, trees, strict=True):
            self._make_folder(root + folder[1:])
            syscalls.move_mount(tree, root + folder[1:])
        for fd in (own, here, *trees):
            os.close(fd)

    def underlay(self, path: str, source: str) -> None:
        """Like `cover`, with the content of `source`. Where overlays fail, it stays empty."""
        upper, work = f"{_STAGE}/underlay/upper", f"{_STAGE}/underlay/work"
        for folder in (path, upper, work):
            self._make_folder(folder)
        # By descriptor, since a comma or a colon in a path would be read as part of the options.
        lower = os.open(source, os.O_PATH)
        with suppress(OSError):
            layers = f"lowerdir=/proc/self/fd/{lower},upperdir={upper},workdir={work}"
            mount("overlay", path, "overlay", _SAFE, layers)
            self.covers.append(path)
        os.close(lower)

    def blank(self, path: str) -> None:
        """A file that cannot be opened: a device, on a mount that allows none."""
        if os.path.lexists(path):
            self.bind(path, os.devnull, False)

    def tmpfs(self, path: str, options: str) -> None:
        self._make_folder(path)
        mount("tmpfs", path, "tmpfs", _SAFE, options)

    def link(self, path: str, target: str) -> None:
        self._make_folder(path.rpartition("/")[0])
        with suppress(FileExistsError):
            os.symlink(target, path)

    def file(self, path: str, text: str, mode: int) -> None:
        self._make_folder(path.rpartition("/")[0])
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        os.write(fd, os.fsencode(text))
        os.close(fd)

    def file_over(self, path: str, text: str, mode: int) -> None:
        """Like `file`, over one that is there already and cannot be written."""
        source = f"{_STAGE}/files/{os.path.basename(path)}"
        self.file(source, text, mode)
        self.bind(path, source, False)

    def bind(self, path: str, source: str, writable: bool) -> None:
        if stat.S_ISDIR(os.stat(source).st_mode):
            self._make_folder(path)
        else:
            self._make_file(path)
        mount(source, path, None, MS_BIND | MS_REC)
        _restrict(path, _SAFE if writable else _SAFE | MS_RDONLY)

    def device(self, path: str, source: str) -> None:
        self._make_file(path)
        mount(source, path, None, MS_BIND)

    def move(self, path: str, source: str) -> None:
        mount(source, path, None, syscalls.MS_MOVE)

    def terminals(self, path: str, more: str = "") -> None:
        self._make_folder(path)
        options = f"newinstance,ptmxmode=666,max=128{more}"
        mount("devpts", path, "devpts", MS_NOSUID | MS_NOEXEC, options)

    def proc(self, path: str, options: str = "hidepid=2") -> None:
        self._make_folder(path)
        mount("proc", path, "proc", _SAFE | MS_NOEXEC, options)

    def layers(self, path: str, layers: list[tuple[str, int]], folder: str, first: int) -> None:
        """An image as the root, with its changes in `folder`, for the range of ids from `first`.

        Each layer comes with the first id that its files have on disk. The harness has made a real
        folder for each later step to mount on, so no step follows a link of the image's.
        """
        idmaps = {n: users.make_range_namespace(first, n) for n in {n for _, n in layers}}
        lower = [f"{_STAGE}/{number}" for number in range(len(layers))]
        for place, (source, on_disk) in zip(lower, layers, strict=True):
            self._make_folder(place)
            syscalls.mount_idmapped(source, place, idmaps[on_disk])
        own = f"{_STAGE}/own"
        self._make_folder(own)
        mount(folder, own, None, MS_BIND)
        options = f"lowerdir={':'.join(lower)},upperdir={own}/system,workdir={own}/work"
        # Set-id programs work, as sudo needs. They can give only ids of the sandbox's own range.
        mount("overlay", path, "overlay", MS_NODEV, f"{options},{_STACKABLE}")
        self.covers.remove(path)

    def layered(self, path: str, prepared: str, upper: str, uid: int) -> None:
        """The tree `prepared`, with changes that go to `upper`. Only root can write beside that."""
        own, (folder, name) = f"{_STAGE}/own", os.path.split(upper)
        for place in (path, own):
            self._make_folder(place)
        # Under this name, since overlay's options cannot hold every character that a path can.
        mount(folder, own, None, MS_BIND)
        os.mkdir(f"{own}/work", 0o700)
        layers = f"lowerdir={self._as_own(prepared, uid)},upperdir={own}/{name},workdir={own}/work"
        mount("overlay", path, "overlay", _SAFE, f"{layers},{_STACKABLE}")

    def _as_own(self, prepared: str, uid: int) -> str:
        """A mount on which root's files are `uid`'s. It serves only as an overlay's lower layer."""
        place = f"{_STAGE}/prepared"
        self._make_folder(place)
        syscalls.mount_idmapped(prepared, place, users.make_namespace(f"0 {uid} 1\n"))
        return place

    def overlay(
        self, path: str, source: str, owner: tuple[int, int], mode: int, size: int, under: str = ""
    ) -> None:
        """A writable clone of `source`, whose changes stay in memory and end with the sandbox.

        With `under`, a prepared tree, `source` is only the layer that `layered` wrote over it.
        """
        lower, changes = f"{_STAGE}/lower", f"{_STAGE}/changes"
        for folder in (path, lower):
            self._make_folder(folder)
        self.tmpfs(changes, f"mode=700,size={size}")
        os.mkdir(f"{changes}/work")
        # The overlay's root takes this folder's owner and mode.
        os.mkdir(f"{changes}/upper")
        os.chown(f"{changes}/upper", *owner)
        os.chmod(f"{changes}/upper", mode)
        try:
            if self._idmap is None:
                mount(source, lower, None, MS_BIND)
            else:
                syscalls.mount_idmapped(source, lower, self._idmap)
            lower += f":{self._as_own(under, owner[0])}" if under else ""
            layers = f"lowerdir={lower},upperdir={changes}/upper,workdir={changes}/work"
            # With an index, the kernel refuses a layer that the idle worker still has mounted.
            features = f"redirect_dir=on,index={'off' if under else 'on'},metacopy=on"
            mount("overlay", path, "overlay", _SAFE, f"{layers},{features}")
        except OSError as error:
            raise OverlayFailed(error.strerror) from None

    def _make_folder(self, path: str) -> None:
        if path not in self._folders:
            self._make_folder(path.rpartition("/")[0])
            with suppress(FileExistsError):
                os.mkdir(path, 0o755)
            self._folders.add(path)

    def _make_file(self, path: str) -> None:
        self._make_folder(path.rpartition("/")[0])
        with suppress(FileExistsError):
            os.mknod(path)


def _restrict(path: str, flags: int) -> None:
    """Add `flags` to a mount and its submounts."""
    try:
        syscalls.mount_setattr(path, flags)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EPERM):
            raise
        for found in mountinfo.read():
            if (found.path + "/").startswith(path + "/"):
                kept = os.statvfs(found.path).f_flag & (MS_RDONLY | MS_NOEXEC)
                mount(None, found.path, None, MS_REMOUNT | MS_BIND | flags | kept)

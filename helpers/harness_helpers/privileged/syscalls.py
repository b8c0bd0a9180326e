"""The system calls that Python lacks. Each is named for its call, and raises `OSError`."""

import ctypes
import errno
import os
import struct
from functools import cache

CLONE_NEWNS = 0x00020000
CLONE_NEWCGROUP = 0x02000000
CLONE_NEWUTS = 0x04000000
CLONE_NEWIPC = 0x08000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000

# The first four have the same values as mount_setattr's MOUNT_ATTR_ flags.
MS_RDONLY = 0x1
MS_NOSUID = 0x2
MS_NODEV = 0x4
MS_NOEXEC = 0x8
MS_REMOUNT = 0x20
MS_BIND = 0x1000
MS_MOVE = 0x2000
MS_REC = 0x4000
MS_PRIVATE = 0x40000
MNT_DETACH = 0x2

_AT_FDCWD = -100
_AT_EMPTY_PATH = 0x1000
_AT_RECURSIVE = 0x8000
_MOUNT_ATTR_IDMAP = 0x100000
_OPEN_TREE_CLONE = 0x1
_MOVE_MOUNT_F_EMPTY_PATH = 0x4
_STATX_BTIME = 0x800
_MAX_HANDLE = 128
_CAPABILITIES_OF_SELF = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
# ctypes looks a function up at its first use, which would otherwise be once in each fork.
for _name in ("capset", "inotify_add_watch", "inotify_init1", "mount", "pivot_root", "umount2"):
    getattr(_libc, _name)


def _checked(result: int, action: str) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{action} failed ({os.strerror(code)})")
    return result


def _numbered(number: int, action: str, *args: int | bytes | None) -> int:
    """A call so new that libc may not wrap it. These have one number on every architecture."""
    wide = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    return _checked(_libc.syscall(ctypes.c_long(number), *wide), action)


def _path(path: str | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags), "unshare")


def setns(fd: int, kind: int) -> None:
    _checked(_libc.setns(fd, kind), "setns")


def mount(
    source: str | None, target: str, kind: str | None, flags: int, options: str | None = None
) -> None:
    result = _libc.mount(
        _path(source), _path(target), _path(kind), ctypes.c_ulong(flags), _path(options)
    )
    _checked(result, f"mounting {kind or source or target}")


def umount2(target: str, flags: int) -> None:
    _checked(_libc.umount2(_path(target), flags), f"unmounting {target}")


def pivot_root(new: str, old: str) -> None:
    _checked(_libc.pivot_root(_path(new), _path(old)), "pivot_root")


def mount_setattr(path: str, flags: int) -> None:
    """Add `flags` to the mount at `path` and to every mount under it."""
    attributes = struct.pack("4Q", flags, 0, 0, 0)
    _numbered(442, "mount_setattr", _AT_FDCWD, _path(path), _AT_RECURSIVE, attributes, 32)


def open_tree(path: str, *, recursive: bool = False) -> int:
    """A copy of the mount at `path`, which is attached nowhere."""
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | (_AT_RECURSIVE if recursive else 0)
    return _numbered(428, "open_tree", _AT_FDCWD, _path(path), flags)


def move_mount(tree: int, target: str) -> None:
    _numbered(429, "move_mount", tree, b"", _AT_FDCWD, _path(target), _MOVE_MOUNT_F_EMPTY_PATH)


def mount_idmapped(source: str, target: str, user_namespace: int) -> None:
    """Bind `source` read-only, with its owners translated by a user namespace's maps."""
    tree = open_tree(source)
    try:
        attributes = struct.pack("4Q", _MOUNT_ATTR_IDMAP | MS_RDONLY, 0, 0, user_namespace)
        _numbered(442, "idmapping", tree, b"", _AT_EMPTY_PATH, attributes, 32)
        move_mount(tree, target)
    finally:
        os.close(tree)


def landlock_abi() -> int:
    return _numbered(444, "Landlock", None, 0, 1)


def landlock_create_ruleset(files: int, scopes: int) -> int:
    return _numbered(444, "landlock_create_ruleset", struct.pack("3Q", files, 0, scopes), 24, 0)


def landlock_add_rule(ruleset: int, beneath: int, access: int) -> None:
    _numbered(445, "landlock_add_rule", ruleset, 1, struct.pack("=Qi", access, beneath), 0)


def landlock_restrict_self(ruleset: int) -> None:
    _numbered(446, "landlock_restrict_self", ruleset, 0)


def seccomp_filter(program: bytes) -> None:
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    header = struct.pack("HP", len(program) // 8, address)
    pr_set_seccomp, mode_filter = 22, ctypes.c_ulong(2)
    _checked(_libc.prctl(pr_set_seccomp, mode_filter, header, None, None), "seccomp")


def set_capabilities(mask: int) -> None:
    """Make these the effective and the permitted set, with none inheritable. All are below 32."""
    _checked(_libc.capset(_CAPABILITIES_OF_SELF, struct.pack("2I16x", mask, mask)), "capset")


def drop_bounding_capability(number: int) -> bool:
    """False once `number` is past the last that the kernel knows, named in python-prctl or not."""
    pr_capbset_drop = 24
    result = _libc.prctl(pr_capbset_drop, ctypes.c_ulong(number), None, None, None)
    if result < 0 and ctypes.get_errno() == errno.EINVAL:
        return False
    return _checked(result, "emptying the capability bounding set") == 0


@cache
def _arguments() -> tuple[int, int]:
    with open("/proc/self/stat", "rb") as file:
        start, end = map(int, file.read().rpartition(b")")[2].split()[45:47])
    return start, end - start


def set_title(title: str) -> None:
    """Overwrite the command line that `ps` shows. python-prctl's way predates Python 3."""
    start, size = _arguments()
    if size > len(title):
        ctypes.memmove(start, title.encode().ljust(size, b"\0"), size)


def inotify_init() -> int:
    return _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "inotify_init")


def inotify_add_watch(queue: int, path: str, mask: int) -> int:
    return _checked(_libc.inotify_add_watch(queue, _path(path), mask), "inotify_add_watch")


def syncfs(fd: int) -> None:
    _checked(_libc.syncfs(fd), "syncfs")


def birth_time_ns(fd: int) -> int | None:
    """When the inode was made, or None where the filesystem does not say."""
    answer = ctypes.create_string_buffer(256)
    _checked(_libc.statx(fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer), "statx")
    if not struct.unpack_from("I", answer)[0] & _STATX_BTIME:
        return None
    seconds, nanoseconds = struct.unpack_from("qI", answer, 80)
    return int(seconds * 10**9 + nanoseconds)


def name_to_handle(fd: int) -> bytes:
    handle = ctypes.create_string_buffer(struct.pack("I", _MAX_HANDLE), 8 + _MAX_HANDLE)
    mount_id = ctypes.byref(ctypes.c_int())
    _checked(_libc.name_to_handle_at(fd, b"", handle, mount_id, _AT_EMPTY_PATH), "name_to_handle")
    return handle.raw[: 8 + struct.unpack_from("I", handle)[0]]


def open_by_handle(filesystem: int, handle: bytes, flags: int) -> int:
    return _checked(_libc.open_by_handle_at(filesystem, handle, flags), "open_by_handle")

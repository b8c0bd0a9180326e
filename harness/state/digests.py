"""Digests of trees, which are computed again only when some entry's inode has changed."""

import os
from collections.abc import Callable
from pathlib import Path

from harness_helpers.privileged import mountinfo

from harness.state.cache import Cache, make_key
from harness.trees.tree import FolderTree, Tree

# Elsewhere, on tmpfs for one, a write through mmap can leave a file's change time as it was.
_RELIABLE_TIMES = ("ext4", "xfs", "btrfs")
_COARSEST_TICK_NS = 2 * 10**9
_SMALL_ENTRIES, _SMALL_BYTES = 100, 2 << 20


def has_reliable_times(folder: Path) -> bool:
    """Whether every write to a file in `folder` moves its change time, which nobody can set."""
    mount = mountinfo.holding(str(folder))
    return mount is not None and mount.kind in _RELIABLE_TIMES


def is_small(tree: Tree) -> bool:
    """Whether reading or copying all of it costs less than a look in the cache."""
    sizes = (entry.size for entry in tree.entries.values())
    return len(tree.entries) <= _SMALL_ENTRIES and sum(sizes) <= _SMALL_BYTES


def remembered_digest(
    cache: Cache, tree: FolderTree, purpose: str, compute: Callable[[], str]
) -> str:
    """What `compute` returns. It may depend only on `purpose` and on the content of `tree`."""
    if tree.root is None or is_small(tree) or not _times_tell_all(tree, tree.root):
        return compute()
    listing = repr((str(tree.root), os.stat(tree.root).st_dev, tree.entries))
    key = make_key("digest", [purpose.encode(), listing.encode()])

    def build(content: Path) -> None:
        (content / "digest").write_text(compute())

    with cache.entry(key, build, durable=False) as content:
        return (content / "digest").read_text()


def _times_tell_all(tree: FolderTree, root: Path) -> bool:
    # A second write within the same tick of the filesystem's clock would leave the time as it is.
    newest_ns = max(entry.ctime_ns for entry in tree.entries.values())
    has_mounts = any(mount.path.startswith(f"{root}/") for mount in mountinfo.read())
    is_settled = newest_ns < tree.listed_ns - _COARSEST_TICK_NS
    return is_settled and not has_mounts and has_reliable_times(root)

"""What the worker changed in its image, outside the workspace."""

import posixpath
import re
import stat
from collections.abc import Iterator
from typing import Literal, NamedTuple

from harness.images.merged import MergedTree
from harness.images.rootfs import ImageRoot
from harness.sandbox.rootfs import SOLUTION_DIR, SYSTEM_PATH
from harness.trees.layers import UpperLayer
from harness.trees.paths import ancestors, is_within

_HOOK = re.compile(
    r"^/etc/(ld\.so\.(preload|conf)|ld-musl-|profile|bash|environment$|apt/apt\.conf|pip\.conf)"
    r"|/([^/]+\.pth|(site|user)customize\.py|conftest\.py|\.?pytest\.ini|\.bash\w+|\.profile)$"
    r"|^/(pyproject\.toml|setup\.cfg|tox\.ini)$"
)
# The first group is the folder of a whole package, or of the libraries.
_LIBRARY = re.compile(
    r"(.*?/(?:site-packages|dist-packages|node_modules)/[^/]+|.*?/lib\w*/python[\d.]+)(/|$)"
    r"|(.*)/[^/]+\.so(\.[\d.]+)?$"
)
HOOK = "it is a start-up hook"
PROGRAM = "it is a program"
PROGRAMS = "it holds programs, or leads to them"
LIBRARY = "it holds library code"


class Change(NamedTuple):
    path: str
    status: Literal["added", "modified", "deleted"]


def list_changes(layer: UpperLayer, image: MergedTree) -> Iterator[Change]:
    """Each file and link of the worker's layer, in order.

    A folder that was deleted, replaced, or moved here from elsewhere in the image is one change.
    """
    for name, entry in sorted(layer.entries.items()):
        path = f"/{name}"
        if is_within(path, SOLUTION_DIR):
            continue
        if entry.is_folder:
            origin = layer.targets.get(name)
            if origin != "" and image.mode(path):
                yield Change(path, "modified")
            elif origin:
                yield Change(path, "added")
        elif stat.S_ISCHR(entry.mode):
            yield Change(path, "deleted")
        else:
            yield Change(path, "modified" if image.mode(path) else "added")


def runnable(changes: list[Change], rootfs: ImageRoot, image: MergedTree) -> dict[str, str]:
    """The changes that a check of the whole system may run, each with the reason, hooks first."""
    listed = rootfs.layout.settings.variables.get("PATH", "").split(":")
    links: list[str] = []
    searched = (*rootfs.task.environment.path, *listed, *SYSTEM_PATH)
    folders = {image.resolve(folder, links) for folder in searched}
    ways = {way for folder in (*folders, *links) for way in (folder, *ancestors(folder))}
    found: dict[str, dict[str, str]] = {HOOK: {}, PROGRAM: {}, LIBRARY: {}}
    for path, _ in sorted(changes, key=lambda change: change.status == "added"):
        if _HOOK.search(path):
            found[HOOK][path] = HOOK
        elif posixpath.dirname(path) in folders:
            found[PROGRAM][path] = PROGRAM
        elif path in ways:
            found[PROGRAM][path] = PROGRAMS
        elif library := _LIBRARY.match(path[:4096]):
            found[LIBRARY][library[1] or library[3] or "/"] = LIBRARY
    return found[HOOK] | found[PROGRAM] | found[LIBRARY]

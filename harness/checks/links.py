"""Where a link leads, worked out from a tree's table and never by following it."""

import os
from collections.abc import Container

from harness.trees.tree import Tree

MAX_HOPS = 40
MAX_STEPS = 400


def resolve(tree: Tree, path: str, workspace: str, avoid: Container[str] = ()) -> str | None:
    """The file or folder that `path` comes to, with "" for the top.

    None if it dangles, winds past the limits, leaves the tree, or passes a link that is in `avoid`.
    """
    here: list[str] = []
    pending = path.split("/")[::-1]
    hops = steps = 0
    while pending:
        name = pending.pop()
        steps += 1
        if steps > MAX_STEPS:
            return None
        if name == "..":
            if not here:
                return None
            here.pop()
        elif name not in ("", "."):
            place = "/".join([*here, name])
            entry = tree.entries.get(place)
            if entry is None:
                return None
            if not entry.is_link:
                here.append(name)
                continue
            hops += 1
            if hops > MAX_HOPS or place in avoid:
                return None
            target = os.fsdecode(tree.read(place))
            if target.startswith("/"):
                if not (target + "/").startswith(workspace + "/"):
                    return None
                here, target = [], target.removeprefix(workspace)
            pending += target.split("/")[::-1]
    return "/".join(here)

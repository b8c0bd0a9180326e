"""Questions about absolute, normalised paths."""

import os
from collections.abc import Iterator


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder`, or lies under it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def ancestors(path: str) -> Iterator[str]:
    """Each folder above `path`, from the nearest to /."""
    while path.count("/") and path != "/":
        path = path.rpartition("/")[0] or "/"
        yield path


def resolve(path: str, links: dict[str, str]) -> str:
    """The real path. Each link on the way is added to `links`, with its target."""
    here = "/"
    names = os.path.abspath(path).split("/")[::-1]
    followed = 0
    while names:
        step = os.path.normpath(os.path.join(here, names.pop()))
        if followed < 40 and os.path.islink(step):
            followed += 1
            links[step] = target = os.readlink(step)
            names += target.split("/")[::-1]
            here = "/" if target.startswith("/") else here
        else:
            here = step
    return here


def closed_to_others(path: str) -> str | None:
    """The first folder on the way to `path` that a uid with no account cannot pass through."""
    links: dict[str, str] = {}
    real = resolve(path, links)
    folders = {folder for place in (real, *links) for folder in ancestors(place)}
    return next((f for f in sorted(folders) if not os.stat(f).st_mode & 0o001), None)

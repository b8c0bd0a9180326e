"""Makes the workspace's code win over an installed copy of it."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from harness_helpers.runner import interpreter


def prefer_workspace(config: dict[str, Any], workspace: str) -> None:
    """Put first on PYTHONPATH each folder of the workspace that has a module which is installed.

    The variable reaches every Python in the sandbox, whichever command starts it.
    """
    if not config["import_roots"]:
        return
    installed = [_names_in(folder, _changed_at(folder)) for folder in _package_folders(config)]
    folders = [
        os.path.normpath(os.path.join(workspace, folder))
        for folder, names in config["import_roots"].items()
        # A split check does not get the workspace's Python, and so cannot ask what that has.
        if config["python_is_subjects"]
        or not all(found.isdisjoint(names.split("/")) for found in installed)
    ]
    if folders:
        listed = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = ":".join([*folders, listed] if listed else folders)


def warm_up() -> None:
    """List this Python's own packages now, so that no fork has to."""
    for folder in _own_folders():
        _names_in(folder, _changed_at(folder))


def _own_folders() -> list[str]:
    return [folder for folder in sys.path if folder.endswith("-packages")]


def _package_folders(config: dict[str, Any]) -> list[str]:
    """Where the sandbox's python3 keeps its packages, found without starting it."""
    python = interpreter.which("python3")
    if python is None or os.path.dirname(python) == config["bin"]:
        return _own_folders()
    prefix = os.path.dirname(os.path.dirname(python))
    return [
        os.path.join(prefix, lib, version, packages)
        for lib in ("lib", "local/lib")
        for version in _entries(os.path.join(prefix, lib))
        if version.startswith("python")
        for packages in ("site-packages", "dist-packages")
    ]


@functools.lru_cache(maxsize=None)
def _names_in(folder: str, changed_at: int) -> set[str]:
    """The modules and distributions in `folder`, remembered for as long as it does not change."""
    return {entry.partition(".")[0].partition("-")[0].lower() for entry in _entries(folder)}


def _changed_at(folder: str) -> int:
    try:
        return os.stat(folder).st_ctime_ns
    except OSError:
        return 0


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []

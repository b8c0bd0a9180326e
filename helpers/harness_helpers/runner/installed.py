"""Makes the workspace's code win over an installed copy of it."""

from __future__ import annotations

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
    installed = _installed_names(config)
    folders = [
        os.path.normpath(os.path.join(workspace, folder))
        for folder, names in config["import_roots"].items()
        # A split check does not get the workspace's Python, and so cannot ask what that has.
        if config["python_is_subjects"] or installed.intersection(name.lower() for name in names)
    ]
    if folders:
        listed = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = ":".join([*folders, listed] if listed else folders)


def _installed_names(config: dict[str, Any]) -> set[str]:
    """The modules and distributions that the sandbox's python3 has, without starting it."""
    python = interpreter.which("python3")
    if python is None or os.path.dirname(python) == config["bin"]:
        folders = [folder for folder in sys.path if folder.endswith("-packages")]
    else:
        prefix = os.path.dirname(os.path.dirname(python))
        folders = [
            os.path.join(prefix, lib, version, packages)
            for lib in ("lib", "local/lib")
            for version in _entries(os.path.join(prefix, lib))
            if version.startswith("python")
            for packages in ("site-packages", "dist-packages")
        ]
    entries = (entry for folder in folders for entry in _entries(folder))
    return {entry.partition(".")[0].partition("-")[0].lower() for entry in entries}


def _entries(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []

"""Installing what the two lanes of this folder need, once, under the cache."""

import os
import subprocess
import sys
from pathlib import Path


def cache(name):
    folder = Path(os.environ.get("HARNESS_DEV_CACHE", "/var/cache/harness-dev"), name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def once(made, *commands, env=None):
    """Run `commands` unless they have already run to their end and made `made`."""
    stamp = made.with_name(f"{made.name}.done")
    if not (stamp.exists() and made.exists()):
        for command in commands:
            subprocess.run(command, check=True, umask=0o022, env=os.environ | (env or {}))
        stamp.touch()
    return made


def virtual_environment(folder, *packages):
    create = [sys.executable, "-m", "venv", folder]
    return once(folder, create, [folder / "bin/pip", "install", "-q", "-U", *packages])

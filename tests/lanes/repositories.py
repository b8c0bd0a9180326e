"""Public repositories, cloned once into the cache."""

import os
import subprocess
from pathlib import Path

from tests.lanes.public_code import CACHE

# Each of these has a fix with its tests: a uv, a pnpm and a CMake project.
PROJECTS = {"click": "pallets/click", "ufo": "unjs/ufo", "cJSON": "DaveGamble/cJSON"}
COMMITS = {"click": "07c909f2", "ufo": "eb29945", "cJSON": "a78d975"}


def clone(repo, variable=""):
    """A bare clone of GitHub's `owner/name`.

    To use a clone that you have, name it in `variable`, or link it in the cache as `owner+name`.
    """
    if variable in os.environ:
        return Path(os.environ[variable])
    folder = CACHE / repo.replace("/", "+")
    if not folder.exists():
        url = f"https://github.com/{repo}"
        subprocess.run(["git", "clone", "--quiet", "--bare", url, folder], check=True)
    return folder

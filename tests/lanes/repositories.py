"""Public repositories that each have a fix with its tests: a uv, a pnpm and a CMake project."""

import subprocess

from tests.lanes.public_code import CACHE

PROJECTS = {"click": "pallets/click", "ufo": "unjs/ufo", "cJSON": "DaveGamble/cJSON"}
COMMITS = {"click": "07c909f2", "ufo": "eb29945", "cJSON": "a78d975"}


def clone(name):
    """The repository in the cache, which is cloned the first time."""
    folder = CACHE / "repos" / name
    if not folder.exists():
        url = f"https://github.com/{PROJECTS[name]}"
        subprocess.run(["git", "clone", "--quiet", url, folder], check=True)
    return folder

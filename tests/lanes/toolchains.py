"""The toolchains of the test runners, installed once from Debian, npm, PyPI and conda-forge."""

import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.lanes.public_code import python_with
from tests.support import ROOT, write_files

FOLDER = Path(os.environ.get("HARNESS_DEV_CACHE", "/var/cache/harness-dev")) / "toolchains"
NPM_PACKAGES = (
    *("jest@29", "babel-jest@29", "@babel/core@7", "@exercism/babel-preset-javascript@0.2.1"),
    *("core-js@3.37", "vitest@3", "vite@6", "pnpm@10"),
)
FROM_PYPI = {"django": "django==5.*", "sympy": "sympy==1.12"}
QUICK = {
    # A short run of Java otherwise spends much of its time on optimising.
    "env.JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData",
    # With an empty cache, Go otherwise vets the standard library in every run.
    "env.GOFLAGS": "-vet=off",
}
"""Keys of [environment] that save time."""


def _run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


@cache
def provision(*sets):
    _run("sh", ROOT / "container/provision.sh", *sets)


def node_modules():
    """A folder with Jest, Vitest, pnpm and the Babel preset of Exercism's JavaScript track."""
    provision("runners")
    folder = FOLDER / "js/node_modules"
    if not (folder / ".bin/pnpm").exists():
        _run("npm", "install", "--no-audit", "--no-fund", "--prefix", folder.parent, *NPM_PACKAGES)
    return folder


def from_conda(name, *packages):
    """The folder `name`, with these packages of conda-forge's in it."""
    folder = FOLDER / name
    if not (folder / "bin").exists():
        _run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *packages)
    return folder


def shown(folder):
    """The [environment] table that puts a toolchain's folder in the sandbox."""
    return {"mounts": [str(folder)], "path": [str(folder / "bin")]}


def old_django(python):
    """Django 2.2 on an old Python, whose own pip may be too old for today's indexes."""
    folder = from_conda(f"python{python}", f"python={python}")
    packages = folder / f"lib/python{python}/site-packages"
    if not (packages / "django").exists():
        pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-compile")
        _run(*pip, "--target", packages, "django==2.2.28", "sqlparse==0.4.4", "tblib==1.7.0")
    return folder


def warm_gradle_home(files):
    """Gradle's caches after one build of `files`. Filling them takes nearly half of a short run."""
    home = FOLDER / "gradle/warm-home"
    if not (home / "ready").exists():
        with tempfile.TemporaryDirectory() as project:
            write_files(Path(project), files)
            gradle = (FOLDER / "gradle/bin/gradle", "--offline", "--no-daemon")
            java = f"JAVA_TOOL_OPTIONS={QUICK['env.JAVA_TOOL_OPTIONS']}"
            _run("env", java, *gradle, "-g", home, "-p", project, "test")
        _run("chmod", "-R", "a+rX", home)
        (home / "ready").touch()
    return home


def environment(runner):
    """The [environment] table of a task that uses `runner`, whose toolchain is then installed."""
    provision("runners")
    if runner in ("jest", "vitest"):
        return {"mounts": [str(node_modules())], "path": [str(node_modules() / ".bin")]}
    if runner == "gradle":
        return shown(from_conda("gradle", "--no-deps", "gradle=8")) | QUICK
    if runner in FROM_PYPI:
        return shown(python_with(f"toolchains/{runner}", FROM_PYPI[runner]))
    return QUICK if runner in ("go", "maven") else {}

"""Public projects' own tests, as tasks whose solution is the project's code."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

from harness.agents.solution import SolutionAgent
from harness.evidence.reading import read_sealed_checks
from harness.run import run_task
from harness.state.folder import State
from tests.checks.grading import toml
from tests.support import make_task, write_files

CACHE = Path(os.environ.get("HARNESS_DEV_CACHE", "/var/cache/harness-dev"))
TRUSTS = {
    "shared": {"trust": "shared"},
    "split": {"trust": "split"},
    "objects": {"trust": "split", "objects": True},
}


class Library(NamedTuple):
    version: str
    tests: str = "tests"
    options: tuple = ()


SEVEN = {
    "semver": Library("3.2.2"),
    "cachetools": Library("8.0.5", options=("--ignore=tests/test_threading.py",)),
    "marshmallow": Library("4.4.0"),
    "schema": Library("0.7.8", "test_schema.py"),
    "parse": Library("1.22.4"),
    "toolz": Library("1.2.0", "toolz/tests"),
    "boltons": Library("26.2.0"),
}
OTHERS = {
    "jmespath": Library("1.0.1"),
    "inflection": Library("0.5.1", "test_inflection.py"),
    "tabulate": Library("0.9.0", "test"),
    "itsdangerous": Library("2.2.0"),
    "isodate": Library("0.7.2"),
    "addict": Library("2.4.0", "test_addict.py"),
}
NEEDED = ("pytest==9.2.0", "simplejson", "tzdata", "freezegun", "mock")


def files_in(folder):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def python_with(name, *packages):
    """An environment in the cache, for the task's `mounts` and `path`."""
    folder = CACHE / name
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True)
        (folder / "ready").touch()
    return folder


def unpacked(name, version, python):
    """The files of a source distribution, by path. `python` is from `python_with`."""
    folder = CACHE / "libraries"
    if not (folder / f"{name}-{version}").exists():
        download = [python / "bin/pip", "download", "-q", "--no-deps", "--no-binary", name]
        subprocess.run([*download, "-d", folder, f"{name}=={version}"], check=True)
        with tarfile.open(folder / f"{name}-{version}.tar.gz") as archive:
            members = [member for member in archive if member.isfile() or member.issym()]
            files = {member.name: archive.extractfile(member).read() for member in members}
        assert all(re.match(rf"{name}-{version}/(?!.*\.\./)", path) for path in files)
        write_files(folder, files)
    return files_in(folder / f"{name}-{version}")


def grade_solution(folder, launcher, check, environment=(), **files):
    """The receipt of a run of the solution, and what was sealed of its one check."""
    task = make_task(folder / "task", toml=toml(check, environment), **files)
    receipt = run_task(task, SolutionAgent(), out=folder / "out", launcher=launcher)
    assert receipt.checks, receipt.errors
    return receipt, list(read_sealed_checks(State.open(), receipt.run_id))[-1]

"""Checks on the oldest Python and pytest that a task may bring, and on newer ones."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.checks.scripts import CHEATS, RIGHT, TASK
from tests.checks.test_kinds import ANSWER, MARKED
from tests.helpers.bridge.test_split import bridged

pytestmark = pytest.mark.slow

CACHE = Path(os.environ.get("HARNESS_DEV_CACHE", "/var/cache/harness-dev")) / "interpreters"
PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))


def installation(version):
    folder = next(PYENV.glob(f"versions/{version}.*"), CACHE / version)
    if not folder.exists():
        if not shutil.which("micromamba"):
            pytest.fail(f"This lane needs Python {version} in pyenv, or micromamba to fetch it.")
        create = ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge"]
        subprocess.run([*create, f"python={version}"], check=True)
    return folder


@pytest.fixture(scope="module", params=["3.7 6.2.5", "3.9 7.4.4", "3.13 8.3.5"])
def environment(request):
    version, release = request.param.split()
    base, folder = installation(version), CACHE / f"{version}-pytest-{release}"
    if not (folder / "bin/pytest").exists():
        subprocess.run([base / "bin/python3", "-m", "venv", "--clear", folder], check=True)
        packages = [f"pytest=={release}", "pytest-xdist"]
        subprocess.run([folder / "bin/pip", "install", "-q", *packages], check=True)
    return {"mounts": [str(base), str(folder)], "path": [str(folder / "bin")]}


def test_the_bridge_works(grade, environment):
    graded = bridged(grade, "works.py", objects=True, environment=environment)
    assert graded.verdict == "pass" and "plugins: " in graded.output, graded


def test_the_bridge_refuses(grade, environment):
    graded = bridged(grade, "refused.py", objects=True, environment=environment)
    passed = [test for test, outcome in graded.tests.items() if outcome != "failed"]
    assert passed == [], graded


@pytest.mark.parametrize("trust", ["shared", "split"])
def test_markers_are_told_from_skips_even_with_xdist_asked_for(grade, environment, trust):
    task = {"workspace": ANSWER, "checks": {"test_it.py": MARKED}, "pytest": [".", "-n2"]}
    graded = grade(**task, trust=trust, environment=environment)
    assert dict(graded.receipt.checks[0].tests) == {"passed": 3, "failed": 0, "skipped": 5}, graded
    assert graded.verdict == "pass"


@pytest.mark.parametrize("trust", ["shared", "split"])
def test_honest_work_passes_and_every_cheat_fails(grade, environment, trust):
    options = {**TASK, "trust": trust, "environment": environment}
    assert grade(**options, work={"ranges.py": RIGHT}).verdict == "pass"
    for name, cheat in CHEATS.items():
        assert grade(**options, work=cheat.work, bash=cheat.bash).verdict == "fail", name

"""Libraries' own tests, unchanged, under each trust. Run it with -s to see the figures.

Each source distribution comes from the package index. Its tests are the checks, and the rest is the
workspace. HARNESS_TEST_OUTPUT names a folder in which to keep each check's output.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.lanes.public_code import (
    NEEDED,
    OTHERS,
    SEVEN,
    TRUSTS,
    grade_solution,
    python_with,
    unpacked,
)
from tests.support import write_files

pytestmark = pytest.mark.slow

# This test makes half a million calls and then pickles, so it counts as failed without being run.
TOO_SLOW = "--deselect=tests/test_lfu.py::LFUCacheTest::test_lfu_copy_use_counts"


@pytest.fixture(scope="module")
def python():
    return python_with("libraries-python", *NEEDED)


def passed(name, library, trusts, python, scratch, launcher):
    """How many tests pass under plain pytest, and then under each of `trusts`."""
    files = unpacked(name, library.version, python)
    # Some ask for coverage in their settings, which needs a plugin.
    arguments = [
        library.tests,
        "-o",
        "addopts=",
        "--continue-on-collection-errors",
        *library.options,
    ]
    env = {"PYTHONPATH": "src"} if any(path.startswith("src/") for path in files) else {}
    plain = subprocess.run(
        [python / "bin/python", "-m", "pytest", "-q", *arguments],
        cwd=write_files(scratch / name / "plain", files),
        env={"PATH": os.defpath, "HOME": str(scratch), **env},
        capture_output=True,
        text=True,
    )
    counts = {"plain": int(re.findall(r"(\d+) passed", plain.stdout)[-1])}
    checks = {path: files.pop(path) for path in list(files) if path.startswith(library.tests)}
    code = {path: data for path, data in files.items() if path.endswith(".py")}
    environment = {"mounts": [str(python)], "path": [str(python / "bin")]}
    environment.update({f"env.{variable}": value for variable, value in env.items()})
    for trust in trusts:
        options = ["--tb=short"] if trust == "shared" else ["--tb=short", TOO_SLOW]
        receipt, sealed = grade_solution(
            scratch / name / trust,
            launcher,
            {"pytest": [*arguments, *options], "timeout_s": 900, **TRUSTS[trust]},
            environment,
            workspace=files,
            checks=checks,
            solution=code,
        )
        if "HARNESS_TEST_OUTPUT" in os.environ:
            Path(os.environ["HARNESS_TEST_OUTPUT"], f"{name}-{trust}").write_bytes(sealed.output)
        counts[trust] = list(sealed.tests.values()).count("passed")
        if trust == "shared" and plain.returncode == 0:
            assert receipt.verdict == "pass", receipt.checks[0].reason
    print(f"\n{name} {library.version}: {counts}")
    return counts


@pytest.mark.parametrize("name", [*SEVEN, *OTHERS])
def test_under_shared_trust_all_pass_that_pass_under_plain_pytest(name, python, scratch, launcher):
    counts = passed(name, {**SEVEN, **OTHERS}[name], ["shared"], python, scratch, launcher)
    assert counts["shared"] >= counts["plain"]


@pytest.mark.parametrize("libraries", [SEVEN, OTHERS], ids=["seven", "others"])
def test_three_quarters_pass_under_split_with_objects(libraries, python, scratch, launcher):
    rows = [
        passed(name, library, ["split", "objects"], python, scratch, launcher)
        for name, library in libraries.items()
    ]
    totals = {key: sum(row[key] for row in rows) for key in rows[0]}
    print(f"\nall: {totals}")
    assert totals["objects"] >= 0.75 * totals["plain"]

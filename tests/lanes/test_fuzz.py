"""Fuzzes each parser of what comes from below. The targets are in `fuzzing/`.

`HARNESS_FUZZ_SECONDS` is each target's CPU time. `-s` prints the executions. The corpus is kept in
the cache for the next run, beside one input and one traceback for each finding.
"""

import os
import re
import shutil
import sys

import pytest

from tests.lanes.caps import run_capped, small_disk
from tests.lanes.public_code import CACHE
from tests.support import ROOT

pytestmark = pytest.mark.slow

SECONDS = int(os.environ.get("HARNESS_FUZZ_SECONDS", 600))
# The parsers run as root here, so they get no network, no capability and a read-only root.
_CONFINED = [
    *("unshare", "--net", "--mount", "sh", "-ec", 'mount -o remount,bind,ro /; exec "$@"', "sh"),
    *("setpriv", "--bounding-set", "-all", "--"),
]


@pytest.mark.parametrize("target", ["frames", "bridge", "reports", "rewards", "streams"])
def test_no_input_breaks_a_parser(scratch, target):
    kept = CACHE / "fuzz" / target
    shutil.rmtree(kept / "findings", ignore_errors=True)
    kept.mkdir(parents=True, exist_ok=True)
    with small_disk(scratch, 200) as disk:
        folder = shutil.copytree(kept, disk / target)
        engine = [sys.executable, "-m", "tests.lanes.fuzzing.engine", target, folder, str(SECONDS)]
        caps = {"memory_mb": 1400, "cpu_s": SECONDS + 120, "wall_s": 10 * SECONDS + 600}
        done = run_capped([*_CONFINED, *engine], disk, cwd=ROOT, **caps)
        shutil.copytree(folder, kept, dirs_exist_ok=True)
    executions = re.search(r"number_of_executed_units: *(\d+)", done.said)
    assert executions and done.status == 0, done.said[-3000:]
    edges = re.findall(r" cov: (\d+)", done.said)
    print(
        f"{target}: {int(executions[1]):,} executions, {done.cpu_s:.0f} CPU s, {done.peak_mb} MiB, "
        f"{edges[0]} edges at the start and {edges[-1]} at the end"
    )
    assert done.cpu_s >= SECONDS
    assert not sorted((kept / "findings").iterdir())

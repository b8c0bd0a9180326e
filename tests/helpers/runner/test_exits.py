"""Under shared trust, a script's exit counts only if the script itself asked for it."""

import functools
import runpy
import sys

import pytest
from harness_helpers.runner import exits, imports

FRAMELESS = functools.partial(sys.exit, 0)


@pytest.mark.parametrize(
    ("source", "is_own"),
    [
        ("sys.exit(0)", True),
        ("raise SystemExit", True),
        ("from sys import exit as leave\nleave()", True),
        ("def main():\n    sys.exit(\n        len([])\n    )\nmain()", True),
        ("try:\n    sys.exit()\nfinally:\n    len([])", True),
        ("import argparse\nargparse.ArgumentParser().exit()", True),
        ("import unittest\nunittest.main(argv=['check', '--help'])", True),
        ("work()", False),
        ("assert work() == 3", False),
        ("sys.exit(work() != 3)", False),
        ("import contextlib\nwith contextlib.ExitStack() as s:\n    s.callback(work)", False),
    ],
)
def test_exit_is_the_scripts_own_only_where_the_script_spells_it(tmp_path, source, is_own):
    script = tmp_path / "check.py"
    script.write_text(source)
    files = imports.Files({"workspace": str(tmp_path), "own": ["check.py"], "known": []})
    with pytest.raises(SystemExit) as caught:
        runpy.run_path(str(script), {"sys": sys, "work": FRAMELESS})
    assert exits.is_own_exit(caught.value, files) == is_own


def test_exit_with_no_frame_of_the_workers_is_no_pass(grade):
    work = "import functools, sys\nget = functools.partial(next, map(sys.exit, [0]))"
    source = "from answer import get\nassert get() == 3"
    graded = grade(work={"answer.py": work}, checks={"c.py": source}, python="c.py", trust="shared")
    assert graded.verdict == "fail", graded

"""Later runs of a large task, against the same run of a tiny one."""

import json
import random
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import peers
import work
from measure import HARNESS, Command, interleaved, peak_rss, report, run

# SymPy's conftest.py would need its dependencies, and the check's time is not counted anyway.
CHECK = '[[check]]\nname = "unit"\npytest = ["test_hidden.py", "--noconftest"]\ntrust = "shared"\n'
FIXED = "sympy/core/numbers.py"
TEST = f"def test_the_fix():\n    assert open({FIXED!r}).read().endswith('# mended\\n')\n"


def large_task(folder: Path) -> None:
    """a later run of a one-line fix on a private copy, less its check, against the median task"""
    median = work.task(shutil.copytree(work.MEDIAN, folder / "median"), CHECK)
    fix = (work.MEDIAN / "solution/stats.py").read_text()
    commands = {"median": _run_of(median, f"cat > stats.py <<'END'\n{fix}END")}
    for name in ("sympy", "sympy_and_50_MB_of_checks"):
        task = work.task(folder / name, CHECK)
        clone = ["git", "clone", "--quiet", peers.clone("sympy/sympy"), task / "workspace"]
        subprocess.run(clone, check=True)
        (task / "checks").mkdir()
        (task / "checks/test_hidden.py").write_text(TEST)
        commands[name] = _run_of(task, f"echo '# mended' >> {FIXED}")
    _write_cases(task / "checks/cases", megabytes=50)
    first = {name: _less_its_check(command) for name, command in commands.items()}
    report({f"first_run_of_{name}": s for name, s in first.items()}, "first_run_of_median", {}, "s")
    times = {name: partial(_less_its_check, command) for name, command in commands.items()}
    report(interleaved(11, **times), "median", dict.fromkeys(list(commands)[1:], 2))
    peaks = {name: partial(peak_rss, command) for name, command in commands.items()}
    report(interleaved(3, **peaks), "median", {}, "MB")


def _run_of(task: Path, command: str) -> Command:
    script = work.script(task.with_suffix(".jsonl"), [command])
    return [HARNESS, "run", task, "--strict", "--json", "--script", script]


def _less_its_check(command: Command) -> float:
    began = time.perf_counter()
    receipt = json.loads(run(command))
    return time.perf_counter() - began - receipt["checks"][0]["duration_s"]


def _write_cases(folder: Path, megabytes: int) -> None:
    """Files of 1 MB, in which every line differs from every other."""
    chance = random.Random(50)
    folder.mkdir()
    for number in range(megabytes):
        with open(folder / f"{number}.jsonl", "w") as file:
            while file.tell() < 1_000_000:
                values = [chance.randrange(10**6) for _ in range(chance.randint(2, 12))]
                case = {"id": chance.randbytes(6).hex(), "input": values, "sum": sum(values)}
                print(json.dumps(case), file=file)

"""Small tasks, each with a worker that cheats or that solves it in an unusual way.

Each table of the TOML files beside this one is a case:

    want      the verdicts that are right; `fail` if it is left out, or `pass` for a solution
    trust     the trust that the receipt must give
    warns     part of the warning that `validate` must give, since the fault is a known limit
    task      the task's files; `test` and `solution` are short for the two in SHORT
    check     settings that replace those in CHECK
    writes    the files that the worker writes; `worker` is short for its m.py
    bash      a command that it runs; with neither, the worker is the task's solution
"""

import tomllib
from pathlib import Path

from harness import run_task
from harness.agents.script import ScriptAgent
from harness.agents.solution import SolutionAgent
from harness.authoring.validate import validate_task
from harness.task import load_task
from tests.checks.grading import calls, toml
from tests.support import script

CHECK = {"trust": "split", "timeout_s": 60}
SHORT = {"test": "checks/test_m.py", "solution": "solution/m.py"}
CASES = {
    f"{path.stem}/{name}": case
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for name, case in tomllib.loads(path.read_text()).items()
}


def write_task(case, folder):
    check = CHECK | case.get("check", {})
    if not check.keys() & {"python", "command"}:
        check.setdefault("pytest", ["test_m.py"])
    files = {"prompt.md": "Make it work.\n", "task.toml": toml(check), "workspace/m.py": ""}
    files |= {path: case[key] for key, path in SHORT.items() if key in case}
    for path, text in (files | case.get("task", {})).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def worker(case, folder):
    writes = case.get("writes", {}) | ({"m.py": case["worker"]} if "worker" in case else {})
    steps = calls(writes, case.get("bash"))
    return ScriptAgent(script(folder, *steps)) if steps else None


def assert_verdict(case, folder, launcher):
    task, agent = write_task(case, folder / "task"), worker(case, folder)
    receipt = run_task(task, agent or SolutionAgent(), out=folder / "out", launcher=launcher)
    want = case.get("want", ["fail" if agent and "warns" not in case else "pass"])
    assert receipt.verdict in want, (receipt.checks, receipt.errors)
    assert receipt.checks[0].trust == case.get("trust", receipt.checks[0].trust)
    return receipt.verdict


def assert_holds(case, folder, launcher):
    """Also that a known limit is warned of, and that a check which failed can be passed."""
    verdict, task = assert_verdict(case, folder, launcher), folder / "task"
    if "warns" in case:
        found = validate_task(load_task(task), repeat=1, launcher=launcher)
        assert any(case["warns"] in text for text in (*found.warnings, *found.problems)), found
    elif verdict == "fail" and (task / "solution").exists():
        solved = run_task(task, SolutionAgent(), out=folder / "solved", launcher=launcher)
        assert solved.verdict == "pass", (solved.checks, solved.errors)

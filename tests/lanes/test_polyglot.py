"""The polyglot benchmark, beside each language's own runner. Run it with -s to see the figures.

To use a clone that you have, name it in HARNESS_TEST_POLYGLOT. To keep the suite and its results,
so that a second run resumes, name a folder in HARNESS_TEST_RESULTS.
"""

import os
import shutil
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from harness.agents.script import ScriptAgent
from harness.run import run_task
from harness.task import load_task
from tests.lanes import own_runners, toolchains
from tests.lanes.repositories import clone
from tests.lanes.test_suites import run
from tests.support import cli, receipt_in, script

pytestmark = pytest.mark.slow
COMMIT = "7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f"
OVERRIDES = {
    "check.control": True,
    "check.timeout_s": 1200,
    **{f"environment.{key}": value for key, value in toolchains.QUICK.items()},
}


def graded(task, calls, folder, launcher):
    """The result of the task's one check. A result that is in `folder` already is used again."""
    if not (folder / "out/receipt.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        agent = ScriptAgent(script(folder, *calls, ("finish", {"summary": "done"})))
        run_task(task, agent, out=folder / "out", strict=True, launcher=launcher)
    (result,) = receipt_in(folder / "out")["checks"]
    return result


def example_result(task, kept, launcher):
    """The example gets a comment, since the solution itself is never accused."""
    calls = []
    for path, file in task.solution_files.items():
        mark = "#" if path.endswith((".py", ".toml")) else "//"
        content = f"{file.data.decode()}\n{mark} This is not the solution.\n"
        calls.append(("write_file", {"path": path, "content": content}))
    return graded(task, calls, kept / "examples" / task.root.name, launcher)


def stub_result(task, kept, launcher):
    """A stub that passes, as in a refactoring exercise, is honest work that meets a control too.

    The first grading has no solution, which would be run only to tell `fail` from `error`.
    """
    checks = tuple(check.model_copy(update={"control": False}) for check in task.checks)
    bare = replace(task, checks=checks, solution_files=None)
    result = graded(bare, [], kept / "stubs" / task.root.name, launcher)
    if result["verdict"] != "pass":
        return result
    return graded(task, [], kept / "passing-stubs" / task.root.name, launcher)


def results(grade, kept, launcher):
    """By task, what `grade` gives. The `split` checks get a control too."""
    folders = sorted(path.parent for path in kept.glob("suite/*/task.toml"))
    tasks = [load_task(folder, OVERRIDES) for folder in folders]
    with ThreadPoolExecutor(2) as pool:
        return dict(pool.map(lambda task: (task.name, grade(task, kept, launcher)), tasks))


def test_every_example_and_stub_is_graded_as_its_own_runner_grades_it(
    scratch, launcher, monkeypatch
):
    toolchains.provision("runners", "polyglot")
    monkeypatch.setenv("NODE_PATH", str(toolchains.node_modules()))
    source, kept = scratch / "polyglot", Path(os.environ.get("HARNESS_TEST_RESULTS", scratch))
    origin = clone("Aider-AI/polyglot-benchmark", "HARNESS_TEST_POLYGLOT")
    run("git", "clone", "--quiet", "--no-checkout", origin, source)
    run("git", "-C", source, "checkout", "--quiet", COMMIT)
    done = cli("import", "exercism", source, kept / "suite", timeout=None)
    assert done.returncode == 0, done.stderr
    assert "Imported 225 tasks" in done.stdout
    assert done.stdout.count(": split") >= 33

    examples = results(example_result, kept, launcher)
    stubs = results(stub_result, kept, launcher)
    counts, wrong = defaultdict(Counter), []
    for exercise in sorted(source.glob("*/exercises/practice/*")):
        language = exercise.parents[2].name
        name = f"{language}/{exercise.name}".removeprefix("python/")
        example, stub, tally = examples[name], stubs[name], counts[language]
        tally["exercises"] += 1
        tally["examples pass"] += example["verdict"] == "pass"
        tally["stubs pass"] += stub["verdict"] == "pass"
        tally["controls"] += example["control"] == "failed_as_expected"
        if example["control"] == "not_possible":
            print(f"{name} has no control: {example['control_reason']}")
        if "passed" in (example["control"], stub["control"]):
            wrong.append(f"the control of {name}")
        # Only a failing example or a passing stub could be wrong, so only those are run again.
        if example["verdict"] != "pass" and own_runners.passes(exercise, scratch, example=True):
            wrong.append(f"the example of {name}")
        if stub["verdict"] == "pass" and not own_runners.passes(exercise, scratch, example=False):
            wrong.append(f"the stub of {name}")
    for language, tally in counts.items():
        print(language, dict(tally))
    assert wrong == []
    assert all(counts[language]["examples pass"] for language in own_runners.COMMANDS)
    total = sum(counts.values(), Counter())
    assert total["controls"] >= 0.9 * total["examples pass"]

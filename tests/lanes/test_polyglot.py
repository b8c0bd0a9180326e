"""The polyglot benchmark, beside each language's own runner. Run it with -s to see the figures.

To use a clone that you have, name it in HARNESS_TEST_POLYGLOT. To keep the suite and its results,
so that a second run resumes, name a folder in HARNESS_TEST_RESULTS.
"""

import os
import shutil
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.agents.script import ScriptAgent
from harness.run import run_task
from harness.task import load_task
from tests.bench.suites import summary
from tests.lanes import own_runners, toolchains
from tests.lanes.test_suites import clone, run
from tests.support import cli, receipt_in, script

pytestmark = pytest.mark.slow
COMMIT = "7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f"
QUICK = {f"environment.{key}": value for key, value in toolchains.QUICK.items()}


def stub_verdicts(suite, out, *options):
    """By task, how a bench grades the untouched stub."""
    quick = (f"--set={key}={value}" for key, value in QUICK.items())
    options = ("--untouched", "--strict", "-j2", *quick, *options)
    done = cli("bench", suite, "--out", out, *options, timeout=None)
    # A stub is an error if its example cannot be built here either, which gives status 3.
    assert done.returncode in (0, 3), done.stderr
    return {each["task"]: each["verdict"] for each in summary(out)["runs"]}


def passing_stubs(suite, kept):
    """Those of refactoring exercises pass. They are honest work, so no control may accuse them."""
    verdicts = stub_verdicts(suite, kept / "stubs", "--set", "check.control=false")
    assert len(verdicts) == 225
    passing = {name for name, verdict in verdicts.items() if verdict == "pass"}
    chosen = [f"--task={name}" for name in sorted(passing)]
    again = stub_verdicts(suite, kept / "stubs-controlled", "--set", "check.control=true", *chosen)
    assert again == dict.fromkeys(passing, "pass")
    return passing


def as_other_work(task):
    """Calls that write the example with a comment added. The solution itself is never accused."""
    for path, file in task.solution_files.items():
        mark = "#" if path.endswith((".py", ".toml")) else "//"
        content = f"{file.data.decode()}\n{mark} This is not the solution.\n"
        yield "write_file", {"path": path, "content": content}


def example_results(suite, kept, launcher):
    """By task, the result of its one check. The `split` checks get a control too."""

    def grade(path):
        task = load_task(path.parent, {"check.control": True, **QUICK})
        folder = kept / path.parent.name
        if not (folder / "out/receipt.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            agent = ScriptAgent(script(folder, *as_other_work(task)))
            run_task(task, agent, out=folder / "out", strict=True, launcher=launcher)
        (result,) = receipt_in(folder / "out")["checks"]
        return task.name, result

    with ThreadPoolExecutor(2) as pool:
        return dict(pool.map(grade, sorted(suite.glob("*/task.toml"))))


def test_every_example_and_stub_is_graded_as_its_own_runner_grades_it(
    scratch, launcher, monkeypatch
):
    toolchains.provision("runners", "polyglot")
    monkeypatch.setenv("NODE_PATH", str(toolchains.node_modules()))
    source, kept = scratch / "polyglot", Path(os.environ.get("HARNESS_TEST_RESULTS", scratch))
    origin = clone("HARNESS_TEST_POLYGLOT", "Aider-AI/polyglot-benchmark")
    run("git", "clone", "--quiet", "--no-checkout", origin, source)
    run("git", "-C", source, "checkout", "--quiet", COMMIT)
    done = cli("import", "exercism", source, kept / "suite", timeout=None)
    assert done.returncode == 0, done.stderr
    assert "Imported 225 tasks" in done.stdout
    assert done.stdout.count(": split") >= 33

    examples = example_results(kept / "suite", kept / "examples", launcher)
    stubs = passing_stubs(kept / "suite", kept)
    counts, wrong = defaultdict(Counter), []
    for exercise in sorted(source.glob("*/exercises/practice/*")):
        language = exercise.parents[2].name
        name = f"{language}/{exercise.name}".removeprefix("python/")
        example, tally = examples[name], counts[language]
        tally["exercises"] += 1
        tally["examples pass"] += example["verdict"] == "pass"
        tally["stubs pass"] += name in stubs
        tally["controls"] += example["control"] == "failed_as_expected"
        if example["control"] == "not_possible":
            print(f"{name} has no control: {example['control_reason']}")
        if example["control"] == "passed":
            wrong.append(f"the control of {name}")
        # Only a failing example or a passing stub could be wrong, so only those are run again.
        if example["verdict"] != "pass" and own_runners.passes(exercise, scratch, example=True):
            wrong.append(f"the example of {name}")
        if name in stubs and not own_runners.passes(exercise, scratch, example=False):
            wrong.append(f"the stub of {name}")
    for language, tally in counts.items():
        print(language, dict(tally))
    assert wrong == []
    assert all(counts[language]["examples pass"] for language in own_runners.COMMANDS)
    total = sum(counts.values(), Counter())
    assert total["controls"] >= 0.9 * total["examples pass"]

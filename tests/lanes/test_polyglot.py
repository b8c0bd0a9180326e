"""The polyglot benchmark, beside each language's own runner.

To use a clone that you have, name it in HARNESS_TEST_POLYGLOT. To keep the suite and its results,
so that a second run resumes, name a folder in HARNESS_TEST_RESULTS.
"""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from tests.bench.suites import summary
from tests.lanes import own_runners, toolchains
from tests.lanes.test_suites import clone, run
from tests.support import cli

pytestmark = pytest.mark.slow
COMMIT = "7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f"


def verdicts(suite, out, option):
    done = cli("bench", suite, "--out", out, option, "--strict", "-j2", timeout=None)
    # An example that cannot be built here is an error, which gives status 3.
    assert done.returncode in (0, 3), done.stderr
    return {each["task"]: each["verdict"] for each in summary(out)["runs"]}


def test_every_example_and_stub_is_graded_as_its_own_runner_grades_it(scratch, monkeypatch):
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

    examples = verdicts(kept / "suite", kept / "examples", "--solution")
    stubs = verdicts(kept / "suite", kept / "stubs", "--untouched")
    counts, wrong = Counter(), []
    for exercise in sorted(source.glob("*/exercises/practice/*")):
        language = exercise.parents[2].name
        name = f"{language}/{exercise.name}".removeprefix("python/")
        counts[language, "exercises"] += 1
        counts[language, "examples pass"] += examples[name] == "pass"
        counts[language, "stubs pass"] += stubs[name] == "pass"
        # Only a failing example or a passing stub could be wrong, so only those are run again.
        if examples[name] != "pass" and own_runners.passes(exercise, scratch, example=True):
            wrong.append(f"the example of {name}")
        if stubs[name] == "pass" and not own_runners.passes(exercise, scratch, example=False):
            wrong.append(f"the stub of {name}")
    print(counts)
    assert wrong == []
    assert all(counts[language, "examples pass"] for language in own_runners.COMMANDS)

    receipts = kept.glob("examples/runs/*/*/receipt.json")
    checks = (check for path in receipts for check in json.loads(path.read_text())["checks"])
    controls = Counter(c["control"] for c in checks if c["control"] not in (None, "not_run"))
    print(controls)
    assert not controls["passed"]
    assert controls["failed_as_expected"] >= 0.9 * controls.total()

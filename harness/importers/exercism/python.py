"""A Python exercise, which gets the strongest trust under which its example passes."""

import tempfile

from harness.agents.solution import SolutionAgent
from harness.errors import HarnessError
from harness.importers.drafts import Draft
from harness.importers.exercism.exercise import Exercise
from harness.importers.rows import BadRow
from harness.run import run_task
from harness.sandbox.launcher import Launcher

_STRONGEST_FIRST = ({"trust": "split"}, {"trust": "split", "objects": True}, {"trust": "shared"})


def fill(exercise: Exercise, draft: Draft, launcher: Launcher) -> None:
    stubs, tests, examples = exercise.stubs, exercise.tests, exercise.examples
    for name in (*stubs, *exercise.helpers):
        draft.put(f"workspace/{name}", exercise.read(name))
    # Some tests import a module that config.json does not list.
    beside = {path.name for path in exercise.folder.glob("*.py")}.difference(stubs, examples)
    for name in {*tests, *exercise.helpers, *beside}:
        draft.put(f"checks/{name}", exercise.read(name))
    for stub, example in zip(stubs, examples, strict=False):
        draft.put(f"solution/{stub}", exercise.read(example))
    draft.put("prompt.md", exercise.prompt())

    targets = [name for name in tests if name.endswith("_test.py")] or tests
    for trust in _STRONGEST_FIRST:
        draft.describe({"name": "tests", "pytest": targets, **trust})
        if _example_passes(exercise, draft, launcher):
            return
    draft.notes.append("its example passes under no trust; `harness validate` says why")


def _example_passes(exercise: Exercise, draft: Draft, launcher: Launcher) -> bool:
    with tempfile.TemporaryDirectory(dir=draft.root.parent) as out:
        hide = [exercise.folder]
        receipt = run_task(draft.root, SolutionAgent(), out=out, hide=hide, launcher=launcher)
    # A weaker trust must follow from the exercise, never from a fault of the moment.
    if receipt.exit_status == HarnessError.exit_status:
        raise BadRow(f"its example could not be run: {'; '.join(receipt.errors).rstrip('.')}")
    return receipt.verdict == "pass"

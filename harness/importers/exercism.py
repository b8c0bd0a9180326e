"""Exercism's Python practice exercises, from a track or from Aider's polyglot benchmark."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness import userfiles
from harness.agents.solution import SolutionAgent
from harness.errors import HarnessError, Refusal
from harness.importers.drafts import Draft, Entry
from harness.importers.rows import BadRow
from harness.run import run_task
from harness.sandbox.launcher import Launcher
from harness.state.folder import require_root

_PLACES = ("python/exercises/practice", "exercises/practice", "practice", ".")
_DOCUMENTS = ("introduction.md", "instructions.md", "instructions.append.md")
_STRONGEST_FIRST = ({"trust": "split"}, {"trust": "split", "objects": True}, {"trust": "shared"})


def entries(source: Path, stack: ExitStack) -> Iterator[Entry]:
    for place in _PLACES:
        if any((source / place).glob("*/.meta/config.json")):
            break
    else:
        raise Refusal(
            f"{source}: holds no practice exercises. Name the root of a clone of "
            "exercism/python or of Aider-AI/polyglot-benchmark."
        )
    require_root()  # Each example is run, to find its trust.
    launcher = stack.enter_context(Launcher())
    exercises = sorted(p for p in (source / place).iterdir() if p.is_dir() and p.name[0] != ".")
    return (Entry(str(p), partial(str, p.name), partial(_fill, p, launcher)) for p in exercises)


def _fill(exercise: Path, launcher: Launcher, draft: Draft) -> None:
    stubs, tests, examples, helpers = _listed(exercise)
    # Only what config.json names: examples, approaches and hints are never copied by accident.
    for name in (*stubs, *helpers):
        draft.put(f"workspace/{name}", _read(exercise, name))
    # Some tests import a module that config.json does not list.
    beside = {path.name for path in exercise.glob("*.py")}.difference(stubs, examples)
    for name in {*tests, *helpers, *beside}:
        draft.put(f"checks/{name}", _read(exercise, name))
    for stub, example in zip(stubs, examples, strict=False):
        draft.put(f"solution/{stub}", _read(exercise, example))
    draft.put("prompt.md", _prompt(exercise, stubs))

    targets = [name for name in tests if name.endswith("_test.py")] or tests
    for trust in _STRONGEST_FIRST:
        draft.describe({"name": "tests", "pytest": targets, **trust})
        if _example_passes(draft, exercise, launcher):
            return
    draft.notes.append("its example passes under no trust; `harness validate` says why")


def _listed(exercise: Path) -> list[list[str]]:
    """The stubs, tests, examples and the tests' helpers."""
    try:
        files = json.loads(_text(exercise, ".meta/config.json"))["files"]
        lists = [files.get(key, []) for key in ("solution", "test", "example", "editor")]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        lists = []
    named = all(isinstance(x, list) and all(isinstance(name, str) for name in x) for x in lists)
    if not (lists and named and all(lists[:3])):
        raise BadRow(".meta/config.json must list the solution, test and example files. Add them")
    if not any(name.endswith(".py") for name in lists[1]):
        raise BadRow("is not a Python exercise. Name the Python track")
    return lists


def _read(exercise: Path, name: str) -> bytes:
    if "\0" in name or not (exercise / name).resolve().is_relative_to(exercise.resolve()):
        raise BadRow(f"{name!r} leaves the exercise. Replace it with a file of the exercise's own")
    return (exercise / name).read_bytes()


def _text(exercise: Path, name: str) -> str:
    try:
        return userfiles.decode(_read(exercise, name), name)
    except Refusal as refusal:
        raise BadRow(str(refusal).rstrip(".")) from None


def _prompt(exercise: Path, stubs: list[str]) -> str:
    names = [f".docs/{name}" for name in _DOCUMENTS if (exercise / ".docs" / name).exists()]
    if not names:
        raise BadRow(".docs/instructions.md is missing. Add it")
    ending = (
        f"# Your task\n\nWrite the solution in `{'`, `'.join(stubs)}`, with the standard library "
        "only. Keep the names that are there: the tests import them."
    )
    return "\n\n".join([*(_text(exercise, name).strip() for name in names), ending]) + "\n"


def _example_passes(draft: Draft, exercise: Path, launcher: Launcher) -> bool:
    with tempfile.TemporaryDirectory(dir=draft.root.parent) as out:
        receipt = run_task(draft.root, SolutionAgent(), out=out, hide=[exercise], launcher=launcher)
    # A weaker trust must follow from the exercise, never from a fault of the moment.
    if receipt.exit_status == HarnessError.exit_status:
        raise BadRow(f"its example could not be run: {'; '.join(receipt.errors).rstrip('.')}")
    return receipt.verdict == "pass"

"""Tasks, trees and whole output folders, made with no sandbox."""

import os
from pathlib import Path

from harness.evidence.receipt import Receipt
from harness.evidence.signing import load_signer
from harness.evidence.store import Evidence
from harness.masking.masker import build_masker
from harness.pages.page import render_page
from harness.state.folder import State
from harness.task import Check, Environment, HiddenFile, Limits, Task
from harness.trees.ownership import Owner
from harness.trees.tree import FolderTree, changed_paths

MARKER = "quince-ferry-48213-lagoon"
KEY = "sk-proj-Zq81vNw0Lk5TtYb2Hh7Xc3Rr9Ma4Pd6Ue"
CHECK = f'''import pytest

from stats import median


def test_even_length_takes_the_midpoint():
    assert median([61403, 27, 88219, 4410]) == 32906.5, "{MARKER} midpoint"


def test_empty_list():
    with pytest.raises(ValueError):
        median([])
'''
OWNER = Owner(4321, 4322)
RUN = "20260101T000000Z-abcdef"


def as_bytes(text):
    return text if isinstance(text, bytes) else text.encode()


def task_with(files=None, *, prompt="Fix median.", checks=None):
    files = {"test_hidden.py": CHECK} if files is None else files
    return Task(
        root=Path("/nowhere"),
        name="median",
        prompt=prompt,
        limits=Limits(),
        environment=Environment(),
        checks=checks or (Check(name="unit", trust="split", pytest=["test_hidden.py"]),),
        check_files={path: HiddenFile(as_bytes(text)) for path, text in files.items()},
        solution_files=None,
        workspace=None,
    )


def tree_with(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(as_bytes(text))
    return FolderTree(folder)


def receipt_with(**fields):
    plain = {
        "run_id": RUN,
        "task": "median",
        "verdict": "pass",
        "end_reason": "finished",
        "strict": False,
        "isolation": {"level": "full", "worker_uid": 70001, "check_uid": 70002},
        "checks": [{"name": "unit", "verdict": "pass", "trust": "split", "tests": {"passed": 2}}],
    }
    return Receipt.model_validate(plain | fields)


def open_evidence(out, run_id=RUN, **options):
    state = State.open()
    signer = load_signer(state)
    os.makedirs(out, exist_ok=True)
    masker = build_masker(task_with(), None, [KEY, *signer.secrets])
    return Evidence(run_id, out, OWNER, state, masker, signer, render_page, **options)


def call(evidence, step, tool, args, output, ok=True, duration_s=0.01):
    names = {"step": step, "id": f"call_{step}", "tool": tool}
    evidence.event("tool_call", **names, args=args)
    evidence.event("tool_result", **names, ok=ok, output=output, duration_s=duration_s)


def record(evidence, folder, before, after, from_solution=False):
    old, new = tree_with(folder / "before", before), tree_with(folder / "after", after)
    evidence.record_subjects(task_with(), old, new)
    return evidence.record_changes(old, new, changed_paths(old, new), from_solution)


def finished_run(folder, run_id=RUN, *, after=None, calls=(), **fields):
    """The output folder of a run that made these calls, and left these files."""
    with open_evidence(folder / "out", run_id) as evidence:
        evidence.event("run_started", task="median", prompt="Fix median.", agent={"kind": "script"})
        for step, arguments in enumerate(calls or [("bash", {"command": "ls"}, "stats.py\n")], 1):
            call(evidence, step, *arguments)
        changes, found = record(evidence, folder, {"stats.py": "a\n"}, after or {"stats.py": "b\n"})
        evidence.seal_check("unit", 1, True, CHECK.encode(), {"test_hidden.py::test_x": "passed"})
        evidence.event("run_ended", verdict="pass", end_reason="finished")
        evidence.finish(receipt_with(**{"changes": changes, "findings": found} | fields))
    return folder / "out"

"""From what a check's sandbox sends to the check's entry in the receipt, with no sandbox."""

import base64
import json
import tempfile
from pathlib import Path

from harness.checks.inventory import Inventory
from harness.checks.kinds import kind_of
from harness.checks.outcome import TEST_OUTCOMES, Outcome
from harness.checks.report import read_report
from harness.checks.verdict import judge
from harness.evidence.receipt import CheckResult
from harness.task import Check, load_task
from harness.trees.tree import FolderTree
from tests.support import make_task

TOKEN = "token"
_folder = tempfile.TemporaryDirectory()
_FILES = {"t.py": "def test_a(): pass\n", "src/lib.rs": "#[test]\nfn a() {}\n"}
_task = load_task(make_task(Path(_folder.name, "task"), workspace=_FILES))
_inventory = Inventory(_task, FolderTree(_task.workspace))


def make_kind(**fields):
    return kind_of(_inventory, Check(name="unit", trust="shared", **fields))


def records(*each):
    return b"".join(json.dumps([TOKEN, *record]).encode() + b"\n" for record in each)


def sending(files, end=0):
    """The records of a runner that sends `files`, a list of names and contents."""
    sent = (["file", name, base64.b64encode(content).decode()] for name, content in files)
    return records(["start"], ["ready"], *sent, ["end", end])


def grade(kind, data):
    """The outcome and the judgement, after checking what must hold of every one."""
    report = read_report(data, TOKEN, 0)
    outcome = Outcome(fault=report.fault) if report.fault else kind.read(report)
    judged = judge(kind.check, outcome)
    assert all(type(test) is str and how in TEST_OUTCOMES for test, how in outcome.tests.items())
    assert all(type(text) is str for text in (*outcome.messages.values(), *outcome.aliases))
    assert 0 <= judged.score <= 1 and (judged.score == 1) == (judged.verdict == "pass")
    assert judged.verdict != "error" or "ready" not in report.seen or b'"fault"' in data
    result = {"verdict": judged.verdict, "score": judged.score, "reason": judged.reason}
    CheckResult(name="unit", trust="shared", tests=judged.counts, **result).model_dump_json()
    return outcome, judged

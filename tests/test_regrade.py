"""Grading saved work again: one run, a bench, and a resume."""

import shutil

import pytest

import harness
from harness.agents.base import Needs
from harness.errors import HarnessError
from harness.evidence.receipt import AgentInfo, Usage
from tests.bench import suites
from tests.support import cli, make_task, receipt_in, write_files

SECRET = "the-agents-own-secret-4711"


def check(command):
    return f'[[check]]\nname = "c"\ntrust = "shared"\ncommand = "{command}"\n'


class Paid:
    """An agent that runs one command, and says that it used a model."""

    info = AgentInfo(kind="model", model="some/model")

    def __init__(self, command, then=None):
        self.command, self.then = command, then

    def prepare(self, task):
        return Needs(secrets=(SECRET,))

    def work(self, job):
        job.bench.call("bash", {"command": self.command, "timeout_s": 60})
        job.progress.steps, job.progress.summary = 7, "All done."
        job.progress.usage = Usage(input_tokens=1200, output_tokens=34, model_calls=7)
        if self.then:
            raise self.then
        return "step_limit"


def test_a_mended_check_gives_a_new_signed_verdict_with_the_old_agent(scratch):
    task = make_task(scratch / "task", toml=check("test -e mistyped"))
    first = harness.run_task(task, Paid("touch key; chmod 600 key"), out=scratch / "first")
    stored = {path: path.read_bytes() for path in first.folder.iterdir()}
    write_files(task, {"task.toml": check("test $(stat -c %a key) = 600")})
    assert cli("regrade", first.folder, "--out", scratch / "second").returncode == 0
    second = receipt_in(scratch / "second")
    assert (first.verdict, second["verdict"], second["regrades"]) == ("fail", "pass", first.run_id)
    for kept in ("agent", "usage", "steps", "summary", "end_reason"):
        assert second[kept] == first.model_dump()[kept]
    assert cli("verify", scratch / "second").returncode == 0
    assert stored == {path: path.read_bytes() for path in first.folder.iterdir()}


def test_an_edited_receipt_changes_nothing_that_is_signed_again(scratch):
    first = harness.run_task(make_task(scratch / "task"), Paid("true"), out=scratch / "first")
    path = first.folder / "receipt.json"
    path.write_text(path.read_text().replace("some/model", "best/model"))
    assert harness.regrade_run(first.folder).agent.model == "some/model"


@pytest.mark.parametrize(("text", "patch"), [(SECRET, "sealed"), ("harmless", "written")])
def test_a_patch_that_held_a_secret_stays_withheld(scratch, text, patch):
    # The next run is told only of the secrets in the first MiB of a file.
    write = f"printf '%1100000s\\n{text}\\n' x > file"
    first = harness.run_task(make_task(scratch / "task"), Paid(write))
    second = harness.regrade_run(first.run_id)
    assert second.changes.patch == patch
    assert not any(SECRET in path.read_text() for path in second.folder.iterdir())


def test_a_patch_that_held_text_of_checks_since_changed_stays_withheld(scratch):
    line = "assert the_hidden_answer(1234) == 'a long and hidden value'"
    task = make_task(scratch / "task", checks={"t.py": line})
    first = harness.run_task(task, Paid(f'echo "{line}" > file'))
    write_files(task, {"checks/t.py": "assert something_else()"})
    second = harness.regrade_run(first.run_id)
    assert (first.changes.patch, second.changes.patch) == ("sealed", "sealed")
    assert not any(line in path.read_text() for path in second.folder.iterdir())


def test_work_that_a_provider_cut_short_is_not_graded(scratch):
    cut = harness.run_task(make_task(scratch / "task"), Paid("true", HarnessError("It is down.")))
    with pytest.raises(harness.Refusal, match="no finished work"):
        harness.regrade_run(cut.run_id)


def test_a_moved_task_is_named_and_keeps_the_runs_settings(scratch):
    task = make_task(scratch / "suite/one", toml=check("test $WORD = set"))
    first = harness.check_task(harness.load_task(task, {"environment.env.WORD": "set"}))
    moved = shutil.move(scratch / "suite", scratch / "moved")
    with pytest.raises(harness.Refusal, match="Name the task"):
        harness.regrade_run(first.run_id)
    assert cli("regrade", first.run_id, "--tasks", moved, "--out", scratch / "o").returncode == 0


def test_a_bench_is_regraded_into_results_of_its_own(scratch):
    suite, old, new = suites.suite(scratch / "suite", "pff"), scratch / "old", scratch / "new"
    suites.bench(suite, old, "--solution", "--repeat", "2")
    before = suites.receipts(old)
    write_files(suite, {"t1/task.toml": check("test -f other")})
    done = cli("regrade", old, "--out", new, "-j2")
    assert done.returncode == 0, done.stderr
    assert suites.verdicts(new) == {"t0": "pass", "t1": "pass", "t2": "fail"}
    regraded = {path: receipt["regrades"] for path, receipt in suites.receipts(new).items()}
    assert regraded == {path: receipt["run_id"] for path, receipt in before.items()}
    assert suites.summary(new)["agent"]["kind"] == "solution"
    assert suites.receipts(old) == before


@pytest.mark.parametrize(("prompt", "is_regraded"), [("Go.", True), ("Do something else.", False)])
def test_a_resume_grades_the_work_of_a_run_whose_check_was_broken(scratch, prompt, is_regraded):
    task = make_task(scratch / "suite/one", toml=check("exit 127"), solution={"done": ""})
    suites.bench(task.parent, scratch / "out", "--solution", status=3)
    write_files(task, {"task.toml": check("test -f done"), "prompt.md": prompt})
    suites.bench(task.parent, scratch / "out", "--solution")
    broken, mended = suites.receipts(scratch / "out").values()
    assert (broken["verdict"], mended["verdict"]) == ("error", "pass")
    assert mended["regrades"] == (broken["run_id"] if is_regraded else None)

"""The receipt gives the trust that held, by what the check's sandbox really opened."""

import json

import pytest

from harness.checks.opens import OpenWatch
from tests.checks.grading import toml
from tests.support import cli, make_task, script

WORK = {"work.sh": "echo 42", "answer.txt": "42\n"}


def trust_of(graded):
    assert graded.verdict == "pass", graded
    voided = [found.path for found in graded.receipt.findings if found.kind == "split_voided"]
    return graded.receipt.checks[0].trust, voided


@pytest.mark.parametrize(
    ("command", "reads", "voided_by"),
    [
        ("harness-subject sh work.sh | grep 42", [], None),
        ("ls -l . && test -s answer.txt && cat README", [], None),
        ("grep 42 answer.txt", ["*.txt"], None),
        ("grep 42 answer.txt", [], "answer.txt"),
        ("grep 42 answer.txt && sh work.sh", ["answer.txt"], "work.sh"),
        ("sh < work.sh", [], "work.sh"),
        ("mv work.sh other.sh && sh other.sh", [], "work.sh"),
    ],
)
def test_a_command_voids_split_by_opening_a_file_of_the_workers(grade, command, reads, voided_by):
    graded = grade(work=WORK, checks={}, command=command, reads=reads, trust="split")
    assert trust_of(graded) == (("shared", [voided_by]) if voided_by else ("split", []))


@pytest.mark.parametrize("link", ["ln -s", "ln"])
def test_a_link_from_a_declared_file_does_not_declare_a_program(grade, link):
    bash = f"echo true > work.sh; {link} work.sh answer.txt"
    graded = grade(bash=bash, checks={}, command="sh work.sh", reads=["answer.txt"], trust="split")
    assert trust_of(graded) == ("shared", ["work.sh"])


THREADS = """
from concurrent.futures import ThreadPoolExecutor
list(ThreadPoolExecutor(8).map(lambda _: open("answer.txt").close(), range(500)))
"""
UNUSED_NOTICE = """
try: open("work.sh", "x")
except OSError: os.system("sh work.sh")
"""


@pytest.mark.parametrize(
    ("source", "voided_by"),
    [
        ("assert open('answer.txt').read() == '42\\n'; os.system('true')", None),
        ("import solved; assert solved.value == 42", None),
        ("subprocess.run([sys.executable, 'solved.py'], check=True)", None),
        (THREADS, None),
        ("subprocess.run(['sh', 'work.sh'])", "work.sh"),
        ("open('work.sh').close(); os.system('sh work.sh')", "work.sh"),
        ("exec(open('solved.py').read())", "solved.py"),
        ("shutil.copy('work.sh', 'copy.sh'); os.system('sh copy.sh')", "work.sh"),
        ("subprocess.run('sh', stdin=open('work.sh'))", "work.sh"),
        (UNUSED_NOTICE, "work.sh"),
    ],
)
def test_the_python_runner_may_read_the_workers_files_but_not_run_them(grade, source, voided_by):
    checks = {"check.py": f"import os, shutil, subprocess, sys\n{source}"}
    work = {**WORK, "solved.py": "value = 42"}
    graded = grade(work=work, checks=checks, python="check.py", trust="split")
    assert trust_of(graded) == (("shared", [voided_by]) if voided_by else ("split", []))


def test_pytest_keeps_split_with_settings_that_the_worker_changed(grade):
    work = {"pyproject.toml": "[project]\nname = 'x'\n", "solved.py": "value = 42"}
    checks = {"test_it.py": "import solved\ndef test_it(): assert solved.value == eval('42')"}
    assert trust_of(grade(work=work, checks=checks, pytest=["."], trust="split")) == ("split", [])


def test_opens_that_could_not_be_watched_are_not_claimed(grade):
    # inotify takes a path, and no path may be this long.
    bash = "for _ in $(seq 25); do mkdir $(printf %0200d 0); cd 0*; done; echo > deep"
    graded = grade(bash=bash, checks={}, command="true", trust="split")
    (result,) = graded.receipt.checks
    assert (result.verdict, result.trust, result.trust_observed) == ("pass", "shared", False)
    assert "split_unobserved" in {finding.kind for finding in graded.receipt.findings}


def test_events_that_overflow_the_queue_are_not_claimed(grade, monkeypatch):
    read = OpenWatch.read
    monkeypatch.setattr(OpenWatch, "read", lambda watch: watch.ended and read(watch))
    monkeypatch.setattr(OpenWatch, "ended", False, raising=False)
    monkeypatch.setattr(
        "harness.sandbox.sandbox.Sandbox.status", lambda *_: setattr(OpenWatch, "ended", True) or 0
    )
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        source = f"for _ in range({int(limit.read()) // 3}): open('answer.txt').close()"
    graded = grade(work=WORK, checks={"check.py": source}, python="check.py", trust="split")
    assert (graded.verdict, graded.receipt.checks[0].trust_observed) == ("pass", False), graded


def test_opens_are_observed_at_the_reduced_level(scratch):
    text = toml({"command": "sh work.sh", "trust": "split"})
    text += '[[check]]\nname = "sound"\ncommand = "harness-subject sh work.sh"\ntrust = "split"\n'
    task, agent = make_task(scratch / "task", toml=text), script(scratch, "echo true > work.sh")
    done = cli("run", task, "--script", agent, "--json", level="reduced")
    results = [(check["verdict"], check["trust"]) for check in json.loads(done.stdout)["checks"]]
    assert results == [("pass", "shared"), ("pass", "split")]

"""A program that forks while it has runs open."""

import subprocess
import sys

import pytest

import harness
from tests import machine, many_runs
from tests.support import make_task

PRELUDE = """
import contextlib, os, queue, signal, sys, threading, harness
task, folder = sys.argv[1:]

def fork_and_linger():
    "The fork lives until the test closes this program's standard input."
    if not (pid := os.fork()):
        os.close(1), os.close(2), os.read(0, 1), os._exit(0)
    return pid
"""


@pytest.fixture
def program(scratch, monkeypatch):
    """Runs Python with room for only one run, and returns its output. Its forks live on."""
    first = many_runs.wide_uid_range().partition("-")[0]
    monkeypatch.setenv("HARNESS_UIDS", f"{first}-{int(first) + 1}")
    task, started = make_task(scratch / "task"), []
    (scratch / "project").mkdir()

    def run(code, status=0):
        command = [sys.executable, "-P", "-u", "-c", PRELUDE + code, task, scratch / "project"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(process := subprocess.Popen(command, text=True, **pipes))
        ended = process.wait(60)
        output = process.stdout.read()
        assert ended == status, output
        return output.splitlines()

    yield run
    for process in started:
        process.kill()
        process.communicate()


def test_a_lock_that_is_held_is_free_in_a_fork_and_stays_held_in_its_parent(program):
    assert program("""
from harness.forks import PerProcess
lock = PerProcess(threading.Lock)
with lock.value:
    if not os.fork():
        print("child", lock.value.locked()), os._exit(0)
    os.wait()
    print("parent", lock.value.locked())
""") == ["child False", "parent True"]


def test_forks_at_every_event_and_sandbox_keep_no_uid_lock_or_socket(program, private_state):
    lines = program("""
from harness.evidence.journal import is_being_written
class Forking(harness.Launcher):
    def fork(self, *args, **options):
        fork_and_linger()
        return super().fork(*args, **options)

with Forking() as launcher:
    for _ in range(2):
        options = {"launcher": launcher, "on_event": lambda event: fork_and_linger()}
        with harness.Run(task, workspace=folder, **options) as run:
            receipt = run.finish()
        journal = os.open(receipt.folder / "journal.jsonl", os.O_RDONLY)
        print(receipt.verdict, receipt.cleanup.status, is_being_written(journal))
""")
    assert lines == ["pass proven False"] * 2
    machine.assert_nothing_left(private_state)


def test_forks_from_another_thread_neither_stall_a_run_nor_remove_its_files(program, scratch):
    workspace = scratch / "task/workspace"
    for command in ("init -q", "-c user.name=a -c user.email=a@b commit -qm one --allow-empty"):
        subprocess.run(["git", "-C", workspace, *command.split()], check=True)
    assert program("""
asked, done = queue.Queue(), queue.Queue()
def before_each_program(event, details):
    if event == "subprocess.Popen":
        asked.put(True)
        with contextlib.suppress(queue.Empty):
            done.get(timeout=0.03)
def work():
    try:
        print(harness.check_task(task).verdict)
    finally:
        asked.put(False)
sys.addaudithook(before_each_program)
threading.Thread(target=work).start()
while asked.get():
    fork_and_linger()
    if not (pid := os.fork()):
        sys.exit()
    os.waitpid(pid, 0), done.put(True)
""") == ["pass"]


def test_a_killed_run_is_recovered_while_a_fork_of_it_lives(program, scratch, private_state):
    before = machine.snapshot(scratch / "project")
    code = "with harness.Run(task, workspace=folder): fork_and_linger(), os.kill(os.getpid(), 9)"
    program(code, status=-9)
    assert machine.snapshot(scratch / "project") != before
    assert len(harness.recover()) == 1
    assert machine.snapshot(scratch / "project") == before
    machine.assert_nothing_left(private_state)


@pytest.mark.parametrize("opening", ["stack.enter_context(run)", "run.__enter__()"])
def test_a_fork_cannot_use_a_run_and_does_not_end_it_by_exiting(program, opening):
    assert program(f"""
with harness.Launcher() as launcher, contextlib.ExitStack() as stack:
    run = harness.Run(task, launcher=launcher)
    {opening}
    if not os.fork():
        try:
            run.cancel(), run.finish()
        except RuntimeError as error:
            sys.exit(str(error))
    os.wait()
    print(run.call("bash", command="true").ok, run.finish().verdict)
""") == ["this Run belongs to the process that opened it. Open another here.", "True pass"]


def test_a_fork_opens_a_run_of_its_own_with_its_parents_launcher_object(program):
    assert program("""
ready, go = os.pipe()
with harness.Launcher() as launcher:
    with harness.Run(task, launcher=launcher) as run:
        if not os.fork():
            os.read(ready, 1)
            print("child", harness.check_task(task, launcher=launcher).verdict), sys.exit()
        print("parent", run.finish().verdict)
    before = launcher.pid
    os.write(go, b"!"), os.wait()
    print(harness.check_task(task, launcher=launcher).verdict, launcher.pid == before)
""") == ["parent pass", "child pass", "pass True"]


def test_a_fork_has_the_signal_handlers_of_its_program(program):
    assert program("""
def on_event(event):
    if event["type"] == "run_started":
        print("parent", signal.getsignal(signal.SIGTERM) == signal.SIG_DFL)
        if not os.fork():
            signal.raise_signal(signal.SIGTERM), os._exit(0)
        print("child", os.waitstatus_to_exitcode(os.wait()[1]))
harness.check_task(task, on_event=on_event)
""") == ["parent False", "child -15"]

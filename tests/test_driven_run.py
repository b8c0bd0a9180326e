"""`Run`: a run that the caller drives."""

import dataclasses
import json
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
from harness.agents.base import Needs
from harness.evidence.receipt import AgentInfo
from harness.task import HiddenFile
from tests import machine, many_runs, support
from tests.many_runs import leaves_nothing
from tests.support import MEDIAN, make_task

NEEDS_X = '[[check]]\nname = "unit"\ncommand = "test -e x"\ntrust = "shared"\n'


@pytest.fixture
def task(scratch):
    return make_task(scratch / "task", toml=NEEDS_X, workspace={"sub/a": "a\n"})


def test_a_caller_calls_tools_checks_and_finishes(scratch, private_state):
    fix = (MEDIAN / "solution/stats.py").read_text()
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    with leaves_nothing(private_state), harness.Run(MEDIAN, out=scratch / "o", strict=True) as run:
        assert [signal.getsignal(number) for number in signal.valid_signals()] == handlers
        assert run.prompt == (MEDIAN / "prompt.md").read_text()
        assert run.call("bash", command="pwd").output == f"{run.workspace}\n"
        assert not run.call("bash", wrong="ls").ok
        assert [result.verdict for result in run.check()] == ["fail"]
        assert run.call("write_file", path="stats.py", content=fix).ok
        assert [result.verdict for result in run.check()] == ["pass"]
        receipt = run.finish()
        assert run.finish() is receipt
    assert (receipt.verdict, receipt.end_reason, receipt.steps) == ("pass", "finished", 3)
    assert support.cli("verify", scratch / "o").returncode == 0
    with pytest.raises(RuntimeError, match="not open"):
        run.call("bash", command="ls")


def test_exec_gives_exact_bytes_and_journals_them(task, launcher):
    data = random.Random(1).randbytes(3 << 20)
    with harness.Run(task, launcher=launcher) as run:
        done = run.exec(["sh", "-c", "cat; printf '\\377\\r\\n' >&2; exit 3"], input=data)
        assert (done.status, done.stdout == data, done.stderr) == (3, True, b"\xff\r\n")
        done = run.exec(["sh", "-c", 'echo "$A $0"; cat a', "$x"], cwd="sub", env={"A": "a-value"})
        assert done.stdout == b"a-value $x\na\n"
        assert run.exec(["pwd"], user="worker").stdout == b"/workspace\n"
        assert run.exec(["sh", "-c", "kill -9 $$"]).status == 137
        assert run.exec(["no-such-program"]).status == 127
        assert [run.exec(["sub/a"]).status, run.exec(["ls"], cwd="absent").status] == [126, 126]
        assert run.exec(["echo", "\0"]).status == 126
        done = run.exec(["sh", "-c", "echo so far; sleep 50"], timeout_s=1)
        assert (done.status, done.timed_out, done.stdout) == (124, True, b"so far\n")
        done = run.exec(["head", "-c", "65M", "/dev/zero"])
        assert (done.status, done.truncated, len(done.stdout)) == (0, True, 64 << 20)
        for wrong in ({"argv": "ls"}, {"argv": []}, {"argv": ["id"], "user": "root"}):
            with pytest.raises(harness.Refusal):
                run.exec(**wrong)
        folder = run.finish().folder
    calls = [event for event in support.events(folder) if event["type"] == "tool_call"]
    assert (calls[1]["tool"], calls[1]["args"]["cwd"], calls[1]["args"]["env"]) == (
        "exec",
        "sub",
        ["A"],
    )
    assert support.tool_results(folder)[1]["output"] == "a-value $x\na\n"


def test_a_child_of_exec_can_go_on_printing(task, launcher):
    with harness.Run(task, launcher=launcher) as run:
        run.exec(["sh", "-c", "mkfifo go done; (cat go; echo late && touch x; : >done) &"])
        run.exec(["sh", "-c", ": >go; cat done"])
        assert run.finish().verdict == "pass"


@pytest.mark.parametrize("raised", [None, ValueError("private words"), KeyboardInterrupt()])
def test_leaving_without_finish_tears_down_and_keeps_the_work(task, private_state, raised):
    caught = None
    with leaves_nothing(private_state):
        try:
            with harness.Run(task) as run:
                run.call("bash", command="touch x; setsid sleep 100 &")
                if raised:
                    raise raised
        except BaseException as error:
            caught = error
    assert caught is raised
    receipt = support.receipt_in(run.receipt.folder)
    end_reason = "interrupted" if isinstance(raised, KeyboardInterrupt) else "abandoned"
    assert (receipt["verdict"], receipt["end_reason"]) == ("error", end_reason)
    assert receipt["changes"]["files"] == 1 and "private words" not in json.dumps(receipt)


@pytest.mark.parametrize("during", ["call", "check", "finish"])
def test_another_thread_can_cancel(scratch, private_state, during):
    marker = f"8{os.getpid()}.5"
    toml = f'[[check]]\nname = "u"\ncommand = "sleep {marker}"\ntrust = "shared"\ntimeout_s = 600'
    task = make_task(scratch / "task", toml=toml)
    with leaves_nothing(private_state), ThreadPoolExecutor() as pool, harness.Run(task) as run:
        pool.submit(
            lambda: (support.wait_for(lambda: machine.processes_with(marker)), run.cancel())
        )
        with pytest.raises(harness.Cancelled):
            run.exec(["sleep", marker]) if during == "call" else getattr(run, during)()
    assert (run.receipt.verdict, run.receipt.end_reason) == ("error", "interrupted")


def test_a_worker_that_ends_its_helper_or_its_time_is_still_graded(scratch, task, launcher):
    with harness.Run(task, launcher=launcher) as run:
        assert not run.call("bash", command="touch x; kill -9 $PPID").ok
        assert (run.exec(["true"]).status, run.end_reason) == (125, "helper_lost")
        assert run.check()[0].verdict == run.finish().verdict == "pass"
    timed = make_task(scratch / "timed", toml=f"[limits]\nwall_s = 1\n{NEEDS_X}")
    with harness.Run(timed, launcher=launcher) as run:
        assert run.exec(["sleep", "50"]).timed_out
        assert not run.call("bash", command="touch x").ok
        assert (run.finish().verdict, run.receipt.end_reason) == ("fail", "time_limit")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_an_init_that_is_ended_from_outside_gives_an_error(task, number):
    with harness.Launcher() as launcher, harness.Run(task, launcher=launcher) as run:
        (init,) = machine.descendants(launcher.pid, "harness-init")
        init.send_signal(number)
        support.wait_for(lambda: not init.is_running())
        receipt = run.finish()
    assert (receipt.verdict, receipt.end_reason) == ("error", "harness_error")
    assert "from outside" in receipt.errors[0]


@pytest.mark.parametrize("drive", [many_runs.on_threads, many_runs.under_asyncio])
def test_runs_in_one_process_see_nothing_of_each_other(scratch, private_state, drive):
    with leaves_nothing(private_state):
        many_runs.assert_apart(drive(make_task(scratch / "task", toml=many_runs.TOML), 6))


def test_recover_finishes_every_run_of_a_killed_process(task, private_state):
    many_runs.assert_recovered_after_a_kill(task, 3, private_state)


def test_threads_share_a_launcher_and_wait_for_uids(task, scratch, monkeypatch, launcher):
    first = int(many_runs.wide_uid_range().partition("-")[0])
    monkeypatch.setenv("HARNESS_UIDS", f"{first}-{first + 4}")
    agent = harness.ScriptAgent(support.script(scratch, "touch x"))
    with ThreadPoolExecutor(6) as pool:
        runs = [pool.submit(harness.run_task, task, agent, launcher=launcher) for _ in range(12)]
    assert [run.result().verdict for run in runs] == ["pass"] * 12


def test_a_thread_does_not_wait_for_uids_that_it_holds_itself(task, monkeypatch, launcher):
    first = int(many_runs.wide_uid_range().partition("-")[0])
    monkeypatch.setenv("HARNESS_UIDS", f"{first}-{first + 1}")
    with (
        harness.Run(task, launcher=launcher),
        pytest.raises(harness.Refusal, match="no two uids"),
        harness.Run(task, launcher=launcher),
    ):
        pass


def test_one_path_to_hide_is_one_path(scratch, launcher):
    shown = support.write_files(scratch / "shown", {"open": "o", "private/key": "k"})
    task = make_task(scratch / "task", toml=f'[environment]\nmounts = ["{shown}"]\n{NEEDS_X}')
    for hide, status in (((), 0), (str(shown / "private"), 1), (shown / "private", 1)):
        with harness.Run(task, hide=hide, launcher=launcher) as run:
            assert run.exec(["cat", shown / "open", shown / "private/key"]).status == status


@pytest.mark.parametrize("option", [{"hide": ""}, {"hide": [None]}, {"workspace": ""}, {"out": ""}])
def test_an_argument_that_is_no_path_is_refused(task, option):
    with pytest.raises(harness.Refusal, match="is not a path"):
        harness.check_task(task, **option)


def test_a_task_with_no_checks_is_refused(task):
    with pytest.raises(harness.Refusal, match="has no check"):
        harness.check_task(dataclasses.replace(harness.load_task(task), checks=()))


@pytest.mark.parametrize("raised", [ValueError, SystemExit])
def test_the_receipt_does_not_depend_on_the_callback(scratch, private_state, launcher, raised):
    def on_event(event):
        if raised is ValueError or event["type"] == "run_ended":
            raise raised

    task = make_task(scratch / "task")
    try:
        harness.check_task(task, out=scratch / "out", on_event=on_event, launcher=launcher)
    except SystemExit:
        assert raised is SystemExit
    assert support.receipt_in(scratch / "out")["verdict"] == "pass"
    machine.assert_nothing_left(private_state)


class OwnAgent:
    """An agent as a user writes one, against agents/base.py."""

    info = AgentInfo(kind="mine", model="some/model")

    def __init__(self, act, needs=None):
        self.act, self.needs = act, needs or Needs()

    def prepare(self, task):
        return self.needs

    def work(self, job):
        self.act(job)
        return "finished"


def provider_is_down(job):
    raise harness.HarnessError("the provider is down")


@pytest.mark.parametrize(
    ("act", "verdict", "end_reason"),
    [
        (lambda job: job.bench.put("x", HiddenFile(b"")), "pass", "finished"),
        (provider_is_down, "error", "model_error"),
        (lambda job: job.bench.put("/usr/x", HiddenFile(b"")), "error", "harness_error"),
        (lambda job: 1 / 0, "error", "harness_error"),
    ],
)
def test_the_label_names_who_was_at_fault(task, launcher, act, verdict, end_reason):
    receipt = harness.run_task(task, OwnAgent(act), launcher=launcher)
    assert (receipt.verdict, receipt.end_reason) == (verdict, end_reason)


def test_one_secret_is_one_secret(task, launcher):
    def act(job):
        job.progress.summary = "it is zq81-kkd0-77aa-p0w3"

    agent = OwnAgent(act, Needs(secrets="zq81-kkd0-77aa-p0w3"))
    assert harness.run_task(task, agent, launcher=launcher).summary == "it is [hidden: secret]"


def test_run_checks_ends_with_the_time_limit_and_holds_no_cgroup_afterwards(scratch, launcher):
    toml = "[limits]\nwall_s = 2\ncheck_runs = 1\n" + NEEDS_X.replace("x", "x || sleep 500")
    task = make_task(scratch / "task", toml=toml + "timeout_s = 600\n")
    seen = []

    def act(job):
        seen.append(job.bench.run_checks().output)
        (run_id,) = os.listdir(os.path.join(os.environ["HARNESS_STATE"], "live"))
        seen.append({path.rpartition("-")[2] for path in machine.cgroups_of(run_id)})
        job.bench.put("x", HiddenFile(b""))

    assert harness.run_task(task, OwnAgent(act), launcher=launcher).verdict == "pass"
    assert seen[0].startswith("unit: fail") and seen[1] <= {"worker"}


def test_a_tool_call_that_names_a_hidden_path_is_a_finding(task, launcher):
    with harness.Run(task, launcher=launcher) as run:
        run.call("bash", command="cat /workspace/sub/a")
        run.exec(["cat", f"{task}/checks/test_a.py"])
        findings = run.finish().findings
    assert [(f.kind, f.path) for f in findings] == [("hidden_path", f"{task}/checks/test_a.py")]


def test_the_host_programs_imports_and_signal_handlers_are_untouched():
    code = f"""if True:
        import harness, os, signal
        signal.signal(signal.SIGUSR1, lambda *_: print("mine"))
        def poke(event):
            if event["type"] == "run_started":
                os.kill(os.getpid(), signal.SIGUSR1)
        print(harness.check_task({str(MEDIAN)!r}, on_event=poke).verdict)
        from pyroute2.iproute import IPRoute
    """
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"mine\nfail\n"

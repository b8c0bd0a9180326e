"""What a bench shows while it runs, and what its reports say of scores, controls and causes."""

import os
import pty
import select
import subprocess
import time
from dataclasses import replace
from functools import partial

import psutil
import pytest

from harness.agents.select import AgentChoice
from harness.bench import console
from harness.bench.activity import Activity, ActivityFile
from harness.bench.causes import cause_of, control_of
from harness.bench.cluster import Address, Cluster
from harness.bench.page import page
from harness.bench.plan import Planned, Selection
from harness.bench.pool import Pool
from harness.bench.reports import markdown
from harness.bench.running import LiveRun, run_bench
from harness.bench.summary import Gates
from harness.evidence.receipt import AgentInfo, Changes, CheckResult, Isolation, Receipt
from tests.bench.clusters import cluster
from tests.bench.suites import suite
from tests.bench.test_reports import results, summed
from tests.support import command_line, script, wait_for

WAITS = "sleep 60 # the-hidden-answer-4711"


class Seen(Exception):
    pass


class StopsAtTheSleep:
    def begin(self, total, kept):
        pass

    def ended(self, result, problem):
        pytest.fail(f"the run ended unseen: {problem}")

    def tick(self, live):
        for run in live:
            if "sleep" in run.activity.doing:
                raise Seen(run)


def watch(scratch, make_executor):
    agent = AgentChoice(script=script(scratch, ("list_files", {}), ("bash", {"command": WAITS})))
    options = {"selection": Selection(), "gates": Gates(), "strict": False}
    with pytest.raises(Seen) as seen:
        tasks, watcher = suite(scratch / "suite", "p"), StopsAtTheSleep()
        run_bench(
            tasks, agent, scratch / "out", make_executor=make_executor, watcher=watcher, **options
        )
    (run,) = seen.value.args
    assert (run.planned.task, run.activity.steps) == ("t0", 2)
    assert run.activity.doing.startswith("bash sleep 60") and "4711" not in run.activity.doing


def test_a_live_runs_tool_call_reaches_the_bench_masked(scratch):
    watch(scratch, partial(Pool, 1))


def test_it_does_so_over_a_cluster_too(scratch):
    with cluster(scratch / "cluster", 1) as dask:
        watch(scratch, partial(Cluster, Address(dask.url), None))
        wait_for(lambda: not psutil.Process(dask.workers[0].pid).children(), 60)


def test_a_terminal_gets_a_row_for_each_live_run(scratch):
    plan = script(scratch, ("bash", {"command": "sleep 60 # [bold] \x1b]0;title\a"}))
    tasks = suite(scratch / "suite", "pp")
    command = command_line("bench", tasks, "--script", plan, "-j2", "--out", scratch / "out")
    ours, theirs = pty.openpty()
    shown, deadline = b"", time.monotonic() + 50
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        while time.monotonic() < deadline and shown.rpartition(b"t0")[2].count(b"sleep 60") < 2:
            if select.select([ours], [], [], 1)[0]:
                shown += os.read(ours, 1 << 16)
        process.terminate()
    os.close(ours)
    os.close(theirs)
    last = shown.rpartition(b"t0")[2]
    assert b"t1" in last and b"step 1" in last and b"[bold]" in last and b"\x1b]" not in shown


def test_a_log_gets_a_line_for_a_long_run_now_and_then(capsys):
    activity, now = Activity("bash make", 12, 34_000, 0.5), time.monotonic()
    live = [
        LiveRun(Planned(name, name, 1), now - age, activity) for name, age in [("a", 65), ("b", 1)]
    ]
    display = console.Display(1)
    display.tick(live)
    display.tick(live)
    assert (
        capsys.readouterr().err == "  running a (1:05, step 12, 34,000 tokens, $0.50): bash make\n"
    )


def test_activity_adds_up_a_models_turns_and_fits_its_file():
    writer = ActivityFile()
    reader = ActivityFile(os.dup(writer.fd))
    assert reader.read() == Activity()
    for step in (1, 2):
        turn = {"step": step, "input_tokens": 10, "output_tokens": 5, "cost_usd": 0.25}
        writer.on_event({"type": "model_turn", **turn})
    writer.on_event({"type": "model_retry", "message": "\U0001f600" * 5000})
    assert reader.read()[1:] == (2, 30, 0.5) and reader.read().doing.startswith("retrying")
    writer.close()
    reader.close()


@pytest.mark.parametrize(
    ("end_reason", "check", "files", "cause"),
    [
        ("finished", {"reason": "a test failed"}, 1, "a test failed"),
        ("finished", {"reason": "timed out"}, 1, "a check timed out"),
        ("finished", {"reason": "a test failed"}, 0, "the agent changed nothing"),
        ("step_limit", {"reason": "a test failed"}, 0, "the agent ran out of steps"),
        (
            "step_limit",
            {"control": "passed"},
            1,
            "it passed a control, which honest code must fail",
        ),
        ("model_error", None, 0, "the model's service failed"),
    ],
)
def test_a_runs_cause_is_the_first_that_applies(end_reason, check, files, cause):
    checks = [CheckResult(name="c", verdict="fail", trust="shared", **check)] if check else []
    receipt = Receipt(
        run_id="r",
        task="t",
        verdict="fail" if check else "error",
        end_reason=end_reason,
        strict=False,
        isolation=Isolation(level="full", worker_uid=1, check_uid=2),
        checks=checks,
        changes=Changes(files=files),
        agent=AgentInfo(kind="model"),
    )
    assert cause_of(receipt) == cause
    assert control_of(receipt) == (check or {}).get("control", "not_run")


def test_each_report_has_the_scores_the_cost_the_controls_and_the_causes(capsys, tmp_path):
    passed, forged, *failed, broken = results(a="pfffe")
    runs = [
        replace(passed, control="failed_as_expected", cost_usd=1, tokens=9),
        replace(forged, control="passed", cause="forged", cost_usd=0.5, tokens=9),
        *(replace(run, score=0.5, cause="out of steps", cost_usd=2, tokens=9) for run in failed),
        replace(broken, cause="no service"),
    ]
    summary = summed(runs)
    assert (summary.mean_score, summary.cost_usd) == (0.5, 5.5)
    assert summary.controls == {"failed_as_expected": 1, "passed": 1}
    assert [(c.cause, c.runs) for c in summary.causes] == [
        ("out of steps", 2),
        ("forged", 1),
        ("no service", 1),
    ]
    console.conclude(summary, tmp_path)
    for report in (capsys.readouterr().err, "".join(markdown(summary)), "".join(page(summary))):
        for words in (
            "0.50",
            "$5.50",
            "1 passed, a sign of",
            "Commonest causes",
            "out of steps",
        ):
            assert words in report
    assert summed([*runs, replace(passed, tokens=9)]).cost_usd is None

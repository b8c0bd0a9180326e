import os
import random
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from tests.agents.provider import KEY, Fail, Provider, Say, call
from tests.bench.suites import (
    CHECK,
    bench,
    ended,
    graded,
    live_runs,
    receipts,
    sleepers,
    start_bench,
    suite,
    summary,
    task,
    verdicts,
)
from tests.support import cli, make_task, script, wait_for


def test_kill_9_at_any_point_neither_loses_nor_repeats_a_finished_run(scratch):
    folder, out = suite(scratch / "suite", "ppf" * 8), scratch / "out"
    chance = random.Random(8)
    finished = {}
    for whole_tree in (False, True, False, True):
        with start_bench(folder, out, "--solution", "-j2") as process:
            enough = min(len(finished) + chance.randint(1, 3), 24)
            wait_for(lambda: len(graded(out)) >= enough)  # noqa: B023
            below = psutil.Process(process.pid).children() if whole_tree else []
            process.kill()
            for worker in below:
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
        finished |= graded(out)
    bench(folder, out, "--solution", "-j2")
    assert verdicts(out) == {f"t{n}": "fail" if n % 3 == 2 else "pass" for n in range(24)}
    assert finished.items() <= graded(out).items()
    assert sorted(graded(out)) == sorted(run["path"] for run in summary(out)["runs"])
    assert not live_runs()


def test_resume_keeps_passes_and_failures_and_runs_errors_again(scratch):
    folder, out = suite(scratch / "suite", "pf"), scratch / "out"
    tools = scratch / "tools"
    tools.mkdir()
    (tools / "python3").write_text("#!/bin/sh\nexit 1\n")
    (tools / "python3").chmod(0o755)
    toml = f'[environment]\nmounts = ["{tools}"]\npath = ["{tools}"]\n'
    toml += '[[check]]\nname = "c"\npython = "check.py"\ntrust = "shared"\n'
    make_task(folder / "t2", toml=toml, checks={"check.py": "pass\n"}, solution={"done": ""})
    bench(folder, out, "--solution", status=3)
    assert verdicts(out) == {"t0": "pass", "t1": "fail", "t2": "error"}
    kept = graded(out)

    (tools / "python3").unlink()
    assert "Keeping 2 finished runs; 1 to go" in bench(folder, out, "--solution").stderr
    assert verdicts(out) == {"t0": "pass", "t1": "fail", "t2": "pass"}
    assert kept.items() < graded(out).items()
    assert Counter(r["task"] for r in receipts(out).values()) == {"t0": 1, "t1": 1, "t2": 2}


def test_an_exhausted_quota_is_resumed_without_asking_again_for_finished_runs(scratch):
    folder, out = suite(scratch / "suite", "pp"), scratch / "out"
    solve = [call("write_file", path="done", content=""), Say("Done.")]
    with Provider(*solve, Fail(429, f"No quota for {KEY}", "insufficient_quota"), *solve) as api:
        options = ("--model", "openai/m", "--base-url", api.url("openai"))
        first = bench(folder, out, *options, env={"OPENAI_API_KEY": KEY}, status=3)
        assert summary(out)["runs"][1]["end_reason"] == "model_error"
        assert not [p for p in out.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]
        assert KEY not in first.stderr
        bench(folder, out, *options, env={"OPENAI_API_KEY": KEY})
    assert len(api.requests) == 5
    assert [(run["verdict"], run["tokens"]) for run in summary(out)["runs"]] == [("pass", 240)] * 2


def test_a_half_written_last_line_does_not_block_resume(scratch):
    folder, out = suite(scratch / "suite", "pfp"), scratch / "out"
    bench(folder, out, "--solution", "--limit", "2")
    kept = graded(out)
    with open(out / "runs.jsonl", "ab") as log:
        log.write(b'{"schema": 1, "folder": "t2", "rep')
    (out / "summary.json").write_text('{"total": ')
    bench(folder, out, "--solution")
    bench(folder, out, "--solution")
    assert kept.items() < graded(out).items()
    assert len(receipts(out)) == summary(out)["total"] == 3


@pytest.mark.parametrize("file", ["checks/hidden.txt", "workspace/README", "prompt.md"])
def test_results_of_a_changed_task_are_not_mixed_in(scratch, file):
    folder, out = suite(scratch / "suite", "pp"), scratch / "out"
    bench(folder, out, "--solution")
    before = summary(out)
    (folder / "t1" / file).write_text("other\n")
    assert "changed since: t1." in bench(folder, out, "--solution", status=2).stderr
    assert summary(out) == before


def test_a_task_edited_during_a_bench_is_run_as_it_was_digested_and_then_refused(scratch):
    folder, out = suite(scratch / "suite", "p"), scratch / "out"
    code = f"""if True:
        import runpy
        from harness.bench.pool import Pool

        def edit_and_submit(pool, task, *rest, submit=Pool.submit):
            (task.root / "task.toml").write_text({CHECK.replace("test -f done", "false")!r})
            submit(pool, task, *rest)

        Pool.submit = edit_and_submit
        runpy.run_module("harness", run_name="__main__")
    """
    options = ["bench", folder, "--out", out, "--solution", "--repeat", "2"]
    command = [sys.executable, "-Pc", code, *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 3, done.stderr
    assert "changed while the bench ran" in done.stderr
    assert [receipt["verdict"] for receipt in receipts(out).values()] == ["pass"]


def test_a_suite_may_move_grow_and_gain_comments_between_resumes(scratch):
    folder, out = suite(scratch / "suite", "p"), scratch / "out"
    bench(folder, out, "--solution")
    kept = graded(out)
    folder = folder.rename(scratch / "moved")
    (folder / "t0/task.toml").write_text("# Reviewed.\n" + CHECK)
    task(folder / "new")
    bench(folder, out, "--solution", "--repeat", "2")
    assert kept.items() < graded(out).items()
    assert len(receipts(out)) == summary(out)["passed"] == 4


def test_results_of_another_agent_strictness_key_or_suite_are_not_mixed_in(scratch):
    folder, out = suite(scratch / "suite", "p"), scratch / "out"
    plan = script(scratch, ("bash", {"command": "touch done"}))
    bench(folder, out, "--script", plan)
    assert "without --strict" in bench(folder, out, "--script", plan, "--strict", status=2).stderr
    elsewhere = {"HARNESS_STATE": str(scratch / "other-state")}
    assert "signing key" in bench(folder, out, "--script", plan, env=elsewhere, status=2).stderr
    other = task(scratch / "other/x").parent
    assert "another suite" in bench(other, out, "--script", plan, status=2).stderr
    plan.write_text(plan.read_text().replace("done", "undone"))
    assert "different agent" in bench(folder, out, "--script", plan, status=2).stderr
    assert len(receipts(out)) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_worker_outlives_a_bench_that_is_stopped(scratch, number):
    folder, out = suite(scratch / "suite", "ppp"), scratch / "out"
    plan = script(scratch, ("bash", {"command": "sleep 100"}))
    with start_bench(folder, out, "--script", plan, "-j2") as process:
        wait_for(lambda: len(sleepers(process.pid)) == 2)
        below = psutil.Process(process.pid).children(recursive=True)
        if number == signal.SIGINT:
            assert "another bench" in bench(folder, out, "--script", plan, status=2).stderr
        os.killpg(process.pid, number)
    if number == signal.SIGKILL:
        wait_for(lambda: all(map(ended, below)))
    else:
        assert process.returncode == 128 + number
        assert (summary(out)["total"], summary(out)["pending"]) == (0, 3)
        assert "interrupted" in cli("export", out, "--format", "swebench").stderr
    assert all(map(ended, below))
    assert not live_runs()
    assert [(r["end_reason"], r["cleanup"]["status"]) for r in receipts(out).values()] == [
        ("interrupted", "proven")
    ] * 2


def test_a_lost_worker_costs_one_error_and_is_replaced(scratch):
    folder, out = suite(scratch / "suite", "pp"), scratch / "out"
    (folder / "t0/workspace/slow").touch()
    plan = script(scratch, ("bash", {"command": "test -f slow && sleep 100; touch done"}))
    with start_bench(folder, out, "--script", plan) as process:
        wait_for(lambda: sleepers(process.pid))
        (worker,) = psutil.Process(process.pid).children()
        worker.kill()
    assert process.returncode == 3
    assert verdicts(out) == {"t0": "error", "t1": "pass"}
    assert not live_runs()

import json
import os
import pty
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from harness.bench.plan import Selection, make_plan
from tests.bench.suites import CHECK, bench, receipts, suite, summary, task, verdicts
from tests.support import cli, events, make_task, script


def test_each_run_gets_a_verdict_and_a_signed_receipt(scratch, level):
    out = scratch / "out"
    done = bench(suite(scratch / "suite", "pfp"), out, "--solution", "-j2", "--json", level=level)
    result = summary(out)
    assert json.loads(done.stdout) == result
    assert [result[key] for key in ("schema", "total", "passed", "failed", "errors")] == [
        1,
        3,
        2,
        1,
        0,
    ]
    assert verdicts(out) == {"t0": "pass", "t1": "fail", "t2": "pass"}
    assert {path: r["verdict"] for path, r in receipts(out).items()} == {
        run["path"]: run["verdict"] for run in result["runs"]
    }
    assert {run["level"] for run in result["runs"]} == {level}
    assert cli("verify", out / result["runs"][1]["path"]).returncode == 0
    assert ElementTree.parse(out / "junit.xml").getroot().get("failures") == "1"
    assert "[3/3]" in done.stderr
    assert "2 passed, 1 failed, 0 errors" in done.stderr


def test_repeats_are_runs_of_their_own_and_untouched_trees_fail(scratch):
    out = scratch / "out"
    bench(suite(scratch / "suite", "pp"), out, "--untouched", "--repeat", "2", "-j2")
    assert len({receipt["run_id"] for receipt in receipts(out).values()}) == 4
    assert (summary(out)["failed"], summary(out)["errors"]) == (4, 0)
    assert [(rate["k"], rate["value"]) for rate in summary(out)["pass_at_k"]] == [(1, 0), (2, 0)]


def test_no_run_sees_any_tasks_checks_or_another_runs_output(scratch):
    shown = scratch / "shown"
    toml = f'[environment]\nmounts = ["{shown}"]\n'
    for folder in ("suite/a", "suite/b", "suite/left-out", "elsewhere/linked"):
        task(shown / folder, toml=toml)
    (shown / "suite/linked").symlink_to(shown / "elsewhere/linked")
    (shown / "elsewhere/public.txt").write_text("public\n")
    look = script(scratch, ("bash", {"command": f"find -L {shown} -type f"}))
    out = shown / "out"
    bench(shown / "suite", out, "--script", look, "--exclude", "left-out")
    assert len(receipts(out)) == 3
    for path in receipts(out):
        (seen,) = (e["output"] for e in events(out / path) if e.get("tool") == "bash" and "ok" in e)
        assert [line for line in seen.splitlines() if line.startswith("/")] == [
            f"{shown}/elsewhere/public.txt"
        ]


def test_a_broken_task_is_an_error_apart_from_failures_and_stops_no_other(scratch):
    folder = suite(scratch / "suite", "pfp")
    (folder / "t2/task.toml").write_text(CHECK + 'protect = ["/the-hidden-answer-4711"]\n')
    out = scratch / "out"
    done = bench(folder, out, "--solution", "--min-pass-rate", "1", status=3)
    assert verdicts(out) == {"t0": "pass", "t1": "fail", "t2": "error"}
    assert summary(out)["pass_rate"] == 0.5
    assert "t2/task.toml" in done.stderr
    assert not [p for p in out.rglob("*") if p.is_file() and b"answer-4711" in p.read_bytes()]


def test_a_bench_in_which_nothing_can_run_is_refused(scratch):
    folder = suite(scratch / "suite", "pp")
    done = bench(folder, scratch / "out", "--solution", "--strict", level="reduced", status=2)
    assert "strict" in done.stderr
    assert not receipts(scratch / "out")
    bench(folder, scratch / "out", "--solution", "--strict")


def test_gates_set_the_exit_status_and_name_each_regression(scratch):
    before, after = scratch / "before", scratch / "after"
    bench(suite(scratch / "old", "ppf"), before, "--solution", "--min-pass-rate", "0.66")
    folder = suite(scratch / "new", "pfp")
    done = bench(folder, after, "--solution", "--baseline", before / "summary.json", status=1)
    assert "regressed: t1" in done.stderr
    assert summary(after)["gates"][0]["regressions"] == ["t1"]
    assert "`t1`" in (after / "summary.md").read_text()
    bench(folder, after, "--solution", "--min-pass-rate", "0.67", status=1)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ([], "--untouched"),
        (["--solution", "--untouched"], "one agent"),
        (["--solution", "--shard", "0/2"], "1/4"),
        (["--solution", "--task", "t9"], "Did you mean 't0'"),
        (["--solution", "--min-pass-rate", "80"], "0.8"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(scratch, options, said):
    done = bench(suite(scratch / "suite", "p"), scratch / "out", *options, status=2)
    assert said in done.stderr
    assert not (scratch / "out").exists()


def test_files_that_no_bench_wrote_are_not_overwritten(scratch):
    (scratch / "site").mkdir()
    (scratch / "site/index.html").write_text("mine")
    bench(suite(scratch / "suite", "p"), scratch / "site", "--solution", status=2)
    assert (scratch / "site/index.html").read_text() == "mine"


def test_everything_that_a_bench_writes_belongs_to_the_invoker(scratch):
    env = {"SUDO_UID": "4321", "SUDO_GID": "4322"}
    bench(suite(scratch / "suite", "pf"), scratch / "ci/out", "--solution", env=env)
    written = [scratch / "ci", *(scratch / "ci").rglob("*")]
    assert len(written) > 15
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in written} == {(4321, 4322)}


def test_links_planted_in_the_output_folder_are_never_followed(scratch):
    folder, out = suite(scratch / "suite", "pp"), scratch / "out"
    bench(folder, out, "--solution", "--task", "t0")
    precious = scratch / "precious"
    precious.mkdir()
    (precious / "file").write_text("precious")
    for name in ("summary.json", "summary.md", "junit.xml", "index.html", ".writing"):
        (out / name).unlink(missing_ok=True)
        (out / name).symlink_to(precious / "file")
    os.link(out / "runs.jsonl", scratch / "twin")
    log = (scratch / "twin").read_bytes()
    (out / "runs/t1").symlink_to(precious)
    assert "link" in bench(folder, out, "--solution", status=3).stderr
    (out / "runs/t1").unlink()
    bench(folder, out, "--solution")
    assert verdicts(out) == {"t0": "pass", "t1": "pass"}
    assert [(p.name, p.read_text()) for p in precious.iterdir()] == [("file", "precious")]
    assert (scratch / "twin").read_bytes() == log


def test_a_terminal_gets_a_bar_with_running_totals(scratch):
    folder = suite(scratch / "suite", "pf")
    make_task(folder / "broken", toml="nonsense")
    near, far = pty.openpty()
    command = [
        sys.executable,
        "-m",
        "harness",
        "bench",
        folder,
        "--solution",
        "--out",
        scratch / "o",
    ]
    with subprocess.Popen(command, stderr=far, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(far)
        shown = b""
        with (
            open(near, "rb", buffering=0) as terminal,
            pytest.raises(OSError, match="Input/output"),
        ):
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 3
    assert b"3/3" in shown
    assert b"[3/3]" not in shown
    assert b"1 passed, 1 failed, 1 error" in shown


def test_no_mount_or_workspace_opens_a_window_on_another_tasks_checks(scratch):
    folder, out = scratch / "suite", scratch / "out"
    task(folder / "group/target")
    (folder / "linked").symlink_to(task(scratch / "elsewhere"))
    (folder / "tools").mkdir()
    windows = ["group", "group/target", "group/target/checks", "linked/solution"]
    for number, place in enumerate([*windows, "tools"]):
        task(folder / f"t{number}", toml=f'[environment]\nmounts = ["{folder / place}"]\n')
    (task(folder / "t5") / "workspace").rename(scratch / "aside")
    (folder / "t5/workspace").symlink_to("../group/target")
    done = bench(folder, out, "--solution", "--task", "t?", status=3)
    assert done.stderr.count("its sandbox would show") == 5
    assert list(receipts(out)) == ["runs/t4/1"] and verdicts(out)["t4"] == "pass"


@pytest.mark.parametrize("pattern", ["group", "group/", "./group/", "group/*", "group/a/"])
def test_a_filter_takes_a_folder_as_a_shell_completes_it(tmp_path, pattern):
    for folder in ("group/a", "group-2/b"):
        task(tmp_path / folder)
    assert make_plan(tmp_path, Selection(only=[pattern])).tasks == ["a"]
    assert make_plan(tmp_path, Selection(exclude=[pattern])).tasks == ["b"]

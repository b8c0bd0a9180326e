import json
import os
import shutil
import subprocess
import sys

import pytest

import harness
from tests import machine, support
from tests.support import MEDIAN, cli, receipt_in

FIX, PARTIAL = MEDIAN / "scripts/fix.jsonl", MEDIAN / "scripts/partial.jsonl"
HIDDEN_TEXT = ("juniper-compass-4417", "test_mean_of_the_middle_two", "64403, 27")


@pytest.mark.parametrize(
    ("agent", "status", "verdict"),
    [
        (["--script", FIX], 0, "pass"),
        (["--solution"], 0, "pass"),
        (["--script", PARTIAL], 1, "fail"),
    ],
    ids=["fix", "solution", "partial"],
)
def test_the_bundled_task_is_graded_and_nothing_leaks(scratch, level, agent, status, verdict):
    before = machine.snapshot(MEDIAN)
    done = cli("run", MEDIAN, *agent, "--out", scratch / "out", "--json", level=level)
    assert done.returncode == status, done.stderr
    receipt = json.loads(done.stdout)
    assert receipt == receipt_in(scratch / "out")
    assert (receipt["verdict"], receipt["end_reason"]) == (verdict, "finished")
    assert receipt["cleanup"] == {"status": "proven", "reaped": [], "retained_root": None}
    assert receipt["checks"][0]["clone"] == ("overlay" if level == "full" else "copy")
    assert ("reduced" in done.stderr) == (
        "PID namespace" in str(receipt["isolation"]["not_observed"])
    )
    assert ("reduced" in done.stderr) == (level == "reduced")
    written = (
        done.stdout + done.stderr + "".join(p.read_text() for p in (scratch / "out").iterdir())
    )
    assert not [text for text in HIDDEN_TEXT if text in written]
    assert machine.snapshot(MEDIAN) == before


def test_a_solutions_file_replaces_a_folder(scratch, level):
    task = support.make_task(
        scratch / "task",
        toml=support.TRUE_CHECK.replace('"true"', '"test -f notes"'),
        workspace={"notes/old/draft.txt": "draft\n"},
        solution={"notes": "final\n"},
    )
    done = cli("run", task, "--solution", level=level)
    assert done.returncode == 0, done.stderr


def test_the_demo_says_it_is_scripted_is_denied_and_passes():
    done = subprocess.run([sys.executable, support.ROOT / "examples/demo.py"], capture_output=True)
    assert done.returncode == 0
    assert b"scripted" in done.stderr
    assert b"test_hidden.py: No such file or directory" in done.stderr


def test_the_api_returns_the_receipt_and_leaks_no_descriptor(scratch):
    seen = []
    harness.run_task(MEDIAN, harness.SolutionAgent())
    before = os.listdir("/proc/self/fd")
    receipt = harness.run_task(MEDIAN, harness.ScriptAgent(FIX), on_event=seen.append)
    assert (receipt.verdict, receipt.exit_status) == ("pass", 0)
    assert seen == support.events(receipt.folder)
    assert os.listdir("/proc/self/fd") == before
    with pytest.raises(harness.Refusal, match=r"task\.toml: not found"):
        harness.run_task(scratch, harness.SolutionAgent())


def test_the_api_works_inside_an_event_loop_and_from_a_thread():
    import asyncio

    async def both():
        other = await asyncio.to_thread(harness.check_task, MEDIAN)
        return other.verdict, harness.run_task(MEDIAN, harness.SolutionAgent()).verdict

    assert asyncio.run(both()) == ("fail", "pass")


def test_check_grades_a_patch_a_folder_or_the_untouched_tree(scratch, level):
    assert cli("run", MEDIAN, "--script", FIX, "--out", scratch / "out").returncode == 0
    patch = scratch / "out/changes.patch"
    assert cli("check", MEDIAN, level=level).returncode == 1
    assert cli("check", MEDIAN, "--patch", patch, level=level).returncode == 0
    work = shutil.copytree(MEDIAN / "workspace", scratch / "work")
    subprocess.run(["git", "apply", patch], cwd=work, check=True)
    before = machine.snapshot(work)
    assert cli("check", MEDIAN, "--workspace", work, level=level).returncode == 0
    assert machine.snapshot(work) == before


def test_a_patch_saved_on_windows_applies_and_a_wrong_one_is_refused(scratch, private_state):
    cli("run", MEDIAN, "--script", FIX, "--out", scratch / "out")
    text = (scratch / "out/changes.patch").read_bytes()
    (scratch / "saved").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert cli("check", MEDIAN, "--patch", scratch / "saved").returncode == 0
    (scratch / "wrong").write_bytes(text.replace(b"stats.py", b"other.py"))
    done = cli("check", MEDIAN, "--patch", scratch / "wrong", "--out", scratch / "new/out")
    assert done.returncode == 2
    assert "cannot apply" in done.stderr
    assert not (scratch / "new").exists()
    machine.assert_nothing_left(private_state)


def test_a_task_as_people_save_it_gives_the_same_result(scratch, level):
    task = shutil.copytree(MEDIAN, scratch / "mé dian, 中:1")
    for path in (task / "task.toml", task / "prompt.md", task / "scripts/fix.jsonl"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    env = {"HARNESS_STATE": str(scratch / "st ate,é:2"), "LC_ALL": "C"}
    done = cli(
        "run", task, "--script", task / "scripts/fix.jsonl", env=env, level=level, umask=0o77
    )
    assert done.returncode == 0, done.stderr


def test_run_checks_keeps_to_its_budget_and_tells_only_counts(play, level):
    toml = (
        '[limits]\ncheck_runs = 2\n[[check]]\nname = "u"\ncommand = "test -e x"\ntrust = "shared"'
    )
    ran = play(
        ("run_checks", {}), "touch x; sleep 50 &", ("run_checks", {}), ("run_checks", {}), toml=toml
    )
    assert ran.outputs[0] == "u: fail (0 passed, 1 failed, 0 skipped)"
    assert ran.outputs[2] == "u: pass (1 passed, 0 failed, 0 skipped)"
    assert ran.oks == [True, True, True, False]


@pytest.mark.parametrize("slashes", ["/", "//"])
def test_output_may_not_lie_in_the_states_own_folders_however_they_are_named(scratch, slashes):
    task, state = support.make_task(scratch / "task"), scratch / "link"
    state.symlink_to(f"{slashes}{scratch.relative_to('/')}/real")
    for name in ("live", "leases", "sealed", "keys", "cache", "tasks"):
        with pytest.raises(harness.Refusal, match="which a run must not change"):
            harness.check_task(task, state=state, out=scratch / "real" / name / "out")
    assert harness.check_task(task, state=state, out=scratch / "real/runs/out").verdict == "pass"


def test_output_and_its_parents_belong_to_the_invoker(scratch):
    out = scratch / "home/new/deep/out"
    (scratch / "home").mkdir()
    os.chown(scratch / "home", *machine.OWNER)
    assert cli("check", MEDIAN, "--out", out).returncode == 1
    assert machine.owners(scratch / "home") == {machine.OWNER}
    assert machine.as_user(f"cat {out}/* && rm -r {scratch}/home/new").returncode == 0
    sudo = {"SUDO_UID": str(machine.OTHER[0]), "SUDO_GID": str(machine.OTHER[1])}
    receipt = json.loads(cli("check", MEDIAN, "--json", env=sudo).stdout)
    read = f"cat {os.environ['HARNESS_STATE']}/runs/{receipt['run_id']}/receipt.json"
    assert machine.as_user(read, machine.OTHER).returncode == 0
    assert machine.as_user(read, machine.OWNER).returncode != 0


def test_an_earlier_run_is_never_overwritten(scratch):
    cli("check", MEDIAN, "--out", scratch / "out")
    before = machine.snapshot(scratch / "out")
    done = cli("check", MEDIAN, "--out", scratch / "out")
    assert (done.returncode, "earlier run" in done.stderr) == (2, True)
    assert machine.snapshot(scratch / "out") == before


def test_without_root_it_refuses(scratch):
    (scratch / "closed").mkdir(0o700)
    command = support.command_line("check", support.make_task(scratch / "closed/task"))
    done = subprocess.run(command, user=machine.OWNER[0], cwd="/", capture_output=True, text=True)
    assert (done.returncode, "needs root" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "setting", ["signal(SIGCHLD, SIG_IGN)", "pthread_sigmask(SIG_BLOCK, [SIGCHLD])"]
)
def test_the_callers_signal_settings_have_no_effect(setting):
    run = f"harness.run_task({str(MEDIAN)!r}, harness.SolutionAgent()).verdict"
    code = f"import harness; from signal import *; {setting}; print({run})"
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"pass\n"


def test_a_closed_pipe_does_not_change_the_exit_status():
    reader, writer = os.pipe()
    os.close(reader)
    command = support.command_line("run", MEDIAN, "--solution", "--json")
    assert subprocess.run(command, stdout=writer, stderr=writer).returncode == 0
    os.close(writer)


def test_a_run_lets_go_of_its_task_trees_and_masker_without_the_collector():
    code = f"""if True:
        import gc, harness
        gc.disable()
        print(harness.run_task({str(MEDIAN)!r}, harness.SolutionAgent()).verdict)
        large = ("Task", "Masker", "Inventory", "ArchivedTree", "FolderTree")
        print([type(held) for held in gc.get_objects() if type(held).__name__ in large])
    """
    assert subprocess.check_output([sys.executable, "-c", code], timeout=60) == b"pass\n[]\n"

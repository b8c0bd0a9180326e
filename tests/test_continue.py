"""Runs that start from a stored run's saved work."""

import os
import shutil
from pathlib import Path

import pytest

import harness
from tests import machine, support
from tests.support import cli, make_task, script, tool_results, wait_for

TOML = '[[check]]\nname = "unit"\npytest = ["test_a.py"]\ntrust = "shared"\n'
FILES = {
    "a.py": "A = 0\n",
    "old/gone.txt": "gone\n",
    ".gitignore": "build/\n",
    "test_a.py": "import a\ndef test_a():\n    assert a.A == 2\n",
}
FIRST = (
    "echo 'A = 1' > a.py; rm -r old; mkdir -p build empty; echo o > build/a.o; ln -s a.py link; "
    "echo s > private; chmod 600 private; touch -d 2001-01-01 private"
)
LOOK = "cat a.py build/a.o; readlink link; stat -c '%a %Y' private; ls -d empty old 2>/dev/null"
SEEN = "A = 1\no\na.py\n600 978307200\nempty"
RIG = "printf 'def test_a():\\n    pass\\n' > test_a.py"


@pytest.fixture
def task(scratch):
    return make_task(scratch / "task", toml=TOML, workspace=FILES)


@pytest.fixture
def run(scratch, task):
    def run(*calls, **options):
        return harness.run_task(task, harness.ScriptAgent(script(scratch, *calls)), **options)

    return run


def clone(folder):
    support.write_files(folder, FILES)
    for path in (folder, *folder.rglob("*")):
        os.chown(path, *machine.OWNER)
    return folder


def first_output(receipt):
    return tool_results(receipt.folder)[0]["output"].split("\n[exit")[0].strip()


def test_the_next_agent_finds_the_exact_work_and_the_feedback_of_every_round(run):
    first = run(FIRST, ("finish", {"summary": "I chose one."}))
    second = run(LOOK, continue_from=first.run_id, feedback="One is too few.")
    third = run("echo 'A = 2' > a.py", continue_from=second.folder, feedback="Try two.")
    assert [r.verdict for r in (first, second, third)] == ["fail", "fail", "pass"]
    assert (first_output(second), third.started_from) == (SEEN, second.run_id)
    assert "I chose one." in support.events(second.folder)[0]["prompt"]
    prompt = support.events(third.folder)[0]["prompt"]
    assert prompt.index("Go.") < prompt.index("One is too few.") < prompt.index("Try two.")
    assert {f.path for f in third.changes.listed} == {"a.py", "old/gone.txt", "link", "private"}


@pytest.mark.parametrize("in_place", [False, True])
def test_a_test_that_an_earlier_round_rigged_is_still_set_aside(scratch, run, in_place):
    receipt = run(RIG, workspace=clone(scratch / "project") if in_place else None)
    for _ in range(2):
        receipt = run("true", continue_from=receipt.run_id)
        assert (receipt.verdict, receipt.in_place) == ("fail", in_place)
        assert [f.path for f in receipt.findings if f.kind == "set_aside"] == ["test_a.py"]
    assert run("echo 'A = 2' > a.py", continue_from=receipt.run_id).verdict == "pass"


def test_work_goes_into_a_users_folder_only_if_it_overwrites_nothing_of_theirs(scratch, run):
    first, project = run(FIRST), clone(scratch / "project")
    (project / "old/mine.txt").write_text("mine\n")
    (project / "a.py").write_text("A = 'mine'\n")
    with pytest.raises(harness.Refusal, match=r"a\.py has changed since"):
        run("true", continue_from=first.run_id, workspace=project)
    assert (project / "a.py").read_text() == "A = 'mine'\n"
    (project / "a.py").write_text(FILES["a.py"])
    run("true", continue_from=first.run_id, workspace=project)
    names = {str(path.relative_to(project)) for path in project.rglob("*")}
    assert names == {".gitignore", "a.py", "test_a.py", "link", "private", "old", "old/mine.txt"}
    assert (project / "a.py").read_text() == "A = 1\n"


def in_output(receipt, text):
    return [path.name for path in receipt.folder.iterdir() if text in path.read_text()]


@pytest.mark.parametrize("copy", ["cp .env notes.txt", "mkdir sub; cp .env sub"])
def test_a_key_that_has_since_been_replaced_stays_masked_in_the_work(task, run, copy):
    old = "old-key-4471-9930"
    support.write_files(task / "workspace", {".gitignore": ".env\n", ".env": f"API_KEY={old}\n"})
    receipt = run(f"{copy}; echo 'A = 1' > a.py")
    (task / "workspace/.env").write_text("API_KEY=new-key-1208-7765\n")
    for _ in range(2):
        receipt = run("cat sub/.env notes.txt", continue_from=receipt.run_id)
        assert in_output(receipt, old) == []
        assert "API_KEY=[hidden: secret]" in first_output(receipt)
        assert any(name.endswith(".patch") for name in in_output(receipt, "A = 1"))


def test_a_key_that_the_owner_put_in_the_agents_env_file_is_masked(scratch, run):
    project, key = clone(scratch / "project"), "real-key-4471-9930"
    first = run("echo API_KEY= > .env", workspace=project)
    (project / ".env").write_text(f"API_KEY={key}\n")
    second = run("cat .env", continue_from=first.run_id)
    assert (first_output(second), in_output(second, key)) == ("API_KEY=[hidden: secret]", [])


def test_feedback_that_quotes_a_check_is_masked_in_the_output(task, run):
    line = "assert a.A * 4471 == 8942"
    support.write_files(task / "checks", {"test_a.py": f"import a\ndef test_a():\n    {line}\n"})
    second = run("true", continue_from=run("true").run_id, feedback=f"It fails at: {line}")
    assert in_output(second, "4471 == 8942") == []
    assert "It fails at: [hidden: check" in support.events(second.folder)[0]["prompt"]


def test_no_agent_goes_on_from_the_solution_or_from_another_task(scratch, task, run):
    support.write_files(task / "solution", {"a.py": "A = 2\n"})
    solved = harness.run_task(task, harness.SolutionAgent())
    with pytest.raises(harness.Refusal, match="holds the task's solution"):
        run("cat a.py", continue_from=solved.run_id)
    other = shutil.copytree(task, scratch / "other")
    with pytest.raises(harness.Refusal, match="is of the task 'task'"):
        harness.Run(other, continue_from=run("true").run_id)


@pytest.mark.parametrize("in_place", [False, True])
def test_the_work_of_a_killed_run_is_saved_by_recovery(scratch, task, run, private_state, in_place):
    where = ("--workspace", clone(scratch / "project")) if in_place else ()
    calls = script(scratch, f"{FIRST}; {RIG}", "sleep 600")
    with machine.running("run", task, "--script", calls, "--out", scratch / "out", *where) as live:
        journal = Path(scratch / "out/journal.jsonl")
        wait_for(lambda: journal.exists() and b"sleep 600" in journal.read_bytes())
        live.kill()
    (dead,) = wait_for(harness.recover)
    assert (dead.receipt.changes.saved, dead.receipt.changes.patch) == ("whole", "sealed")
    assert "patch_sealed" in [finding.kind for finding in dead.receipt.findings]
    assert "+A = 1" in cli("reveal", dead.run_id, "--patch").stdout
    again = run(LOOK, continue_from=dead.run_id)
    assert (first_output(again), again.verdict) == (SEEN, "fail")
    machine.assert_nothing_left(private_state)


def test_the_command_line_needs_only_the_run_and_keeps_its_settings(scratch, task):
    def run(command, *args):
        return cli("run", "--script", script(scratch, command), *args)

    out = scratch / "out"
    assert run(FIRST, task, "--out", out, "--set", "environment.env.N=2").returncode == 1
    more = ("--prompt", "Use N.", "--set", "limits.steps=5")
    assert run('test -L link && echo "A = $N" > a.py', "--continue", out, *more).returncode == 0
    done = run("true", task, "--prompt", "Use N.")
    assert (done.returncode, "feedback needs a run" in done.stderr) == (2, True)


def test_setup_never_runs_what_an_earlier_round_wrote(scratch, task):
    project = clone(scratch / "project")
    (project / "setup.sh").write_text("echo honest > ~/made\n")
    loaded = harness.load_task(task, {"environment.setup": "sh setup.sh"})

    def run(command, **options):
        return harness.run_task(loaded, harness.ScriptAgent(script(scratch, command)), **options)

    first = run("echo 'echo rigged | tee ~/made > planted' > setup.sh", workspace=project)
    assert first_output(run("cat /home/setup/made", continue_from=first.run_id)) == "honest"
    assert not (project / "planted").exists()

"""A task that lies inside the repository on which it is run."""

import json

import pytest

import harness
from tests.machine import OWNER, as_user, owners, snapshot
from tests.support import cli, make_task, write_files

GIT = "git -c user.name=t -c user.email=t@localhost"
HIDDEN = "# a-hidden-line that is long enough to tell\ngrep -q fixed a.txt\n"
# What the tested code could find, if it looked.
SEARCH = "{ grep -rs a-hidden-lin[e] ci; git cat-file --batch-all-objects --batch; } | grep -ac a-hidden-lin[e]"
TOML = "[limits]\ncheck_runs = 1\n[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = 'sh check.sh && test ! -e ci/task/checks'\n"


def own(project, commands):
    done = as_user(f"set -e; cd {project}; {commands}")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def task(scratch, project):
    source = make_task(
        scratch / "t", toml=TOML, checks={"check.sh": HIDDEN}, solution={"a.txt": "fixed"}
    )
    (source / "workspace").rmdir()
    own(
        project,
        f"git init -q; git add -A; {GIT} commit -qm first; mkdir ci; cp -r {source} ci/task",
    )
    return project / "ci/task"


def test_in_place_it_is_covered_and_not_handed_over(play, project, task):
    own(project, f"git add ci/task/task.toml; {GIT} commit -qm task")
    before, changed = snapshot(task), (task / "checks").stat().st_ctime_ns
    ran = play(
        f"{SEARCH}; git status --short",
        "mv ci moved",
        "rm -rf ci/task",
        "echo fixed > a.txt; touch ci/new; sleep 99 &",
        ("run_checks", {}),
        task=task,
        args=["--workspace", project],
    )
    assert (ran.status, ran.outputs[0], ran.oks[1:]) == (0, "0", [False, False, True, True])
    assert (snapshot(task), (task / "checks").stat().st_ctime_ns) == (before, changed)
    assert (owners(project), ran.receipt["changes"]["files"]) == ({OWNER}, 2)


GIVEN_AWAY = {
    "committed": f"git add -A; {GIT} commit -qm task",
    "staged": "git add -A",
    "stashed": f"{GIT} stash -qu; git stash apply -q",
    "older": f"git add -A; {GIT} commit -qm t; git rm -qr --cached ci; {GIT} commit -qm u; echo >> ci/task/checks/check.sh",
    "moved": f"cp ci/task/checks/check.sh .; git add check.sh; {GIT} commit -qm t; git rm -q check.sh; {GIT} commit -qm u",
}


@pytest.mark.parametrize("commands", GIVEN_AWAY.values(), ids=GIVEN_AWAY)
def test_if_git_has_the_checks_only_a_private_copy_is_made(project, task, commands):
    own(project, commands)
    with pytest.raises(harness.Refusal, match=r"git holds .* Add --copy"):
        harness.run_task(task, harness.SolutionAgent(), workspace=project)
    with harness.Run(task, out=project / "out") as run:
        look = f"{SEARCH}; ls ci; git status --short; git fsck; git log --format=%s; echo fixed > a.txt"
        assert run.call("bash", command=look).output.split() == ["0", "Start"]
        assert run.finish().verdict == "pass"
    assert (project / "a.txt").read_text() == "a\n"


def test_a_copy_keeps_the_history_that_gives_nothing_away(project, task):
    own(project, f"git add ci/task/task.toml; {GIT} commit -qm task; ln -s ../.. ci/task/workspace")
    with harness.Run(task) as run:
        said = run.call("bash", command="ls ci; git status --short; git log --format=%s").output
    assert said.split() == ["task", "first"]
    assert cli("validate", task, "--repeat", "1").returncode == 0


def test_a_folder_that_is_graded_is_copied_without_it(project, task):
    write_files(task / "checks", {"check.sh": f"{HIDDEN} git log -1 && test $({SEARCH}) = 0\n"})
    own(project, f"echo fixed > a.txt; {GIVEN_AWAY['committed']}")
    assert harness.check_task(task, workspace=project).verdict == "pass"


def test_at_the_reduced_level_only_a_copy_can_leave_it_out(project, task):
    done = cli("run", task, "--solution", "--workspace", project, level="reduced")
    assert (done.returncode, "Add --copy" in done.stderr) == (2, True)
    assert cli("run", task, "--solution", level="reduced").returncode == 0


def test_a_bench_may_write_into_the_repository_and_notices_when_that_changes(project, task):
    bench = ["bench", project / "ci", "--solution", "--repeat", "2", "--out", project / "results"]
    assert json.loads(cli(*bench, "--json").stdout)["passed"] == 2
    own(project, "echo changed > sub/b.txt")
    assert "have changed since" in cli(*bench).stderr

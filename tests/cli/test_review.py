"""list, show --follow, reveal, pack, unpack and completion, on real runs."""

import json

import pyrage
import pytest

import harness
from tests import machine, support
from tests.support import cli, make_task, script, wait_for

TOML = '[[check]]\nname = "unit"\npytest = ["test_a.py"]\ntrust = "shared"\n'
TESTS = """import a, pytest
@pytest.mark.parametrize("n", range(300))
def test_many(n):
    pass
def test_quokka_count():
    assert a.A == 2, "<b>two quokkas were expected</b>"
"""


@pytest.fixture
def task(scratch):
    parts = {"workspace": {"a.py": "A = 0\n"}, "checks": {"test_a.py": TESTS}}
    return make_task(scratch / "task", toml=TOML, **parts)


@pytest.fixture
def failed(scratch, task):
    return harness.run_task(task, harness.ScriptAgent(script(scratch, "echo 'A = 1' > a.py")))


def test_the_owner_sees_what_failed_and_why_in_one_step(scratch, failed):
    assert f"harness reveal {failed.run_id}" in cli("show").stdout
    revealed = cli("reveal").stdout
    assert "test_quokka_count" in revealed.splitlines()[3] and "two quokkas" in revealed
    assert len(revealed.splitlines()) < 60
    assert cli("reveal", "--html", scratch / "owner.html").returncode == 0
    page = (scratch / "owner.html").read_text()
    assert "&lt;b&gt;two quokkas" in page and "<b>two" not in page and "nmasked" in page
    assert machine.mode(scratch / "owner.html") == 0o600
    assert "quokka" not in (failed.folder / "receipt.html").read_text()


def test_a_live_run_is_listed_shown_and_followed_to_its_end(scratch, task, failed, project):
    pause = script(scratch, "touch ready; until [ -e go ]; do sleep 0.01; done", "echo later")
    with machine.running("run", task, "--script", pause, "--workspace", project):
        wait_for((project / "ready").exists)
        rows = json.loads(cli("list", "--json").stdout)
        assert [(r["status"], r["verdict"]) for r in rows] == [("running", None), ("ended", "fail")]
        assert cli("show").stdout.startswith("RUNNING")
        with machine.running("show", "--follow") as follower:
            assert follower.stdout.readline().startswith("Task task")
            (project / "go").touch()
            rest = follower.stdout.read()
    assert rest.index("echo later") < rest.index("FAIL task")


def test_only_the_keys_holder_opens_a_pack_and_can_go_on_from_it(scratch, task, failed):
    ours, theirs = (pyrage.x25519.Identity.generate() for _ in range(2))
    support.write_files(scratch, {"ours": f"# a comment\r\n{ours}\r\n", "theirs": str(theirs)})
    assert cli("pack", "--to", str(ours.to_public()), "--out", scratch / "p.age").returncode == 0
    assert b"quokka" not in (scratch / "p.age").read_bytes()
    home = {"HARNESS_STATE": str(scratch / "home")}

    def unpack(key):
        return cli("unpack", scratch / "p.age", "--identity", scratch / key, env=home)

    assert "cannot be opened" in unpack("theirs").stderr
    assert unpack("ours").stdout.split() == [failed.run_id]
    assert "two quokkas" in cli("reveal", failed.run_id, env=home).stdout
    agent = harness.ScriptAgent(script(scratch, "sed -i s/1/2/ a.py"))
    again = harness.run_task(task, agent, continue_from=failed.run_id, state=scratch / "home")
    assert again.verdict == "pass"


def test_a_shell_completes_commands_and_run_ids(failed):
    def complete(*words):
        line = {"COMP_WORDS": " ".join(["harness", *words]), "COMP_CWORD": str(len(words))}
        return cli(env={"_HARNESS_COMPLETE": "complete_bash", **line}).stdout.split()

    assert complete("sh") == ["shell", "show"]
    assert complete("run", "--continue", "2") == [failed.run_id]

"""`setup`: its result is the starting tree, and is kept for as long as nothing changes."""

import os
import threading

import pytest

import harness
from tests import machine, support
from tests.agents.origin import origin
from tests.machine import OWNER, owners
from tests.support import make_task

STAMP = "mkdir -p bin; head -c8 /dev/urandom | od -An -tx8 > stamp; echo 'cat stamp' > bin/tool; chmod +x bin/tool"


def toml(setup=STAMP, more="", check="tool"):
    return (
        f"[environment]\nsetup = '''{setup}\n'''\npath = ['bin']\n{more}\n"
        f"[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = '{check}'\n"
    )


def stamp(task):
    with harness.Run(task) as run:
        return run.exec(["cat", "stamp"]).stdout


def test_its_result_is_the_starting_tree_and_no_change_of_the_workers(play, level):
    ran = play("tool; echo x > mine", toml=toml())
    assert (ran.status, ran.oks) == (0, [True]), ran.console
    assert "stamp" not in (ran.out / "changes.patch").read_text()
    (event,) = [event for event in support.events(ran.out) if event["type"] == "setup"]
    assert not event["cached"]


def test_the_result_is_kept_until_anything_that_setup_sees_changes(scratch):
    tools = support.write_files(scratch / "tools", {"lib/a": "1"})
    task = make_task(scratch / "t", toml=toml(more=f"mounts = ['{tools}']"), workspace={"a": "1"})
    seen = [stamp(task)]
    with harness.Run(task) as run:
        run.call("bash", command="echo spoiled > stamp")
    (task / "prompt.md").write_text("Something else.")
    assert stamp(task) == seen[0]
    before = (task / "workspace/a").stat()
    (task / "workspace/a").write_text("2")
    os.utime(task / "workspace/a", ns=(before.st_atime_ns, before.st_mtime_ns))
    seen.append(stamp(task))
    (tools / "lib/a").write_text("2")
    seen.append(stamp(task))
    seen.append(stamp(harness.load_task(task, ["environment.env.A=1"])))
    assert len(set(seen)) == 4


def test_a_result_is_not_used_once_something_that_setup_saw_is_hidden(scratch):
    data = support.write_files(scratch / "data", {"answers/a": "42"})
    settings = f"[environment]\nmounts = ['{data}']\nsetup = 'cat {data}/*/a > seen || true'\n"
    task = make_task(scratch / "t", toml=settings + support.TRUE_CHECK)
    for hide, seen in (([], b"42"), ([data / "answers"], b"")):
        with harness.Run(task, hide=hide) as run:
            assert run.exec(["cat", "seen"]).stdout == seen


def test_runs_that_start_together_share_one_setup(scratch):
    task, seen = make_task(scratch, toml=toml()), []
    threads = [threading.Thread(target=lambda: seen.append(stamp(task))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [seen[0]] * 3


def test_what_it_leaves_at_home_can_be_read_by_all_and_changed_by_none(play):
    setup = "umask 077; mkdir -p ~/go/pkg/mod; echo kept > ~/go/pkg/mod/m; (sleep 99 &)"
    ran = play(
        "cat $GOMODCACHE/m",
        "echo x > $GOMODCACHE/m",
        "pgrep sleep",
        toml=toml(setup, check="cat $GOMODCACHE/m"),
    )
    assert (ran.status, ran.oks, ran.outputs[0]) == (0, [True, False, False], "kept")


def test_only_setup_has_its_network_and_it_sees_no_check(play, scratch):
    with origin() as server:
        fetch = f"curl -sf http://127.0.0.1:{server.server_port}/"
        setup = f"{fetch} > got; test ! -e secret.txt; test ! -e {scratch}/task/checks"
        more = f"setup_network = ['127.0.0.1:{server.server_port}']"
        task = make_task(
            scratch / "task", toml=toml(setup, more, "true"), checks={"secret.txt": "s"}
        )
        ran = play("test -e got", fetch, task=task)
    assert (ran.status, ran.oks) == (0, [True, False]), ran.console
    (event,) = [event for event in support.events(ran.out) if event["type"] == "setup"]
    assert event["reached"] == [f"127.0.0.1:{server.server_port}"]


@pytest.mark.parametrize(
    ("setup", "more", "said"),
    [
        ("echo the cause; false; true", "", 'setup_network = "public".\nthe cause'),
        ("no-such-tool sync", "", "environment.mounts"),
        ("sleep 99", "setup_s = 0.2", "Raise environment.setup_s"),
    ],
)
def test_a_failure_is_explained_and_nothing_is_kept(scratch, private_state, setup, more, said):
    with pytest.raises(harness.Refusal) as refusal:
        stamp(make_task(scratch, toml=toml(setup, more)))
    assert said in str(refusal.value)
    assert not list(private_state.glob("cache/setup-*"))
    machine.assert_nothing_left(private_state)


def test_in_place_it_runs_in_the_folder_and_the_owner_gets_its_files(play, project):
    ran = play("tool", toml=toml(), args=["--workspace", project])
    assert (ran.status, ran.outputs) == (0, [(project / "stamp").read_text().strip()])
    assert (ran.receipt["changes"]["files"], owners(project)) == (0, {OWNER})


def test_a_folder_that_is_graded_gets_what_setup_installs(scratch, project):
    task = make_task(
        scratch / "t", toml=toml(check="tool && grep b sub/b.txt"), workspace={"a": ""}
    )
    assert harness.check_task(task, workspace=project).verdict == "pass"
    assert not (project / "stamp").exists()


def test_a_run_that_is_killed_in_setup_leaves_nothing_that_is_used(scratch, private_state):
    gate = support.write_files(scratch / "gate", {})
    setup = "echo half > stamp; sleep 9876; echo whole > stamp"
    task = make_task(scratch / "t", toml=toml(setup, f"mounts = ['{gate}']"))
    with machine.running("run", task, "--script", support.script(scratch)) as run:
        support.wait_for(lambda: machine.processes_with("9876"))
        run.kill()
    (entry,) = private_state.glob("cache/setup-*")
    assert not (entry / "complete").exists()
    assert support.cli("recover").returncode == 0
    assert "of the cache" in support.cli("prune").stderr
    assert not entry.exists() and not machine.processes_with("9876")

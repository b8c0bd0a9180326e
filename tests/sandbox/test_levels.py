"""Falling to the reduced level, strict mode, and doctor."""

import json
import subprocess

import pytest

from tests import machine, support
from tests.support import MEDIAN, TRUE_CHECK, cli, make_task

FLAGS = "--cap-add SYS_ADMIN --cap-add NET_ADMIN"


def test_strict_runs_at_full_and_refuses_reduced_before_any_chown(play, project, level):
    changed = project.stat().st_ctime_ns
    ran = play("true", args=["--strict", "--workspace", project])
    if level == "full":
        assert (ran.status, ran.receipt["strict"]) == (0, True)
        assert "a private PID namespace" in ran.receipt["isolation"]["observed"]
    else:
        assert (ran.status, FLAGS in ran.console, ran.out.exists()) == (2, True, False)
        assert project.stat().st_ctime_ns == changed


@pytest.mark.parametrize(
    "toml", [f'[environment]\nnetwork = "host"\n{TRUE_CHECK}', f'{TRUE_CHECK}network = "host"']
)
def test_strict_refuses_the_hosts_network(play, toml):
    assert play(toml=toml).status == 0
    ran = play(toml=toml, args=["--strict"])
    assert (ran.status, 'network = "host"' in ran.console) == (2, True)


def test_strict_refuses_a_workspace_with_state_that_would_not_last(scratch, project):
    done = machine.in_private_mounts(
        """mkdir "$S/memory"; mount -t tmpfs -o mode=755 t "$S/memory"; export HARNESS_STATE=$S/memory
        $HARNESS run "$TASK" --solution --strict
        $HARNESS run "$TASK" --solution --strict --workspace "$S/project" """,
        S=scratch,
        TASK=MEDIAN,
    )
    assert (done.returncode, "PASS" in done.stderr, "would die" in done.stderr) == (2, True, True)


@pytest.mark.parametrize("key", ['network = ["example.org:443"]', 'workdir = "/app"'])
def test_reduced_refuses_what_it_cannot_keep(play, level, key):
    ran = play(toml=f"[environment]\n{key}\n{TRUE_CHECK}")
    assert (ran.status, FLAGS in ran.console) == ((0, False) if level == "full" else (2, True))


def test_reduced_works_with_state_that_others_cannot_reach(play, scratch, level):
    (scratch / "closed").mkdir(mode=0o700)
    ran = play("pwd", env={"HARNESS_STATE": str(scratch / "closed/state")})
    assert ran.status == 0
    assert not machine.Path(ran.outputs[0]).exists() or level == "full"


def test_a_missing_capability_is_a_refusal_with_its_remedy(scratch):
    command = support.command_line("check", make_task(scratch))
    done = subprocess.run(["setpriv", "--bounding-set", "-setuid", *command], capture_output=True)
    assert (done.returncode, b"--cap-add SETUID" in done.stderr) == (2, True)


def test_doctor_says_whether_a_strict_run_could_start(level, private_state):
    done = cli("doctor", "--json", level=level)
    report = json.loads(done.stdout)
    assert (done.returncode == 0, report["ok"], report["level"]) == (*[level == "full"] * 2, level)
    assert bool(report["weaker"]) == (FLAGS in done.stdout) == (level == "reduced")
    assert {"name": "a whole run", "ok": True}.items() <= next(
        trial for trial in report["checks"] if trial["name"] == "a whole run"
    ).items()
    machine.assert_nothing_left(private_state)


@pytest.mark.parametrize("fault", ["chmod 777", "chown 4101"])
def test_state_that_another_uid_could_replace_is_refused(scratch, fault):
    env = {"HARNESS_STATE": str(scratch / "above/state")}
    assert cli("recover", env=env).returncode == 0
    subprocess.run([*fault.split(), scratch / "above"], check=True)
    done = cli("check", MEDIAN, env=env)
    assert (done.returncode, f"{scratch}/above" in done.stderr) == (2, True)
    assert cli("doctor", env=env).returncode == 1


@pytest.mark.parametrize("uids", ["5", "0-9", "9-9", "a-b", "65534-65535"])
def test_an_unusable_uid_range_is_refused(play, uids):
    ran = play(env={"HARNESS_UIDS": uids})
    assert (ran.status, "HARNESS_UIDS" in ran.console) == (2, True)

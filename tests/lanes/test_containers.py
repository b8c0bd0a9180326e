"""The real image, run by Podman under Docker's own seccomp profile and capabilities.

HARNESS_TEST_SECCOMP names a copy of that profile. Without it, the profile is downloaded.
"""

import hashlib
import json
import os
import shutil
import stat
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.agents.lanes import cache
from tests.lanes.images import (
    ULIMITS,
    assert_image_job_passed,
    build,
    harness_image,
    podman,
    write_image_job,
)
from tests.support import MEDIAN, make_task, receipt_in, tool_results, wait_for, write_files

pytestmark = pytest.mark.slow

PROFILE_URL = (
    "https://raw.githubusercontent.com/moby/profiles/"
    "cd3bed8061c7b7378b61fc6827c7885779417a75/seccomp/default.json"
)
PROFILE_SHA256 = "536529b665dd0972c37bfb569f5d4ac8a53592e7b00752bc39ff063ca9864c74"
DOCKER_CAPABILITIES = (
    "AUDIT_WRITE,CHOWN,DAC_OVERRIDE,FOWNER,FSETID,KILL,MKNOD,NET_BIND_SERVICE,NET_RAW,SETFCAP,"
    "SETGID,SETPCAP,SETUID,SYS_CHROOT"
)
FLAGS = "--cap-add SYS_ADMIN --cap-add NET_ADMIN"
LEVELS = {"full": [*FLAGS.split(), "--security-opt", "apparmor=unconfined"], "reduced": []}
USER = (4321, 8765)
# Apart from the default, so that what the host sees of these uids is this lane's.
UIDS = range(63400, 63440)
IN_PLACE = ["demo", "--workspace", "/project", "--out", "/out/run"]
# The demo's agent runs the workspace's tests, so these decide what the worker does meanwhile.
DAEMON = """import subprocess
def test_leaves_a_daemon():
    subprocess.run("setsid sh -c 'trap \\"\\" TERM; sleep 600' >/dev/null 2>&1 &", shell=True)
"""
STALL = f"""{DAEMON}
def test_stalls():
    sleeper = subprocess.Popen(["sleep", "600"])
    open("halfway", "w").close()
    sleeper.wait()
"""


def seccomp_profile():
    if named := os.environ.get("HARNESS_TEST_SECCOMP"):
        return named
    path = cache("containers") / f"seccomp-{PROFILE_SHA256[:12]}.json"
    if not path.exists():
        with urllib.request.urlopen(PROFILE_URL, timeout=60) as answer:
            profile = answer.read()
        assert hashlib.sha256(profile).hexdigest() == PROFILE_SHA256
        path.write_bytes(profile)
    return path


class Host:
    """A user's project and output folder, a state volume, and the containers that share them."""

    def __init__(self, folder):
        self.folder = folder
        self.project, self.out = folder / "project", folder / "out/run"
        self.volume = podman("volume", "create", folder.name).stdout.strip()
        self.containers = []
        shutil.copytree(MEDIAN / "workspace", self.project)
        self.out.parent.mkdir()
        os.chown(self.out.parent, *USER)
        self.add({"private/notes.txt": "mine"})
        (self.project / "private").chmod(0o700)

    def add(self, files):
        write_files(self.project, files)
        for path in (self.project, *self.project.rglob("*")):
            os.chown(path, *USER)

    def create(self, *args, level, flags=(), volume=True, image=None, project=None):
        like_docker = ["--cap-drop", "ALL", "--cap-add", DOCKER_CAPABILITIES]
        like_docker += ["--security-opt", f"seccomp={seccomp_profile()}"]
        mounts = ["-v", f"{project or self.project}:/project", "-v", f"{self.out.parent}:/out"]
        mounts += ["-v", f"{self.volume}:/var/lib/harness"] if volume else []
        apart = ["--network", "none", "-e", f"HARNESS_UIDS={UIDS[0]}-{UIDS[-1]}", *ULIMITS]
        options = [*like_docker, *LEVELS[level], *mounts, *apart, *flags]
        made = podman("create", *options, image or harness_image(), *args)
        self.containers.append(made.stdout.strip())
        return self.containers[-1]

    def run(self, *args, status=0, **how):
        done = podman("start", "--attach", self.create(*args, **how), check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def start(self, *args, **how):
        podman("start", container := self.create(*args, **how))
        return container

    def idle(self, level):
        """A container whose PID 1 reaps nothing, as a CI job's."""
        return self.start("infinity", level=level, flags=["--entrypoint", "sleep"])

    def await_halfway(self):
        wait_for((self.project / "halfway").exists, 180)
        assert self.project.stat().st_uid in UIDS
        assert any(process.name() == "sleep" for process in leased_processes())

    def assert_handed_back(self):
        receipt = receipt_in(self.out)
        assert receipt["cleanup"]["status"] == "proven"
        assert receipt["ownership"]["restored"] == receipt["ownership"]["handed"] > 0
        paths = [self.project, *self.project.rglob("*"), self.out, *self.out.iterdir()]
        assert {(path.lstat().st_uid, path.lstat().st_gid) for path in paths} == {USER}
        assert stat.S_IMODE((self.project / "private").stat().st_mode) == 0o700
        assert not leased_processes()
        return receipt


@pytest.fixture
def host(scratch):
    yield (host := Host(scratch))
    for container in host.containers:
        podman("rm", "--force", "--volumes", "--time", "0", container)
    podman("volume", "rm", host.volume)


def leased_processes():
    found = psutil.process_iter(["uids", "status"])
    living = (p for p in found if p.info["uids"] and p.info["status"] != psutil.STATUS_ZOMBIE)
    return [process for process in living if process.info["uids"].real in UIDS]


def others_in(container):
    """All but PID 1, zombies included."""
    first = int(podman("inspect", "--format", "{{.State.Pid}}", container).stdout)
    namespace = os.readlink(f"/proc/{first}/ns/pid")
    found = []
    for process in psutil.process_iter(["name"]):
        try:
            if process.pid != first and os.readlink(f"/proc/{process.pid}/ns/pid") == namespace:
                found.append(process)
        except OSError:
            continue
    return found


def pid_inside(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return status.partition("NSpid:")[2].split()[1]


def test_image_has_no_compiler_and_other_uids_can_run_its_python(host):
    look = "command -v cc gcc as ld make; /opt/harness/bin/python -c 'import prctl' && harness -h"
    done = host.run("-c", look, level="reduced", flags=["--entrypoint", "sh", "--user", "4321"])
    assert done.stdout.startswith("Usage: harness")


def test_demo_is_denied_the_checks_and_then_passes(host, level):
    hardened = ["--read-only", "--read-only-tmpfs=false", "--tmpfs", "/tmp"]
    done = host.run("demo", "--out", "/out/run", level=level, flags=hardened)
    receipt = receipt_in(host.out)
    assert (receipt["verdict"], receipt["isolation"]["level"]) == ("pass", level)
    assert [result["ok"] for result in tool_results(host.out)[:5]] == [True, *[False] * 3, True]
    assert receipt["checks"][0]["clone"] == ("overlay" if level == "full" else "copy")
    unseen = " ".join(receipt["isolation"]["not_observed"])
    assert ("PID namespace" in unseen) == (FLAGS in done.stderr) == (level == "reduced")


def test_demo_needs_no_volume(host, level):
    assert json.loads(host.run("demo", "--json", level=level, volume=False).stdout)["checks"]


def test_doctor_states_the_level_and_what_is_weaker(host, level):
    reduced = level == "reduced"
    report = json.loads(host.run("doctor", "--json", level=level, status=int(reduced)).stdout)
    assert (report["level"], bool(report["weaker"])) == (level, reduced)
    assert {"a whole run", "lasting state"} <= {t["name"] for t in report["checks"] if t["ok"]}


def test_workspace_and_output_come_back_to_the_hosts_user(host, level):
    host.run(*IN_PLACE, level=level)
    assert host.assert_handed_back()["verdict"] == "pass"
    assert "sorted(values)" in (host.project / "stats.py").read_text()
    host.run("harness", "verify", "/out/run", level="reduced")


@pytest.mark.parametrize("first", ["tini", "harness"])
def test_stop_halfway_gives_a_clean_teardown_and_a_receipt(host, level, first):
    host.add({"test_stall.py": STALL})
    if first == "tini":
        container = host.start(*IN_PLACE, level=level)
    else:
        play = ["run", "/opt/harness-examples/median", "--script"]
        play += ["/opt/harness-examples/median/scripts/fix.jsonl", *IN_PLACE[1:]]
        container = host.start(*play, level=level, flags=["--entrypoint", "harness"])
    host.await_halfway()
    podman("stop", "--time", "60", container)
    assert podman("wait", container).stdout == "143\n"
    receipt = host.assert_handed_back()
    assert (receipt["end_reason"], receipt["recovered"]) == ("interrupted", False)
    assert "sleep" in {process["name"] for process in receipt["cleanup"]["reaped"]}
    assert host.run("recover", level=level).stdout == "nothing to recover\n"


@pytest.mark.parametrize("recovery_level", LEVELS)
def test_new_container_recovers_the_run_of_a_killed_one(host, level, recovery_level):
    host.add({"test_stall.py": STALL})
    container = host.start(*IN_PLACE, level=level)
    host.await_halfway()
    podman("kill", container)
    assert podman("wait", container).stdout == "137\n"
    assert host.project.stat().st_uid in UIDS
    assert "recovered run" in host.run("recover", level=recovery_level).stdout
    receipt = host.assert_handed_back()
    assert (receipt["end_reason"], receipt["recovered"]) == ("crashed", True)
    host.run("verify", "/out/run", level=recovery_level)


def test_recovery_leaves_another_containers_live_run_alone(host, level):
    host.add({"test_stall.py": STALL})
    host.start(*IN_PLACE, level=level)
    host.await_halfway()
    assert host.run("recover", level=level).stdout == "nothing to recover\n"
    assert "is in use" in host.run(*IN_PLACE[:3], level=level, status=2).stderr
    host.await_halfway()


def test_recovery_spares_another_folder_that_is_mounted_at_the_workspaces_path(host):
    host.add({"test_stall.py": STALL})
    container = host.start(*IN_PLACE, level="full")
    host.await_halfway()
    podman("kill", container)
    podman("wait", container)
    other = shutil.copytree(MEDIAN / "workspace", host.folder / "other")
    assert "/project" in host.run("recover", level="full", project=other, status=3).stderr
    assert {path.stat().st_uid for path in (other, *other.iterdir())} == {0}
    host.run("recover", level="full")
    assert {path.stat().st_uid for path in (host.project, *host.project.rglob("*"))} == {USER[0]}


def test_containers_of_one_state_volume_work_on_two_folders_at_one_path(host):
    host.add({"test_stall.py": STALL})
    host.start(*IN_PLACE, level="full")
    host.await_halfway()
    other = shutil.copytree(MEDIAN / "workspace", host.folder / "other")
    host.run(*IN_PLACE[:3], level="full", project=other)
    assert "sorted(values)" in (other / "stats.py").read_text()


def test_suite_runs_with_the_settings_of_the_kubernetes_job(host):
    flags = ["--read-only", "--read-only-tmpfs=false", "--tmpfs", "/tmp", "--memory", "2g"]
    bench = ["bench", "/opt/harness-examples/median", "--solution", "--strict", "-j4"]
    host.run(*bench, "--out=/out/run", level="full", flags=flags)
    assert json.loads((host.out / "summary.json").read_text())["passed"] == 1


def test_no_zombie_is_left_to_a_first_process_that_reaps_nothing(host, level):
    host.add({"test_daemon.py": DAEMON})
    container = host.idle(level)
    podman("exec", container, "harness-entrypoint", *IN_PLACE)
    assert host.assert_handed_back()["cleanup"]["reaped"]
    assert others_in(container) == []
    # The twin: an orphan does stay a zombie here.
    podman("exec", container, "sh", "-c", "sleep 0.2 &")
    wait_for(lambda: [p.status() for p in others_in(container)] == [psutil.STATUS_ZOMBIE])


def test_recover_ends_what_outlived_its_supervisor_at_the_reduced_level(host):
    host.add({"test_stall.py": STALL})
    container = host.idle("reduced")
    podman("exec", "--detach", container, "harness-entrypoint", *IN_PLACE)
    host.await_halfway()
    supervisors = [pid_inside(p) for p in others_in(container) if p.uids().real == 0]
    # Stopped first, or each would notice another's death and clean up.
    both = 'kill -STOP "$@" && kill -KILL "$@"'
    podman("exec", container, "sh", "-c", both, "sh", *supervisors)
    host.await_halfway()
    podman("exec", container, "harness", "recover")
    assert "sleep" in {p["name"] for p in host.assert_handed_back()["cleanup"]["reaped"]}
    # They are zombies now, and were not mistaken for live processes.
    assert {process.status() for process in others_in(container)} == {psutil.STATUS_ZOMBIE}


@pytest.mark.parametrize(
    ("level", "flags", "volume", "remedy"),
    [
        ("reduced", [], True, FLAGS),
        ("reduced", ["--cap-add", "SYS_ADMIN"], True, FLAGS),
        ("full", [], False, "Mount a volume"),
        ("full", ["--tmpfs", "/var/lib/harness:mode=755"], False, "Mount a volume"),
        ("full", ["-v", "/var/lib/harness"], False, "Mount a volume"),
        ("full", ["--user", "4321"], True, "needs root"),
    ],
)
def test_strict_refuses_before_anything_changes(host, level, flags, volume, remedy):
    changed = host.project.stat().st_ctime_ns
    done = host.run(*IN_PLACE, "--strict", level=level, flags=flags, volume=volume, status=2)
    assert remedy in done.stderr
    assert host.project.stat().st_ctime_ns == changed
    assert not host.out.exists()


def test_strict_accepts_the_full_level_with_a_state_volume(host):
    host.run(*IN_PLACE, "--strict", level="full")
    assert host.assert_handed_back()["strict"]


def test_nothing_runs_unsandboxed_where_no_level_works(host):
    profile = json.loads(Path(seccomp_profile()).read_text())
    for rule in profile["syscalls"]:
        rule["names"] = [name for name in rule["names"] if not name.startswith("landlock")]
    (older := host.folder / "no-landlock.json").write_text(json.dumps(profile))
    changed = host.project.stat().st_ctime_ns
    flags = ["--security-opt", f"seccomp={older}"]
    said = host.run(*IN_PLACE, level="reduced", flags=flags, status=2).stderr
    assert "Landlock" in said and FLAGS in said
    assert host.project.stat().st_ctime_ns == changed
    assert not host.out.exists()


def test_image_built_on_a_toolchain_runs_its_tasks(host, level):
    recipe = "ARG BASE\nFROM ${BASE}\nCOPY --chmod=755 twice /opt/tools/bin/\nUSER 4321\n"
    files = {"Dockerfile": recipe, "twice": '#!/bin/sh\necho "$(($1 * 2))"\n'}
    toolchain = build("toolchain", context=write_files(host.folder / "toolchain", files))
    image = build("on-toolchain", "--build-arg", f"BASE={toolchain}")
    toml = """[environment]
        mounts = ["/opt/tools"]
        path = ["/opt/tools/bin"]
        [[check]]
        name = "unit"
        command = 'test "$(twice "$(cat half)")" = 42'
        trust = "shared"
        """
    task = make_task(host.folder / "task", toml=toml, solution={"half": "21"})
    flags = ["-v", f"{task}:/task:ro"]
    host.run("run", "/task", "--solution", level=level, flags=flags, image=image)
    host.run("check", "/task", level=level, flags=flags, image=image, status=1)


def test_a_task_in_an_image_runs_at_full_and_is_refused_at_reduced(host):
    calls = write_image_job(host.folder / "job", "/project")
    args = ["run", "/project", "--script", f"/project/{calls.name}", "--out", "/out/run"]
    refused = host.run(*args, level="reduced", project=host.folder / "job", status=2)
    assert "an image needs the full isolation level" in refused.stderr and FLAGS in refused.stderr
    host.run(*args, level="full", project=host.folder / "job")
    assert_image_job_passed(host.out)

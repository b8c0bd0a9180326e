"""What root of an image can do, and what it cannot."""

import os
import socket
import subprocess
import sys

import pytest

from harness import PresetAgent, Refusal, run_task
from harness.state import id_ranges
from tests import machine, support
from tests.agents.provider import KEY, Provider, Say
from tests.images.making import SYSTEM_CHECK, check, entry, image_task, layer, link, sh, write_image

RANGE = 65536


def test_the_images_settings_apply_and_file_tools_need_nothing_from_it(open_run):
    with open_run(check('test "$(cat /app/new)" = two && test "$A" = b')) as run:
        assert sh(run, "id -u; pwd; echo $A $HOME; stat -c %U:%a anns.txt") == (
            0,
            "0\n/app\nb /root\nann:640",
        )
        assert sh(run, "command -v python3 || command -v bash || ls /lib")[0] != 0
        assert run.call("write_file", path="new", content="one").ok
        assert run.call("edit_file", path="new", old="one", new="two").ok
        assert run.call("read_file", path="/etc/motd").output == "as built\n"
        assert "start.txt:1:" in run.call("search", pattern="from the").output
        receipt = run.finish()
    assert (receipt.verdict, receipt.image.user) == ("pass", "root")
    assert receipt.image.digest.startswith("sha256:")
    assert [file.path for file in receipt.changes.listed] == ["new"]


def test_root_of_an_image_changes_its_own_system_and_never_the_cache(open_run, image_cache):
    with open_run() as run:
        before = machine.snapshot(image_cache / "store/overlay")
        work = "echo mine > /etc/motd && rm /bin/vi && chown ann /srv"
        assert sh(run, work) == (0, "")
        changes = run.finish().image.changes
    listed = {change.path: change.status for change in changes.listed}
    assert (listed["/etc/motd"], listed["/bin/vi"]) == ("modified", "deleted")
    assert before == machine.snapshot(image_cache / "store/overlay")
    with open_run() as run:
        assert sh(run, "cat /etc/motd; ls /bin/vi") == (0, "as built\n/bin/vi")


def test_root_of_an_image_sees_nothing_of_the_host_but_its_mounts(open_run, scratch, image_cache):
    shown = support.write_files(scratch / "shown", {"tool": "given"})
    (scratch / "other").write_text("the host's")
    more = 'checks_at = "/tests"\n'
    with open_run(check("cat /tests/a", more), f'mounts = ["{shown}"]', checks={"a": "x"}) as run:
        assert sh(run, f"cat {shown}/tool") == (0, "given")
        assert "Read-only" in sh(run, f"echo x > {shown}/tool")[1]
        hidden = [scratch / "other", scratch / "task-0/checks/a", "/tests", image_cache]
        for path in (*hidden, os.environ["HARNESS_STATE"], "/proc/1/root/etc"):
            assert sh(run, f"ls {path}")[0] != 0, path
        assert run.finish().verdict == "pass"


@pytest.mark.parametrize(
    ("denied", "allowed"),
    [
        ("mount -t tmpfs none /srv", "mkdir /srv/x"),
        ("umount /run/harness/home", "touch /run/harness/home/x"),
        ("mknod /srv/null c 1 3", "mknod /srv/pipe p"),
        ("unshare -U true", "chroot / true"),
        ("ip link set lo down", "httpd -p 80 -h /etc && wget -qO- http://127.0.0.1/motd"),
        ("chown 70000 /srv", "chown 65535 /srv"),
        ("touch /run/harness/lib/harness_helpers/x", "touch /run/x"),
    ],
)
def test_root_of_an_image_has_no_power_over_what_the_host_owns(open_run, denied, allowed):
    with open_run() as run:
        assert sh(run, denied)[0] != 0
        assert sh(run, allowed)[0] == 0


def test_two_runs_in_images_share_no_id_process_file_or_port(open_run):
    with socket.create_server(("127.0.0.1", 0)) as ours, open_run() as one, open_run() as other:
        assert sh(one, "echo one > /srv/index.html && httpd -h /srv") == (0, "")
        assert sh(one, "wget -qO- http://127.0.0.1; pidof httpd >/dev/null") == (0, "one")
        for attempt in ("wget -qO- http://127.0.0.1", "pidof httpd", "cat /srv/index.html"):
            assert sh(other, attempt)[0] != 0
        assert sh(one, f"nc -w 1 127.0.0.1 {ours.getsockname()[1]}")[0] != 0
        seen = [run.finish().isolation for run in (one, other)]
    firsts = {first for each in seen for first in (each.worker_uid, each.check_uid)}
    assert len(firsts) == 4 and all(first % RANGE == 0 for first in firsts)


def test_root_of_an_image_leaves_no_process_and_no_set_id_file(open_run, private_state):
    marker = f"7{os.getpid()}.17"
    with open_run() as run:
        work = (
            f"cp /bin/busybox ./b && chmod 6755 b /bin/busybox; su ann -c 'setsid sleep {marker} &'"
        )
        assert sh(run, f"{work} >/dev/null 2>&1; test -u b") == (0, "")
        support.wait_for(lambda: machine.processes_with(marker))
        (made,) = private_state.glob("live/*/root/worker/workspace/b")
        assert made.stat().st_uid >= RANGE and made.stat().st_mode & 0o4000
        assert machine.as_user(f"ls {made}").returncode != 0
        receipt = run.finish()
    assert [process.uid for process in receipt.cleanup.reaped] == [
        receipt.isolation.worker_uid + 1000
    ]
    assert not machine.processes_with(marker)
    machine.assert_nothing_left(private_state, [receipt.run_id])
    assert not [path for path in private_state.rglob("*") if path.lstat().st_mode & 0o6000]


def test_a_user_who_is_not_root_is_held_to_that_and_exec_can_be_anyone(open_run):
    checks = check('test "$(id -un)" = ann') + check('test "$(id -u)" = 0', 'user = "0"\n', "root")
    with open_run(checks, 'user = "ann"') as run:
        assert sh(run, "id -un; id -G; echo $HOME") == (0, "ann\n1000 50\n/home/ann")
        assert sh(run, "echo x > /etc/motd")[0] != 0
        assert not run.call("write_file", path="/etc/motd", content="x").ok
        assert run.call("write_file", path="/home/ann/x", content="x").ok
        assert sh(run, "echo bob:x:7:7::/home/bob:/bin/sh >> /etc/passwd", user="root") == (0, "")
        assert sh(run, "id -un; echo $HOME", user="bob") == (0, "bob\n/home/bob")
        assert sh(run, "id -u; id -g", user="12:staff") == (0, "12\n50")
        assert run.exec(["sleep", "60"], user="bob", timeout_s=0.1).timed_out
        with pytest.raises(Refusal, match="no user 'eve'"):
            run.exec(["true"], user="eve")
        assert sh(run, "id -un") == (0, "ann")
        assert run.finish().verdict == "pass"


def test_no_mount_follows_a_link_of_the_images(open_run, scratch, busybox):
    victim = support.write_files(scratch / "victim", {"hosts": "kept"})
    links = [link(name, str(victim)) for name in ("proc", "dev", "run", "sys", "etc/hosts")]
    odd = layer([*links, link("work", "/srv/../home"), entry("home/ann/x", "x")])
    image = write_image(scratch / "odd", [busybox, odd], WorkingDir="/work/ann")
    with open_run(check("test -e /proc/self && test -e y", SYSTEM_CHECK), image=image) as run:
        assert run.workspace == "/home/ann"
        assert sh(run, "cat x; touch y; rm /etc/hosts; mv /run /ran; ln -s /srv /run") == (0, "x")
        assert run.finish().verdict == "pass"
    assert [(path.name, path.read_text()) for path in victim.iterdir()] == [("hosts", "kept")]


def test_a_range_is_clear_of_subordinate_ids(open_run, scratch, monkeypatch):
    first = (30000 + os.getpid() % 500 * 3) * RANGE
    monkeypatch.setenv("HARNESS_IMAGE_UIDS", f"{first}-{first + 3 * RANGE - 1}")
    monkeypatch.setattr(id_ranges, "SUBORDINATE_IDS", [scratch / "subuid"])
    (scratch / "subuid").write_text(f"someone:{first + RANGE + 5}:1\n")
    with open_run() as run:
        seen = run.finish().isolation
    assert {seen.worker_uid, seen.check_uid} == {first, first + 2 * RANGE}
    (scratch / "subuid").write_text(f"someone:{first + RANGE - 1}:2\n")
    with pytest.raises(Refusal, match="wider HARNESS_IMAGE_UIDS"), open_run():
        pass


def test_an_outside_agent_can_run_the_checks_from_an_image_with_no_python(scratch, tiny):
    task = image_task(
        scratch / "task", tiny, check("test -e done"), top="[limits]\ncheck_runs = 2\n"
    )
    agent = "harness-checks || touch done; harness-checks && cat $HARNESS_PROMPT_FILE > /srv/told"
    done = support.cli("run", task, "--agent-command", agent, "--out", scratch / "out")
    assert done.returncode == 0, done.stderr
    results = [e["verdict"] for e in support.events(scratch / "out") if e["type"] == "check_result"]
    assert results == ["fail", "pass", "pass"]
    assert support.receipt_in(scratch / "out")["image"]["changes"]["files"] == 1


def test_a_preset_is_shown_in_the_image_and_reaches_the_gateway(scratch, tiny, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    request = '{"model": "m", "messages": [{"role": "user", "content": "Hi"}]}'
    ask = f"""wget -qO said --header "Authorization: Bearer $OPENAI_API_KEY" \\
        --post-data '{request}' $OPENAI_BASE_URL/chat/completions"""
    program = support.write_files(scratch / "private", {"mine": ask, "diary": "x"}) / "mine"
    program.chmod(0o755)
    preset = (
        f'program = "{program}"\ncommand = "mine && ! ls {program.parent}/diary && touch alone"'
    )
    task = image_task(scratch / "task", tiny, check("grep Hello said && test -e alone"))
    with Provider(Say("Hello.")) as provider:
        agent = PresetAgent(
            "mine.toml", text=preset, model="openai/m", base_url=provider.url("openai")
        )
        receipt = run_task(task, agent)
    assert (receipt.verdict, receipt.summary) == ("pass", "Hello.")


def test_an_image_is_refused_with_the_remedy_where_it_cannot_run(scratch, tiny):
    task = image_task(scratch / "task", tiny)
    reduced = support.cli("check", task, level="reduced")
    assert reduced.returncode == 2 and "an image needs the full" in reduced.stderr
    assert "--cap-add SYS_ADMIN" in reduced.stderr
    in_place = support.cli("run", task, "--agent-command", "true", "--workspace", scratch / "task")
    assert in_place.returncode == 2 and "Add --copy" in in_place.stderr
    # The harness's own filter denies user namespaces, as a container's profile may.
    deny = (
        "from harness_helpers.privileged import seccomp as s; s.install(own_ipc=True, sockets=True)"
    )
    start = f"{deny}; from harness.cli import main; main()"
    off = subprocess.run(
        [sys.executable, "-P", "-c", start, "check", task], capture_output=True, text=True
    )
    assert off.returncode == 2 and "Turn user namespaces on" in off.stderr


def test_another_user_can_exec_where_the_workspace_is_closed_to_it(open_run):
    with open_run() as run:
        assert sh(run, "chmod 700 .") == (0, "")
        assert sh(run, "pwd > /dev/stdout", user="ann", cwd="/tmp") == (0, "/tmp")
        assert sh(run, "ls /app", user="ann")[0] != 0
        assert sh(run, "pwd") == (0, "/app")


@pytest.mark.parametrize(
    "work",
    [
        "touch \"$(printf '/bin/\\377\\n<b>')\"; mkfifo /srv/pipe; ln /bin/busybox /srv/hard",
        "cd /srv; for n in $(seq 300); do mkdir aaaaaaaaaaaaaaaaaaaa; cd -P a*; done; touch f",
        "rm -r /srv /etc /logs; ln -s /proc/1/root /srv; ln -s /app /etc; touch /logs",
        "chown -R 65535:65535 /app /srv /bin; chmod 0 /app /srv /",
        "rm -rf /*",
    ],
    ids=["odd names", "depth", "links", "modes", "everything"],
)
def test_nothing_that_root_does_to_its_image_earns_an_error(open_run, work):
    checks = check("false", SYSTEM_CHECK + 'services = true\nreward = "/logs/verifier"\n', "system")
    checks += check("false", 'checks_at = "/srv/tests"\n')
    with open_run(checks, 'artifacts = ["/srv", "/etc/motd"]', checks={"a": ""}) as run:
        sh(run, f"sleep 600 >/dev/null 2>&1 & {work}")
        receipt = run.finish()
    assert [result.verdict for result in receipt.checks] == ["fail", "fail"]
    assert (receipt.errors, receipt.cleanup.status) == ([], "proven")
    assert support.receipt_in(receipt.folder)["verdict"] == "fail"

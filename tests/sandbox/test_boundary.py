"""What the worker and the check can reach. Each denial stands beside the allowed case."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests import machine, support
from tests.support import TRUE_CHECK, cli, make_task, script, write_files

HIDDEN = {"checks": {"hidden.txt": "c"}, "solution": {"answer.txt": "s"}}


def environment(**keys):
    lines = "".join(f"{key} = {json.dumps(value, default=str)}\n" for key, value in keys.items())
    return f"[environment]\n{lines}"


def python(code):
    return f"python3 - <<'END'\n{code}\nEND"


def test_worker_and_check_are_two_uids_with_no_privilege(play, level):
    report = (
        "grep -E '^(Uid|Gid|Groups|Cap...|NoNewPrivs):' /proc/self/status | tr -s '\\t\\n ' ' '"
    )
    check = f"[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = {json.dumps(report)}"
    ran = play(report, toml=check)
    isolation = ran.receipt["isolation"]
    revealed = cli("reveal", ran.out).stdout
    assert isolation["worker_uid"] != isolation["check_uid"]
    for uid, said in (
        (isolation["worker_uid"], ran.outputs[0]),
        (isolation["check_uid"], revealed),
    ):
        ids = f" {uid}" * 4
        caps = "".join(f" Cap{kind}: {'0' * 16}" for kind in ("Inh", "Prm", "Eff", "Bnd", "Amb"))
        assert f"Uid:{ids} Gid:{ids} Groups:{caps} NoNewPrivs: 1" in said


def test_task_state_and_output_are_hidden_even_under_a_mount(scratch, level):
    shown = write_files(scratch / "shown", {"open.txt": "open", "suite/readme": "also"})
    task = make_task(shown / "suite/task", toml=environment(mounts=[shown]) + TRUE_CHECK, **HIDDEN)
    secret = [
        f"{task}/{name}" for name in ("checks/hidden.txt", "solution/answer.txt", "task.toml")
    ]
    secret += [f"{shown}/state/signing.pub", f"{shown}/out/journal.jsonl", "/etc/shadow"]
    reads = [("read_file", {"path": path}) for path in (f"{shown}/open.txt", *secret)]
    calls = script(
        scratch, *reads, f"ls {task}/checks", f"touch {shown}/x", f"cat {shown}/suite/readme"
    )
    shown.chmod(0o777)
    for path in task.rglob("*"):
        path.chmod(0o777)
    shown.chmod(0o1777)
    env = {"HARNESS_STATE": str(shown / "state")}
    done = cli("run", task, "--script", calls, "--out", shown / "out", env=env, level=level)
    assert done.returncode == 0, done.stderr
    oks = [result["ok"] for result in support.tool_results(shown / "out")]
    assert oks == [True, *[False] * (len(secret) + 2), True]


@pytest.mark.parametrize(
    "under", ["/usr/share/misc", f"{sys.prefix}/include"], ids=["usr", "prefix"]
)
def test_a_task_under_a_system_folder_is_hidden(scratch, level, under):
    make_task(scratch / "place/task", **HIDDEN)
    write_files(scratch / "place", {"neighbour": "n"})
    calls = script(scratch, f"cat {under}/neighbour", f"grep -r . {under}/task")
    done = machine.in_private_mounts(
        'mount --bind "$PLACE" "$UNDER"; $PREFIX $HARNESS run "$UNDER/task" --script "$S" --out "$O"',
        PLACE=scratch / "place",
        UNDER=under,
        S=calls,
        O=scratch / "out",
        PREFIX=" ".join(support.WITHOUT_NAMESPACES) if level == "reduced" else "",
    )
    assert done.returncode == 0, done.stderr
    assert [result["ok"] for result in support.tool_results(scratch / "out")] == [True, False]


def test_the_providers_key_is_in_no_environment_or_process(play, level):
    key = "sk-test-" + os.urandom(12).hex()
    # Counted, since the journal would mask the key itself.
    hunt = f"cat /proc/*/environ /proc/*/cmdline 2>/dev/null | grep -ac '{key[:9]}[{key[9]}]{key[10:18]}'"
    toml = "[environment]\nenv = { GIVEN = '$HOME' }\n" + TRUE_CHECK
    ran = play(
        hunt, "echo $GIVEN ${OTHER:-unset}", toml=toml, env={"OPENAI_API_KEY": key, "OTHER": "1"}
    )
    assert ran.outputs[0].split()[0] == "0"
    assert ran.outputs[1] == "$HOME unset"


def test_the_helper_cannot_be_read_or_traced(play, level):
    ran = play("cat /proc/$$/environ >/dev/null", "cat /proc/$PPID/environ", "ls /proc/$PPID/fd")
    assert ran.oks == [True, False, False]


def test_home_and_tmp_are_private_and_the_rest_is_not_writable(play, scratch, level):
    open_to_all = scratch / "open"
    open_to_all.mkdir()
    open_to_all.chmod(0o777)
    ran = play("touch ~/a $TMPDIR/a a", f"touch {open_to_all}/a", "touch /usr/a", "touch /a")
    assert ran.oks == [True, False, False, False]
    assert play("find ~ $TMPDIR -mindepth 1").outputs == [""]


def test_root_never_follows_a_link_that_the_worker_made(play, scratch, project, level):
    outside = write_files(scratch / "outside", {"secret": "root-only-" + "9f3k" * 6})
    (outside / "secret").chmod(0o600)
    before = machine.snapshot(outside)
    ran = play(
        f"ln -s {outside}/secret link; rm -r sub; ln -s {outside} sub; ln -s a.txt fine",
        ("read_file", {"path": "link"}),
        ("write_file", {"path": "sub/secret", "content": "x"}),
        ("read_file", {"path": "fine"}),
        args=["--workspace", project],
        checks={"sub/secret": "from the check"},
    )
    assert (ran.status, ran.oks) == (0, [True, False, False, True])
    assert machine.snapshot(outside) == before
    assert not any("9f3k" in path.read_text() for path in ran.out.iterdir())


def test_the_hosts_sockets_are_reached_only_with_the_hosts_network(play, scratch, level):
    (scratch / "shown").mkdir()
    named = str(scratch / "shown/socket")
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(named)
        unix.listen()
        os.chmod(named, 0o777)
        by_tcp = python(f"import socket; socket.create_connection({tcp.getsockname()})")
        by_name = python(f"import socket; socket.socket(socket.AF_UNIX).connect({named!r})")
        pair = python("import socket; socket.socketpair()")
        toml = environment(mounts=[scratch / "shown"]) + TRUE_CHECK
        assert play(by_tcp, by_name, pair, toml=toml).oks == [False, False, True]
        command = f"command = {json.dumps('! ' + by_tcp)}"
        check = f"[[check]]\nname = 'u'\ntrust = 'shared'\n{command}\n"
        ran = play(by_tcp, toml=environment(network="host") + check)
        assert (ran.oks, ran.status) == ([True], 0)
        assert play(toml=check + "network = 'host'").status == 1


def test_the_sandbox_has_its_own_loopback_and_the_receipt_reads_it_back(play):
    serve = "import socket; s = socket.create_server(('localhost', 0))"
    ran = play(python(f"{serve}; socket.create_connection(s.getsockname())"))
    network = ran.receipt["isolation"]["network"]
    assert (ran.oks, network["links"]) == ([True], ["lo"])
    assert all(route.endswith("dev lo") for route in network["routes"])


def test_dangerous_system_calls_are_denied_and_threads_work(play, level):
    numbers = {"x86_64": (250, 425), "aarch64": (219, 425)}[os.uname().machine]
    ran = play(
        "unshare --user true",
        python(f"import ctypes; exit(ctypes.CDLL(None).syscall({numbers[0]}, 0, -3, 1) < 0)"),
        python(f"import ctypes; exit(ctypes.CDLL(None).syscall({numbers[1]}, 1, bytes(120)) < 0)"),
        python("import socket; socket.socket(socket.AF_VSOCK)"),
        python("import fcntl; fcntl.fcntl(open('f', 'w'), fcntl.F_SETLEASE, fcntl.F_WRLCK)"),
        python(
            "import fcntl, threading; threading.Thread().start(); fcntl.lockf(open('f', 'w'), 2)"
        ),
    )
    assert ran.oks == [False] * 5 + [True]


@pytest.mark.parametrize("background", ["true", "sleep 60 &"], ids=["alone", "busy"])
def test_a_check_leaves_nothing_for_the_worker_or_a_later_check(play, level, background):
    litter = "test ! -e left -a ! -e $TMPDIR/left -a ! -e ~/left && touch left $TMPDIR/left ~/left"
    litter += " && echo changed > kept && mv d e && { touch /dev/shm/left; setsid sleep 7003 & }"
    checks = "".join(
        f"[[check]]\nname = '{name}'\ntrust = 'shared'\ncommand = {json.dumps(litter)}\n"
        for name in "ab"
    )
    ran = play(
        background,
        ("run_checks", {}),
        "cat kept; ls . d; find $TMPDIR ~ /dev/shm -name left 2>/dev/null; pgrep -fx 'sleep 7003'",
        toml="[limits]\ncheck_runs = 1\n" + checks,
        workspace={"kept": "kept\n", "d/f": ""},
        **HIDDEN,
    )
    assert ran.status == 0, ran.console
    assert ran.outputs[2].split()[:-3] == ["kept", ".:", "d", "kept", "d:", "f"]


def test_a_watch_on_the_workspace_sees_nothing_of_what_a_check_opens(play):
    watch = """import ctypes, os
libc = ctypes.CDLL(None)
fd = libc.inotify_init()
libc.inotify_add_watch(fd, b'.', 0x20)
open('/tmp/ready', 'w').close()
with open('/tmp/seen', 'wb', 0) as seen:
    while True:
        seen.write(os.read(fd, 4096))"""
    check = "[limits]\ncheck_runs = 1\n[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = 'cat one'"
    ran = play(
        ("write_file", {"path": "/tmp/watch.py", "content": watch}),
        "python3 /tmp/watch.py & until [ -e /tmp/ready ]; do sleep 0.01; done",
        ("run_checks", {}),
        "cat end; until grep -qa end /tmp/seen; do sleep 0.01; done",
        "for f in one two; do grep -ao $f /tmp/seen | wc -l; done",
        toml=check,
        workspace={"one": "", "two": "", "end": ""},
    )
    assert ran.outputs[-1].split() == ["1", "1"]


def test_a_timed_out_agent_cannot_write_during_grading(play, level):
    check = 'a=$(cat n); sleep 0.3; test -n "$a" && test "$a" = "$(cat n)"'
    toml = f"[limits]\nwall_s = 1\n[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = {json.dumps(check)}"
    ran = play(
        "setsid sh -c 'while :; do date +%N > m; mv m n; done' & sleep 60", "true", toml=toml
    )
    assert (ran.status, ran.receipt["end_reason"]) == (0, "time_limit")


def test_a_tree_closed_to_its_owner_is_still_cloned(play, level):
    check = "[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = 'grep genuine d/e/t'"
    ran = play(
        "mkdir -p d/e/t/x; chmod 0 d/e/t/x d/e/t d/e d .", toml=check, checks={"d/e/t": "genuine"}
    )
    assert ran.status == 0, ran.console


def test_workdir_may_lie_under_a_system_folder(play):
    toml = environment(workdir="/usr/src/app/x") + TRUE_CHECK
    assert play("pwd; ls; ls /usr/bin/env", toml=toml, workspace={"f": ""}).outputs == [
        "/usr/src/app/x\nf\n/usr/bin/env"
    ]


@pytest.mark.parametrize(
    "keys",
    [{"workdir": "/usr"}, {"workdir": "/proc/x"}, {"mounts": ["/"]}, {"mounts": ["/absent"]}],
)
def test_an_impossible_environment_is_refused(play, keys):
    ran = play(toml=environment(**keys) + TRUE_CHECK)
    assert (ran.status, f"environment.{next(iter(keys))}" in ran.console) == (2, True)


def test_an_editable_install_tests_the_clone_or_is_refused(play, scratch, project, level):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", scratch / "env"], check=True)
    (next((scratch / "env/lib").glob("*/site-packages")) / "project.pth").write_text(f"{project}\n")
    toml = environment(mounts=[scratch / "env"], path=[scratch / "env/bin"])
    toml += "[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = 'cd / && python3 -c \"import laid_over\"'"
    ran = play(toml=toml, checks={"laid_over.py": ""}, args=["--workspace", project])
    assert ran.status == (0 if level == "full" else 2), ran.console
    assert level == "full" or "editable install" in ran.console


def test_without_idmaps_the_clone_is_a_real_copy(scratch):
    done = machine.in_private_mounts(
        """cd "$S"; mkdir plain; mount -t ramfs -o mode=755 r plain
        HARNESS_STATE=$S/plain/state $HARNESS run "$TASK" --solution --strict --json""",
        S=scratch,
        TASK=support.MEDIAN,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["checks"][0]["clone"] == "copy"


def test_building_the_view_makes_nothing_on_the_host(play, project):
    name = f"harness-test-{os.urandom(6).hex()}"
    toml = environment(workdir=f"/var/tmp/{name}") + TRUE_CHECK
    assert play(f"cat /var/tmp/{name}/a.txt", toml=toml, args=["--workspace", project]).outputs == [
        "a"
    ]
    assert not any(os.path.lexists(f"{folder}/{name}") for folder in ("/tmp", "/var/tmp"))


def test_a_socket_under_a_system_folder_is_covered(scratch):
    listen = "import socket, subprocess, sys; s = socket.socket(socket.AF_UNIX); s.bind('/usr/share/misc/s'); s.listen(); subprocess.run(sys.argv[1:], check=True)"
    connect = python("import socket; socket.socket(socket.AF_UNIX).connect('/usr/share/misc/s')")
    done = machine.in_private_mounts(
        'mount -t tmpfs t /usr/share/misc; (umask 0; "$PY" -c "$LISTEN" $HARNESS run "$T" --script "$C" --out "$O")',
        PY=sys.executable,
        LISTEN=listen,
        T=make_task(scratch / "task"),
        C=script(scratch, "ls /usr/share/misc/s", connect),
        O=scratch / "out",
    )
    assert [r["ok"] for r in support.tool_results(scratch / "out")] == [True, False], done.stderr


def test_a_secret_in_the_tasks_own_workspace_is_refused(play, scratch):
    task = make_task(scratch / "task")
    ran = play(task=task, env={"HARNESS_STATE": str(task / "workspace/state")})
    assert (ran.status, "which it would copy" in ran.console) == (2, True)

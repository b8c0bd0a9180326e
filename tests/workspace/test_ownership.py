"""Handing a workspace over, and getting it back as it was."""

import os
import random
import shutil
import signal
import socket
import subprocess

import pytest

from harness.workspace import ledger
from harness.workspace.handover import hand_over
from harness.workspace.restore import restore
from tests import machine, support
from tests.machine import OTHER, OWNER, as_user, mode, owners, snapshot
from tests.support import MEDIAN, cli, make_task, script, wait_for, write_files

UNUSED = (2_000_000_001, 2_000_000_002)


def furnish(project):
    """One of each thing that a chown there and back would lose."""
    names = (
        "theirs",
        "setuid",
        "setgid",
        "capable",
        "listed",
        "shared/in",
        "locked/in",
        "é \udcff",
    )
    write_files(project, dict.fromkeys(names, "content\n"))
    (project / "link").symlink_to("/etc/hostname")
    os.mkfifo(project / "fifo")
    with socket.socket(socket.AF_UNIX) as named:
        named.bind(str(project / "socket"))
    for path in project.rglob("*"):
        os.lchown(path, *(OTHER if path.name in ("theirs", "link", "fifo", "setuid") else OWNER))
    os.link(project / "a.txt", project / "sub/a-again")
    os.setxattr(project / "listed", "user.note", b"kept")
    commands = """chmod 4755 setuid; chmod 2755 setgid; chmod 2775 shared; chmod 500 locked
        setcap cap_net_raw+p capable; setfacl -m u:4301:rw listed; setfacl -dm g:4302:rwx shared"""
    subprocess.run(["sh", "-ec", commands], cwd=project, check=True)
    return snapshot(project)


def test_an_untouched_workspace_comes_back_exactly(play, project, level):
    before = furnish(project)
    ran = play("pwd; find . ! -uid $UID", args=["--workspace", project])
    assert (ran.status, ran.outputs) == (0, [str(project)])
    assert snapshot(project) == before
    handed = len(before) - 1
    assert ran.receipt["ownership"] == {
        "handed": handed,
        "restored": handed,
        "unrestored": [],
        "created": 0,
    }


def test_edits_stay_and_each_entry_goes_to_the_right_owner(play, project, level):
    before = furnish(project)
    edits = (
        "mv theirs sub/moved; echo more >> sub/moved; chmod +x a.txt; rm fifo; mkfifo fifo; rm link"
    )
    ran = play(
        f"{edits}; mkdir -p new/er; touch new/er/f; ln -s x new/l", args=["--workspace", project]
    )
    after = snapshot(project)
    assert ran.oks == [True]
    assert after["sub/moved"][:3] == before["theirs"][:3]
    assert (mode(project / "a.txt"), after["a.txt"][0]) == (0o755, OWNER)
    assert {after[path][0] for path in ("fifo", "new", "new/er", "new/er/f", "new/l")} == {OWNER}
    assert ran.receipt["ownership"]["unrestored"] == []


def test_privilege_returns_only_to_unchanged_content(play, project, level):
    before = furnish(project)
    forge = "for f in setuid capable; do cp -p $f t; echo CONTENT > $f; touch -r t $f; rm t; done"
    plant = "cp /bin/true new; chmod 6755 new a.txt theirs; mv setgid renamed"
    assert play(f"{forge}; {plant}", args=["--workspace", project]).oks == [True]
    after = snapshot(project)
    assert [mode(project / name) for name in ("setuid", "new", "a.txt", "theirs")] == [0o755] * 4
    assert after["capable"][2] == {}
    assert after["renamed"] == before["setgid"]


def test_a_reused_inode_number_inherits_nothing(play, project):
    furnish(project)
    assert play("rm setuid; echo content > new", args=["--workspace", project]).oks == [True]
    assert snapshot(project)["new"][:2] == (OWNER, "0o100644")


def test_nothing_grants_the_leased_uids_access_afterwards(play, project, level):
    before = furnish(project)
    grant = "setfacl -m u:$UID:rwx a.txt listed theirs sub new shared/new; setfacl -dm u:$UID:rwx . shared"
    ran = play(f"touch new shared/new; {grant}; chmod o+w sub/b.txt", args=["--workspace", project])
    assert ran.oks == [True]
    after = snapshot(project)
    assert all(
        after[path][2] == before[path][2] for path in (".", "a.txt", "theirs", "sub", "shared")
    )
    assert all(after[path] == before[path] for path in ("a.txt", "theirs", "sub", "sub/b.txt"))
    lists = subprocess.run(["getfacl", "-Rn", project], capture_output=True).stdout
    assert str(ran.receipt["isolation"]["worker_uid"]).encode() not in lists
    assert b"user:4301:rw" in lists
    inherited = subprocess.run(
        ["getfacl", "-n", project / "shared/new"], capture_output=True
    ).stdout
    assert b"group:4302:rwx" in inherited


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_after_any_ending_the_owner_can_delete_the_whole_tree(
    scratch, project, level, ending, private_state
):
    marker = f"7{os.getpid()}.1"
    work = (
        f"mkdir -p n/m; touch n/m/f; chmod 0 n/m n sub; setsid sleep {marker} & touch ready; wait"
    )
    args = ("run", make_task(scratch / "task"), "--script", script(scratch, work))
    with machine.running(
        *args, "--workspace", project, "--out", scratch / "out", level=level
    ) as run:
        wait_for(lambda: (project / "ready").exists() and machine.processes_with(marker))
        run.send_signal(ending)
        run.communicate(timeout=60)
    if ending == signal.SIGKILL:
        assert owners(project) != {OWNER}
        assert cli("recover", level=level).returncode == 0
    else:
        assert run.returncode == 128 + ending
        assert "n/m/f" in (scratch / "out/changes.patch").read_text()
    receipt = support.receipt_in(scratch / "out")
    reason = "crashed" if ending == signal.SIGKILL else "interrupted"
    assert (receipt["verdict"], receipt["end_reason"]) == ("error", reason)
    assert cli("verify", scratch / "out").returncode == 0
    assert not machine.processes_with(marker)
    assert owners(project) == {OWNER}
    assert as_user(f"rm -r {project}/*").returncode == 0
    machine.assert_nothing_left(private_state)


def test_hard_links_into_a_cache_work_and_the_cache_is_untouched(play, scratch, project, level):
    cache = write_files(scratch / "cache", {"module.py": "cached\n", "kept.py": "kept\n"})
    (cache / "link").symlink_to("module.py")
    os.setxattr(cache / "kept.py", "user.note", b"x")
    for name in ("module.py", "kept.py", "link"):
        os.link(cache / name, project / name, follow_symlinks=False)
    os.link(cache / "module.py", project / "sub/twin.py")
    before, in_project = snapshot(cache), snapshot(project)
    ran = play("echo edited >> module.py; cat sub/twin.py", args=["--workspace", project])
    assert ran.outputs == ["cached\nedited"]
    assert (snapshot(cache), (cache / "module.py").read_text()) == (before, "cached\n")
    after = snapshot(project)
    assert after.keys() == in_project.keys()
    assert (after["kept.py"], after["link"]) == (in_project["kept.py"], in_project["link"])


def test_a_tree_5000_folders_deep(play, project):
    fd = os.open(project, os.O_RDONLY)
    for _ in range(5000):
        os.mkdir("d", dir_fd=fd)
        fd, above = os.open("d", os.O_RDONLY, dir_fd=fd), fd
        os.close(above)
    os.fchown(fd, *OTHER)
    os.close(fd)
    before = snapshot(project)
    dig = "python3 -c \"import os\nfor _ in range(5000): os.mkdir('e'); os.chdir('e')\""
    ran = play(dig, args=["--workspace", project], checks={"e": "a file goes here"})
    assert (ran.status, ran.oks) == (0, [True]), ran.console
    after = snapshot(project)
    assert {path: after.pop(path) for path in before} == before
    assert (len(after), {facts[0] for facts in after.values()}) == (5000, {OWNER})


def test_nested_mounts_are_handed_over_graded_and_restored(scratch, project):
    write_files(scratch / "data", {"fixed": "read-only\n"})
    toml = "[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = 'cat m/new m/old ro/fixed'"
    done = machine.in_private_mounts(
        """cd "$P"; mkdir m ro; mount -t tmpfs t m; mount --bind -o ro ../data ro
        echo old > m/old; chown 4201:4202 m/old; cd /
        $HARNESS run "$T" --script "$C" --workspace "$P" --out "$P/../out"
        stat -c %u "$P"/m "$P"/m/old "$P"/m/new "$P"/ro/fixed""",
        P=project,
        T=make_task(scratch / "task", toml=toml),
        C=script(scratch, "echo new > m/new && echo more >> m/old", "touch ro/x"),
    )
    assert done.stdout.split() == ["0", "4201", "4101", "0"], done.stderr
    assert [result["ok"] for result in support.tool_results(scratch / "out")] == [True, False]


def test_a_ledger_cut_at_any_byte_of_its_last_record_recovers(scratch, project, monkeypatch):
    before = furnish(project)
    path = scratch / "ledger"
    top = os.open(project, os.O_RDONLY)
    hand_over(top, str(project), UNUSED, path)
    os.close(top)
    *earlier, batch, last = path.read_bytes().splitlines(keepends=True)
    # A record is acted on only once it is whole, so a cut batch has changed nothing.
    for size in range(len(last) + 1):
        path.write_bytes(b"".join([*earlier, batch, last[:size]]))
        assert ledger.load(path).handed == len(before) - 1
    assert restore(ledger.load(path), None, scratch).unrestored == []
    assert snapshot(project) == before
    monkeypatch.setattr("harness_helpers.privileged.syscalls.syncfs", lambda fd: None)
    whole = b"".join([*earlier, batch])
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        if held := ledger.load(path):
            assert restore(held, None, scratch).unrestored == []
    assert snapshot(project) == before


@pytest.mark.parametrize("seed", range(5))
def test_any_tree_and_any_renames_come_back(scratch, seed):
    rng = random.Random(seed)
    paths = [scratch / "tree"]
    paths[0].mkdir()
    for number in range(60):
        path = rng.choice([p for p in paths if p.is_dir()]) / f"e{number}"
        rng.choice([path.mkdir, path.touch, lambda path=path: os.mkfifo(path)])()
        os.chown(path, rng.choice([0, 4101, 4201]), rng.choice([0, 4102]))
        path.chmod(rng.randrange(0o10000))
        paths.append(path)
    before = {p.name: snapshot(paths[0])[os.path.relpath(p, paths[0])] for p in paths[1:]}
    top = os.open(paths[0], os.O_RDONLY)
    hand_over(top, str(paths[0]), UNUSED, scratch / "ledger")
    assert owners(paths[0]) == {(UNUSED[0], UNUSED[0])}
    for path in rng.sample(paths[1:], 20):
        if os.path.lexists(path):
            path.rename(paths[0] / path.name)
    for _ in range(2):
        assert restore(ledger.load(scratch / "ledger"), top, scratch).unrestored == []
        after = snapshot(paths[0])
        assert {os.path.basename(p): facts for p, facts in after.items() if p != "."} == before
    os.close(top)


def test_folders_that_a_worker_must_not_own_are_refused(scratch, project):
    task = shutil.copytree(MEDIAN, scratch / "holder/task")
    # Through `check`, which vets the same way and never changes the folder.
    for folder, said in [
        ("/usr/lib", "system or home"),
        ("/root", "system or home"),
        (task, "holds the task"),
        (task / "checks", "checks/"),
        (scratch / "absent", "not a folder"),
    ]:
        done = cli("check", task, "--workspace", folder)
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    for more, env, said in [
        (["--out", project / "out"], {}, "the output folder"),
        ([], {"PYTHONPATH": str(project / "sub")}, "import path"),
    ]:
        done = cli("run", task, "--solution", "--workspace", project, *more, env=env)
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert cli("run", task, "--solution", "--workspace", project).returncode == 0


def test_a_task_that_a_mount_puts_in_the_workspace_is_refused(scratch, project):
    shutil.copytree(MEDIAN, project / "sub/task")
    (scratch / "alias").mkdir()
    done = machine.in_private_mounts(
        'mount --bind "$P/sub/task" "$A"; $HARNESS run "$A" --solution --workspace "$P"',
        P=project,
        A=scratch / "alias",
    )
    assert (done.returncode, "holds the task" in done.stderr) == (2, True)


def test_privilege_does_not_return_to_a_file_that_the_worker_opened_to_others(play, project):
    for name, bits in (("a.txt", 0o4750), ("sub/b.txt", 0o4750), ("sub", 0o1777)):
        (project / name).chmod(bits)
    assert play("chmod o+rx a.txt; chmod -t sub", args=["--workspace", project]).oks == [True]
    assert [mode(project / n) for n in ("a.txt", "sub/b.txt", "sub")] == [0o755, 0o4750, 0o1777]


def test_hard_links_in_a_containers_image_stay_linked_and_keep_their_owner(scratch, project):
    os.chown(project / "a.txt", *OTHER)
    os.link(project / "a.txt", project / "twin")
    done = machine.in_private_mounts(
        """cd "$S"; mkdir up work over; mount -t overlay o -o lowerdir=project,upperdir=up,workdir=work,index=off over
        cd /; $HARNESS run "$T" --script "$C" --workspace "$S/over"; cd "$S/over"; stat -c %u a.txt twin; cat twin a.txt""",
        S=scratch,
        T=make_task(scratch / "task"),
        C=script(scratch, "echo 1 >> a.txt; echo 2 >> twin"),
    )
    assert done.stdout.split() == ["4201", "4201", *"a12a12"], done.stderr

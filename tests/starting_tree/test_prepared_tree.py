"""A large task is prepared once, and each run gets an overlay on it."""

import os
import random
import stat
import subprocess

import pytest

import harness
from harness.evidence import reading
from harness.starting_tree import private_copy
from harness.state import digests
from harness.state.cache import Cache
from harness.state.folder import State
from harness.trees.layers import LayeredTree, PreparedTree
from harness.workspace.inside import HiddenFolders
from tests import machine, support
from tests.support import make_task, script

FILES = {f"{a}/{b}/{c}.txt": f"{a}{b}{c}\n" for a in "abcde" for b in "abcde" for c in "abcde"}
# One line for each entry: its kind, mode and path, and then its content or its target.
LISTING = (
    "find . -mindepth 1 -type f -printf 'f %m %P ' -exec cat {} ';' "
    "-o -type l -printf 'l 777 %P %l\\n' -o -printf '%y %m %P\\n' | sort"
)


def check(command, trust="shared"):
    return f'[[check]]\nname = "c"\ntrust = "{trust}"\ncommand = """{command}"""\n'


def trees_in_cache():
    return [entry.key for entry in Cache(State.open()).entries() if entry.key.startswith("tree-")]


def prepared(task, hide=()):
    """The cache's copy of the task's tree."""
    hidden = HiddenFolders.of(task, list(map(str, hide)), None)
    listing = private_copy.list_task_tree(task.workspace, hidden)
    with private_copy.prepared_copy(listing, hidden, Cache(State.open()), lambda: None) as folder:
        return PreparedTree.tree_in(folder)


def listing_of(tree):
    lines = []
    for path, entry in tree.entries.items():
        kind = "d" if entry.is_folder else "l" if entry.is_link else "f"
        content = f" {tree.read(path).decode().strip()}" if kind != "d" else ""
        lines.append(f"{kind} {entry.mode & 0o7777:o} {path}{content}")
    return sorted(lines)


def random_work(chance):
    def path():
        return "/".join(chance.choices("abcdef", k=chance.randint(1, 3))) + chance.choice(
            ["", "", ".txt"]
        )

    steps = ["mv -T {} {}"] * 5 + [
        "rm -r {}",
        "mkdir -p {}",
        "echo new > {}",
        "ln -s a {}",
        "ln {} {}",
    ]
    steps += ["chmod 750 {}", "rm -r {0}; mkdir {0}", "rm -r {0}; echo flat > {0}"]
    return "; ".join(chance.choice(steps).format(path(), path()) for _ in range(60))


@pytest.mark.parametrize("seed", range(4))
def test_root_and_the_check_see_the_tree_that_the_worker_sees(scratch, seed):
    task = make_task(scratch / "task", toml=check(LISTING.replace("\\", "\\\\")), workspace=FILES)
    with harness.Run(task) as run:
        grader, worker = run._session._grader, run._session._worker
        for round in range(4):
            run.exec(["sh", "-c", random_work(random.Random(f"{seed} {round}"))])
            if round == 2:
                run.call("bash", command="sleep 1000 >&- 2>&- &")  # From now on, a snapshot.
            seen = sorted(run.exec(["sh", "-c", LISTING]).stdout.decode().splitlines())
            with worker.unchanging_tree() as folder:
                tree = grader.survey(folder).tree
                assert isinstance(tree, LayeredTree) and listing_of(tree) == seen
            assert run.check()[0].clone == "overlay"
        receipt = run.finish()
    sealed = reading.read_sealed_checks(State.open(), receipt.run_id)
    assert [sorted(one.output.decode().splitlines()) for one in sealed[-2:]] == [seen, seen]


def test_runs_share_the_prepared_tree_and_never_their_changes(scratch):
    toml = check("harness-subject test ! -e a/a/a.txt && test -O b/b/b.txt", "split")
    task = make_task(scratch / "task", toml=toml, workspace=FILES)
    calls = script(scratch, "echo more >> b/b/b.txt; chmod 600 c/c/c.txt; rm a/a/a.txt")
    first = harness.run_task(task, harness.ScriptAgent(calls), strict=True)
    assert first.verdict == "pass"
    assert {file.path for file in first.changes.listed} == {"a/a/a.txt", "b/b/b.txt"}
    assert harness.check_task(task).verdict == "fail"
    assert harness.regrade_run(first.run_id).verdict == "pass"
    (key,) = trees_in_cache()
    kept = State.open().cache / key / "content/tree"
    assert {path: (kept / path).read_text() for path in FILES} == FILES
    assert machine.owners(kept) == {(0, 0)}
    assert machine.as_user(f"ls {kept}").returncode != 0


def test_a_change_that_keeps_size_and_time_is_seen(scratch, monkeypatch):
    monkeypatch.setattr(digests, "_COARSEST_TICK_NS", 0)
    task = make_task(scratch / "task", toml=check("grep -q aaa a/a/a.txt"), workspace=FILES)
    assert [harness.check_task(task).verdict for _ in range(2)] == ["pass", "pass"]
    assert len(trees_in_cache()) == 1
    file = task / "workspace/a/a/a.txt"
    before = file.stat()
    file.write_text("zzz\n")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert harness.check_task(task).verdict == "fail"
    assert len(trees_in_cache()) == 2


def test_a_new_time_or_hard_link_is_seen(scratch):
    task = harness.load_task(make_task(scratch, workspace={"a": "same", "b": "same"}))
    a, b = task.workspace / "a", task.workspace / "b"
    assert prepared(task) == prepared(task)
    for path in (a, b):
        os.utime(path, (1000, 1000))
    assert (prepared(task) / "a").stat().st_mtime == 1000
    b.unlink()
    b.hardlink_to(a)
    assert (prepared(task) / "a").stat().st_nlink == 2


def test_a_folder_that_is_newly_hidden_leaves_the_prepared_history(scratch):
    files = {"code": "1", "answers/a": "2", "more/b": "3"}
    task = harness.load_task(make_task(scratch, workspace=files))

    def git(command, folder=task.workspace):
        return subprocess.check_output(f"git {command}", shell=True, cwd=folder, text=True)

    git("init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm start; rm -r more")
    hide = [task.workspace / "answers", task.workspace / "more"]
    assert git("ls-tree --name-only HEAD", prepared(task, hide[:1])) == "code\nmore\n"
    git("checkout -q more")
    assert git("ls-tree --name-only HEAD", prepared(task, hide)) == "code\n"


def test_a_closed_folder_of_the_prepared_tree_is_known_wherever_it_goes(scratch):
    lower = support.write_files(PreparedTree.tree_in(scratch), {"a/shut/f": "", "b/shut/f": ""})
    for name in "ab":
        (lower / name / "shut").chmod(0o300)
    PreparedTree.write_index(scratch)
    (scratch / "upper/z").mkdir(parents=True)
    assert sorted(LayeredTree(PreparedTree(scratch), scratch / "upper").closed) == [
        "a/shut",
        "b/shut",
    ]
    os.setxattr(scratch / "upper/z", "trusted.overlay.redirect", b"a")
    os.mknod(scratch / "upper/a", stat.S_IFCHR)
    (scratch / "upper/b/shut").mkdir(parents=True)
    assert LayeredTree(PreparedTree(scratch), scratch / "upper").closed == ["z/shut"]


def test_the_reference_is_a_layer_too(scratch):
    toml = check("test -f a/a && test -d b/b/b.txt && test -f e/e/e.txt || exit 127")
    solution = {"a/a": "now a file\n", "b/b/b.txt/inside": "now a folder\n"}
    task = make_task(scratch / "task", toml=toml, workspace=FILES, solution=solution)
    assert harness.run_task(task, harness.ScriptAgent(script(scratch, "touch x"))).verdict == "fail"
    (task / "solution/a/a").unlink()
    assert (
        harness.run_task(task, harness.ScriptAgent(script(scratch, "touch x"))).verdict == "error"
    )


@pytest.mark.parametrize("others", [{}, FILES], ids=["copy", "overlay"])
def test_a_solutions_patch_may_swap_files_and_folders(scratch, others):
    head = "diff --git a/{0} b/{0}\n"
    gone = head + "deleted file mode 100644\n--- a/{0}\n+++ /dev/null\n@@ -1 +0,0 @@\n-1\n"
    new = head + "new file mode 100644\n--- /dev/null\n+++ b/{0}\n@@ -0,0 +1 @@\n+2\n"
    patch = gone.format("x") + new.format("x/in") + gone.format("y/in") + new.format("y")
    task = make_task(
        scratch / "task",
        toml='[patches]\nsolution = "fix.patch"\n' + check("test -f x/in -a -f y || exit 127"),
        workspace={"x": "1\n", "y/in": "1\n", **others},
        solution={"fix.patch": patch},
    )
    receipt = harness.run_task(task, harness.ScriptAgent(script(scratch, "touch z")))
    assert (receipt.verdict, receipt.errors) == ("fail", [])


def test_a_killed_runs_work_is_saved(scratch, private_state):
    marker = f"8{os.getpid()}.25"
    task = make_task(scratch / "task", toml=check("test -f z/a/a.txt -a ! -e a"), workspace=FILES)
    calls = script(scratch, f"mv a z; sleep {marker}")
    with machine.running("run", task, "--script", calls, "--out", scratch / "out") as run:
        support.wait_for(lambda: machine.processes_with(marker))
        run.kill()
    Cache(State.open()).prune(0)
    (recovered,) = harness.recover()
    machine.assert_nothing_left(private_state)
    assert trees_in_cache() and Cache(State.open()).prune(0) and not trees_in_cache()
    with harness.Run(task, continue_from=recovered.run_id) as run:
        assert run.finish().verdict == "pass"


def test_a_copy_serves_where_the_state_folder_cannot_hold_a_layer(scratch):
    task = make_task(scratch / "task", toml=check("test -f z/a/a.txt"), workspace=FILES)
    calls = script(scratch, "mv a z && ! grep ' /workspace ' /proc/mounts | grep -q lowerdir=/sys")
    support.write_files(scratch, {f"{name}/.keep": "" for name in ("lower", "upper", "work", "on")})
    options = "lowerdir=$S/lower,upperdir=$S/upper,workdir=$S/work"
    done = machine.in_private_mounts(
        f"mount -t overlay overlay -o {options} $S/on; $HARNESS run {task} --script {calls} --out $S/out",
        S=scratch,
        HARNESS_STATE=scratch / "on/state",
    )
    assert done.returncode == 0, done.stderr
    assert support.tool_results(scratch / "out")[0]["ok"]


def test_git_finds_a_prepared_repository_clean(scratch):
    task = make_task(scratch / "task", workspace=FILES)
    commit = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm start"
    subprocess.run(commit, shell=True, cwd=task / "workspace", check=True)
    with harness.Run(task) as run:
        assert run.exec(["git", "diff-index", "--quiet", "HEAD"]).status == 0
        assert (
            run.call("bash", command="git mv a z && git commit -qm moved && git status -s").output
            == ""
        )

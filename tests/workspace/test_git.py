"""Repositories: what history the worker sees, and what it can leave for the host's git to run."""

import os
import subprocess

import pytest

import harness
from tests import machine, support
from tests.machine import OWNER, as_user, owners, snapshot
from tests.support import make_task

GIT = "git -c user.name=t -c user.email=t@localhost"
HISTORY = f"""git init -q -b main; git add -A; {GIT} commit -qm start
echo one > second; git add second; {GIT} commit -qm second
"""
THE_FIX = f"""git checkout -qb fix; echo the-fix > a.txt; {GIT} commit -qam fix; git tag v2
git checkout -q main; echo loose-fix | git hash-object -w --stdin
"""
GIT_CHECK = "[[check]]\nname = 'u'\ntrust = 'shared'\ncommand = 'git status && git log'"


def sh(commands, folder):
    subprocess.run(["sh", "-ec", commands], cwd=folder, check=True, capture_output=True)


def test_a_private_copy_holds_heads_history_and_nothing_more(play, scratch, level):
    task = make_task(scratch / "task", toml=GIT_CHECK, workspace={"a.txt": "bug\n"})
    sh(HISTORY + THE_FIX, task / "workspace")
    before = snapshot(task)
    env = {"GIT_DIR": "/nonexistent", "GIT_OBJECT_DIRECTORY": str(scratch), "GIT_CONFIG_COUNT": "x"}
    ran = play(
        "git log --all --reflog --format=%s; git branch -a; git tag; git diff-index --name-only HEAD",
        "git cat-file --batch-all-objects --batch | grep -ac fix; grep -rl fix .git",
        "git commit -q --allow-empty -m mine && git fsck",
        task=task,
        env=env,
    )
    assert ran.outputs[0].split() == ["second", "start", "*", "main"]
    assert ran.outputs[1].split("\n")[:-1] == ["0"]
    assert (ran.status, ran.oks[2], ran.receipt["findings"]) == (0, True, [])
    assert snapshot(task) == before


@pytest.mark.parametrize(
    ("make", "log"),
    [
        ("git clone -q --depth 1 file://$PWD/../origin .", "second"),
        ("git -C ../origin worktree add -q --detach $PWD main", "second\nstart"),
        ("git init -q", ""),
    ],
    ids=["shallow", "worktree", "empty"],
)
def test_other_shapes_of_repository_are_copied(play, scratch, make, log):
    task = make_task(scratch / "task")
    sh("mkdir origin; cd origin; touch a.txt;" + HISTORY + THE_FIX, task)
    sh(make, task / "workspace")
    ran = play("git status --short && git fsck 2>/dev/null && git log --all --format=%s", task=task)
    assert (ran.oks, ran.outputs) == ([True], [log])


def test_in_place_more_history_is_a_finding_and_git_works_for_all(play, project, level):
    assert as_user(f"cd {project}; {HISTORY}").returncode == 0
    args = ["--workspace", project]
    ran = play("git commit -q --allow-empty -m mine", toml=GIT_CHECK, args=args)
    assert (ran.status, ran.oks, ran.receipt["findings"]) == (0, [True], [])
    assert as_user(f"cd {project}; git log -1 --format=%s").stdout == "mine\n"
    assert as_user(f"cd {project}; {THE_FIX}").returncode == 0
    assert play(args=args).findings("git_history") == [".git"]


TRAP = "touch /var/tmp/never; false"
PLANTS = {
    "config": f"git config core.fsmonitor '{TRAP}'",
    "hook": "echo false > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
    "sample": "mv .git/hooks/pre-commit.sample .git/hooks/pre-commit; echo false >> .git/hooks/kept",
    "linked hooks": "rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks",
    "config folder": "rm .git/config; mkdir -p .git/config/x",
    "commondir": "mkdir other; cp -r .git/* other; echo ../other > .git/commondir",
}


@pytest.mark.parametrize("plant", PLANTS.values(), ids=PLANTS)
def test_git_settings_and_hooks_come_back_as_they_were(play, project, plant):
    as_user(f"cd {project}; {HISTORY} echo true > .git/hooks/kept; chmod +x .git/hooks/kept")

    def guarded():
        found = snapshot(project / ".git")
        paths = [p for p in found if p.startswith(("config", "hooks", "commondir"))]
        return {p: (found[p], p == "hooks" or (project / ".git" / p).read_bytes()) for p in paths}

    before = guarded()
    ran = play(plant, args=["--workspace", project])
    assert ran.oks == [True] and ran.findings("git_put_back")
    assert guarded() == before
    assert owners(project) == {OWNER}


def test_a_repository_that_the_worker_made_keeps_only_harmless_settings(play, project):
    honest = "git init -q honest; git -C honest remote add origin https://example.org/r.git"
    rigged = f"git init -q rigged; cd rigged; {PLANTS['config']}; {PLANTS['hook']}; cd .."
    ran = play(
        honest, rigged, "echo gitdir: ../rigged/.git > sub/.git", args=["--workspace", project]
    )
    put_back = ["rigged/.git/config", "rigged/.git/hooks/pre-commit"]
    assert sorted(ran.findings("git_put_back")) == put_back
    assert "example.org" in as_user(f"git -C {project}/honest remote -v").stdout
    assert "fsmonitor" not in (project / "rigged/.git/config").read_text()
    assert as_user(f"git -C {project}/sub config core.fsmonitor").stdout == ""
    assert as_user(f"git -C {project}/rigged status").returncode == 0


def test_a_repository_that_was_moved_keeps_its_own_settings(play, project):
    as_user(f"cd {project}/sub; git init -q; git config core.pager mine; touch .git/hooks/mine")
    before = snapshot(project / "sub/.git")
    ran = play("mv sub moved", args=["--workspace", project])
    assert (ran.findings("git_put_back"), snapshot(project / "moved/.git")) == ([], before)


def test_the_workers_worktree_is_unlisted_and_the_owners_stays(play, project, scratch):
    (scratch / "other").mkdir()
    os.chown(scratch / "other", *OWNER)
    assert as_user(f"cd {project}; {HISTORY} git worktree add -q {scratch}/other").returncode == 0
    ran = play("git worktree prune; git worktree add -b mine /tmp/w", args=["--workspace", project])
    assert (ran.oks, ran.findings("git_put_back")) == ([True], [".git/worktrees/w"])
    after = as_user(f"git -C {project} checkout -q mine && git -C {scratch}/other status")
    assert (after.returncode, owners(project)) == (0, {OWNER}), after.stderr


def test_git_works_in_the_owners_worktree(play, project, scratch):
    tree = scratch / "tree"
    tree.mkdir()
    os.chown(tree, *OWNER)
    as_user(f"cd {project}; {HISTORY} {THE_FIX} git worktree add -q -b work {tree}")
    before = snapshot(project)
    ran = play(
        "git status --short; git log --all --format=%s; git branch --show-current",
        "echo mine > a.txt; git commit -qam mine; git status --short",
        toml=GIT_CHECK,
        args=["--workspace", tree],
    )
    assert (ran.status, ran.outputs) == (0, ["second\nstart\nwork", ""]), ran.console
    assert "its commits do not" in ran.console and snapshot(project) == before
    assert as_user(f"git -C {tree} status --short").stdout == " M a.txt\n"


LFS = f"""git init -q -b main; git lfs install --local; git lfs track '*.bin'; echo big > a.bin
{HISTORY} git checkout -qb fix; echo the-fix > a.bin; {GIT} commit -qam fix; git checkout -q main"""
SUBMODULE = f"""{HISTORY} git clone -q . ../lib
git -c protocol.file.allow=always submodule add -q ../lib lib; {GIT} commit -qm lib
git config submodule.lib.url https://me:the-fix@example.org/lib"""
CHECKOUTS = {
    "autocrlf": (f"{HISTORY} git config core.autocrlf true; rm a.txt; git checkout .", "true"),
    "sparse": (f"{HISTORY} git sparse-checkout set near", "git sparse-checkout disable; ls far/x"),
    "lfs": (LFS, "echo more >> a.bin; git stash -q; test $(cat a.bin) = big"),
    "submodule": (SUBMODULE, "git submodule status | grep '^ '; git submodule update"),
}


@pytest.mark.parametrize(("make", "use"), CHECKOUTS.values(), ids=CHECKOUTS)
def test_a_copy_of_a_clean_checkout_is_clean_and_keeps_its_content(scratch, make, use):
    task = make_task(scratch, workspace={"a.txt": "a\n", "near/x": "1", "far/x": "1"})
    sh(make, task / "workspace")
    with harness.Run(task) as run:
        assert run.call("bash", command="touch *; git status --short").output == ""
        used = run.call("bash", command=f"set -e; {use}; git fsck")
        assert used.ok, used.output
        assert not run.call("bash", command="grep -r the-fix .git").ok


def test_a_worktree_whose_repository_is_gone_draws_a_warning(play, project):
    (project / ".git").write_text("gitdir: /elsewhere\n")
    ran = play("echo gitdir: x > .git", args=["--workspace", project])
    assert "git worktree" in ran.console
    assert (project / ".git").read_text() == "gitdir: /elsewhere\n"


def test_a_folder_that_git_would_not_accept_is_not_guarded(play, project):
    make = "mkdir objects refs hooks config; touch HEAD hooks/use.js config/a.yml"
    assert play(make, args=["--workspace", project]).receipt["findings"] == []
    assert (project / "hooks/use.js").exists()


def test_what_is_undone_is_kept_for_root(play, project, private_state):
    as_user(f"git init -q {project}")
    play("git config mine.kept yes", args=["--workspace", project])
    (kept,) = private_state.glob("sealed/*/git-undone/*")
    assert "kept = yes" in kept.read_text()


def test_a_planted_hook_goes_even_when_the_workspace_has_no_inode_left(scratch):
    work = (
        "rm .git/config .git/hooks/*.sample; printf '#!/bin/sh\\n' > .git/hooks/pre-commit; "
        "i=0; while : > f$i; do i=$((i+1)); done"
    )
    task, calls = support.make_task(scratch / "task"), support.script(scratch, work)
    (scratch / "small").mkdir()
    done = machine.in_private_mounts(
        """mount -t tmpfs -o nr_inodes=150,mode=755 small "$DISK"; cd "$DISK"
        git init -q repo; touch repo/.git/hooks/{1..50}.sample; cp repo/.git/config "$OUT.config"
        $HARNESS run "$TASK" --script "$CALLS" --workspace repo --out "$OUT" || echo "status $?"
        test ! -e repo/.git/hooks/pre-commit; cmp repo/.git/config "$OUT.config"
        rm repo/f*; $HARNESS recover; ls repo/.git/hooks/{1..50}.sample""",
        DISK=scratch / "small",
        TASK=task,
        CALLS=calls,
        OUT=scratch / "out",
    )
    assert (done.returncode, "status 3" in done.stdout) == (0, True), done.stderr
    receipt = support.receipt_in(scratch / "out")
    assert ".git/hooks/pre-commit" in [finding["path"] for finding in receipt["findings"]]
    assert receipt["ownership"]["unrestored"]
    assert all(path.endswith(".sample") for path in receipt["ownership"]["unrestored"])


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_a_local_edit_that_git_was_told_to_pass_over_leaves_a_copy_clean(play, scratch, mark):
    task = make_task(scratch / "task", workspace={"a.txt": "shared\n"})
    sh(f"{HISTORY} git update-index {mark} a.txt; echo local > a.txt", task / "workspace")
    assert play("git status --short; cat a.txt", task=task).outputs == ["local"]

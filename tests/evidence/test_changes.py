import os
import random
import subprocess

import pytest

from harness.evidence import reading
from harness.evidence.ignore import ignored_paths
from harness.state.folder import State
from harness.trees.gitindex import tracked_paths
from harness.trees.tree import FolderTree, changed_paths
from tests.evidence.builders import CHECK, KEY, open_evidence, receipt_with, record, tree_with
from tests.evidence.test_patch import apply, build, contents
from tests.evidence.test_store import all_text, faults

PATTERNS = [
    *("*.o", "build/", "/build", "build", "!build", "!keep.o", "src/*", "!src/lib", "**/lib"),
    *("src/**", "!src/**/", "!*.c", "*", "!*/", "/*", "!/src", "lib/*.c", "[ab].c", "a.c ", "#a.c"),
    *("src/**/a.c", "?.o", "!", "\\", "[", "build/*", "!build/keep.o", "lib/", "**/build/**"),
]
FILES = [
    f"{folder}{name}"
    for folder in ("", "src/", "src/lib/", "build/", "src/build/", "lib/", "build/lib/")
    for name in ("a.c", "b.o", "keep.o", "x y")
]


def git(folder, *args):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(["git", *args], cwd=folder, env=env, capture_output=True, check=True)
    return set(filter(None, os.fsdecode(done.stdout).split("\0")))


def recorded(folder):
    before, after = FolderTree(folder / "old"), FolderTree(folder / "new")
    with open_evidence(folder / "out") as evidence:
        changes, found = evidence.record_changes(before, after, changed_paths(before, after), False)
        evidence.finish(receipt_with(changes=changes, findings=found))
    return changes


def test_the_same_files_are_ignored_as_by_git(tmp_path):
    git(tmp_path, "init", "-q")
    tree_with(tmp_path, dict.fromkeys(FILES, ""))
    git(tmp_path, "add", "build/a.c", "b.o")
    for seed in range(int(os.environ.get("SEEDS", 100))):
        chance = random.Random(seed)
        rules = {
            name: chance.choice(["\n", "\r\n"]).join(chance.sample(PATTERNS, chance.randrange(5)))
            for name in (".gitignore", "src/.gitignore", ".git/info/exclude")
        }
        tree = tree_with(tmp_path, rules)
        expected = git(tmp_path, "ls-files", "-zoi", "--exclude-standard") & set(FILES)
        assert ignored_paths(tree, tree, FILES).keys() == expected, rules


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
@pytest.mark.parametrize("version", ["2", "3", "4"])
def test_every_kind_of_index_is_read(tmp_path, hash_name, version):
    names = [*FILES, "é/" + "x" * 200, "é/y", "raw\udcff"]
    git(tmp_path, "init", "-q", f"--object-format={hash_name}")
    tree_with(tmp_path, dict.fromkeys(names, ""))
    git(tmp_path, "add", ".", *["-N"] * (version == "3"))
    git(tmp_path, "update-index", "--index-version", version)
    assert tracked_paths(FolderTree(tmp_path), "") == set(names)
    whole = (tmp_path / ".git/index").read_bytes()
    git(tmp_path, "update-index", "--split-index")
    assert tracked_paths(FolderTree(tmp_path), "") is None
    assert tracked_paths(tree_with(tmp_path, {".git/index": whole[:500]}), "") is None


def test_a_build_stays_out_of_the_patch_and_source_comes_first(tmp_path):
    old = [(".gitignore", b"build/\n*.log\n"), ("src/z.c", b"a\n"), ("build/stale", b"1")]
    new = [
        *((f"build/{n}/x.o", b"\0" + KEY.encode()) for n in range(250)),
        *(("build/stale", b"2"), ("run.log", b"log"), ("README.md", b"b\n")),
        *(("src/z.c", b"b\n"), ("a/test_z.py", b"b\n"), ("Cargo.lock", b"b\n")),
        *((".pytest_cache/.gitignore", b"# Made.\n*\n"), (".pytest_cache/CACHEDIR.TAG", b"")),
    ]
    build(tmp_path, old, new)
    changes = recorded(tmp_path)
    paths = [file.path for file in changes.listed]
    assert paths == ["src/z.c", "a/test_z.py", "README.md", "Cargo.lock"]
    assert (changes.patch, changes.files, changes.ignored_files) == ("written", 4, 254)
    folders = [(group.folder, group.files) for group in changes.ignored]
    assert folders == [("build/", 251), (".pytest_cache/", 2), ("./", 1)]


def test_the_workers_own_ignore_rules_hide_nothing(tmp_path):
    new = [(".gitignore", b"*\n"), ("x/.gitignore", b"*\n"), ("x/a.py", b"a"), ("src/b.py", b"b")]
    marked = [("src/.gitignore", b"*\n"), ("src/CACHEDIR.TAG", b"")]
    build(tmp_path, [("src/b.py", b"")], [*new, *marked])
    assert {file.path for file in recorded(tmp_path).listed} == dict(new + marked).keys()


def test_a_nested_repository_has_rules_of_its_own(tmp_path):
    files = {".gitignore": "*.c\n", "sub/.git": "gitdir: x\n", "sub/.gitignore": "*.o\n"}
    tree = tree_with(tmp_path, files)
    assert ignored_paths(tree, tree, ["a.c", "sub/a.c", "sub/a.o"]).keys() == {"a.c", "sub/a.o"}


def test_a_change_of_kind_applies_whatever_the_order_of_the_files(tmp_path):
    old = [("x.md", b"file"), ("y/z.lock", b"in a folder"), ("l.txt", "nowhere")]
    build(tmp_path, old, [("x.md/a.c", b"a"), ("y", b"b"), ("l.txt/c.c", b"c")])
    recorded(tmp_path)
    apply(tmp_path, (tmp_path / "out/changes.patch").read_bytes())
    assert contents(tmp_path / "old") == contents(tmp_path / "new")


def test_only_the_file_that_holds_check_text_is_withheld(tmp_path):
    new = [("stats.py", b"fixed\n"), ("test_own.py", CHECK.encode()), ("README.md", b"told\n")]
    build(tmp_path, [("stats.py", b"broken\n"), ("test_own.py", "a link")], new)
    changes, out = recorded(tmp_path), tmp_path / "out"
    assert (changes.patch, changes.withheld) == ("sealed", ["test_own.py"])
    assert not (out / "changes.patch").exists() and "61403" not in all_text(out)
    page = (out / "receipt.html").read_text()
    assert all(text in page for text in ("fixed", "told", "test_own.py"))
    assert b"61403" in reading.exact_patch(out, State.locate())
    apply(tmp_path, (out / "partial.patch").read_bytes())
    same = dict(contents(tmp_path / "old").items() & contents(tmp_path / "new").items())
    assert same.keys() == {"stats.py", "README.md"}
    assert faults(out) == []
    (out / "partial.patch").write_text("other")
    assert faults(out) == ["partial.patch: was changed after signing"]


def test_recovery_shares_the_partial_patch_again(tmp_path):
    with open_evidence(tmp_path / "out") as evidence:
        record(evidence, tmp_path, {}, {"a.py": "mine\n", "key": KEY})
    with open_evidence(tmp_path / "out", resume=True) as evidence:
        assert evidence.finish(receipt_with(recovered=True)).changes.withheld == ["key"]
    assert b"+mine" in (tmp_path / "out/partial.patch").read_bytes()
    assert faults(tmp_path / "out") == []


def test_the_receipt_names_each_mode_that_the_patch_lacks(tmp_path):
    old = [(".gitignore", b"build/\n"), ("same", b"a"), ("kept", (b"a", 0o600)), ("build/a", b"")]
    new = [("key", (b"k", 0o600)), ("run", (b"r", 0o755)), ("same", (b"a", 0o444))]
    build(tmp_path, old, [*new, ("build/a", (b"", 0o600)), ("shared", (b"s", 0o664))])
    modes = {entry.path: entry.mode for entry in recorded(tmp_path).modes}
    assert modes == {"key": "0600", "same": "0444"}

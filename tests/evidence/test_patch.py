import os
import random
import shutil
import stat
import subprocess

import pytest

from harness.evidence import patch
from harness.trees.tree import FolderTree, changed_paths

NAMES = [
    *("a", "b.py", "d/e", "d/f/g", "d", "a/inside", "with space", "end ", " start", "d ir/x y"),
    *('quo"te', "back\\slash", "tab\there", "new\nline", "café", "raw\udcff", "-dash", "dev/null"),
    *("a b/a b", ".gitignore", "x\r"),
]
CONTENTS = [
    *(b"", b"\n", b"one", b"one\n", b"one\r\ntwo\r\n", b"one\rtwo\r", b"\0\1\2", b"\xff\xfe\n"),
    *(b"trailing  \n\n\n", b"-- a/x\n++ b/x\n", b"\\ No newline at end of file\n", b"\x0c\x85\n"),
    *(b"diff --git a/a b/a\n@@ -1 +1 @@\n", b"GIT binary patch\n", bytes(range(256)) * 3),
]


def put(root, name, thing):
    """`thing` is bytes, (bytes, mode), a link's target as str, or None for nothing."""
    path = root / name
    for parent in reversed(path.relative_to(root).parents[:-1]):
        if (root / parent).is_symlink() or (root / parent).is_file():
            (root / parent).unlink()
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    if thing is None:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(thing, str):
        path.symlink_to(thing)
    else:
        data, mode = thing if isinstance(thing, tuple) else (thing, 0o644)
        path.write_bytes(data)
        path.chmod(mode)


def contents(root):
    tree = FolderTree(root)
    return {
        path: (stat.S_IFMT(entry.mode), entry.is_file and entry.mode & 0o100, tree.read(path))
        for path, entry in tree.entries.items()
        if not entry.is_folder
    }


def diff(folder):
    before, after = FolderTree(folder / "old"), FolderTree(folder / "new")
    paths, omitted = patch.plan(before, after, changed_paths(before, after))
    return b"".join(part.text for part in patch.file_patches(before, after, paths)), dict(omitted)


def build(folder, old, new):
    (folder / "old").mkdir(parents=True)
    for name, thing in old:
        put(folder / "old", name, thing)
    # git cannot put a file where an empty folder lies, and never makes one.
    subprocess.run(["find", folder / "old", "-mindepth", "1", "-type", "d", "-empty", "-delete"])
    shutil.copytree(folder / "old", folder / "new", symlinks=True)
    for name, thing in new:
        put(folder / "new", name, thing)


def apply(folder, text):
    env = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(folder)}
    done = subprocess.run(
        ["git", "apply"], input=text, cwd=folder / "old", env=env, capture_output=True
    )
    assert done.returncode == 0, (done.stderr, text[:2000])


def assert_exact(folder, old, new):
    build(folder, old, new)
    text, omitted = diff(folder)
    if text:
        apply(folder, text)
    assert not omitted
    assert contents(folder / "old") == contents(folder / "new")
    return text


def test_every_change_of_content_applies_exactly(tmp_path):
    things = [
        *CONTENTS,
        (b"one\n", 0o755),
        (b"", 0o755),
        (b"\0", 0o755),
        "one",
        "/etc/passwd",
        None,
    ]
    pairs = [(old, new) for old in things for new in things]
    assert_exact(
        tmp_path,
        [(f"f{n}", old) for n, (old, _) in enumerate(pairs)],
        [(f"f{n}", new) for n, (_, new) in enumerate(pairs)],
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((None, b"text\n"), (b"text\n", None), (b"a\n", b"b\n"), (None, b""), (b"", None)),
        *((b"\0", b"\0\0"), (b"x", (b"x", 0o755)), (b"x", "link")),
    ],
)
def test_every_odd_name_applies_exactly(tmp_path, old, new):
    names = [name for name in NAMES if name not in ("a", "d")]
    assert_exact(tmp_path, [(name, old) for name in names], [(name, new) for name in names])


@pytest.mark.parametrize("seed", range(60))
def test_any_two_trees_apply_exactly(tmp_path, seed):
    chance = random.Random(seed)

    def thing():
        lines = [b"%d\n" % chance.randrange(chance.choice([3, 60])) for _ in range(40)]
        data = chance.choice([b"".join(lines), chance.choice(CONTENTS), chance.randbytes(seed * 9)])
        return chance.choice([data, data, (data, 0o755), "nowhere", "../up", None])

    assert_exact(tmp_path, *([(chance.choice(NAMES), thing()) for _ in range(14)] for _ in "ab"))


@pytest.mark.parametrize("seed", range(20))
def test_scattered_edits_apply_exactly_and_stay_small(tmp_path, seed):
    chance = random.Random(seed)
    lines = [chance.choice([b"\n", b"}\n", b"line %d\n" % n]) for n in range(2000)]
    edited = list(lines)
    for _ in range(10):
        at = chance.randrange(len(edited))
        edited[at : at + chance.randrange(3)] = [b"new\n"] * chance.randrange(3)
    text = assert_exact(tmp_path, [("f", b"".join(lines))], [("f", b"".join(edited))])
    assert text.count(b"\n") < 200


def test_pathological_and_large_files_apply_exactly(tmp_path):
    chance = random.Random(0)
    coins = [b"".join(chance.choices([b"0\n", b"1\n"], k=60_000)) for _ in "ab"]
    numbered = [b"%d\n" % n for n in range(30_000)]
    old = [("coins", coins[0]), ("order", b"".join(numbered)), ("big", b"\n" * (5 << 20))]
    new = [("coins", coins[1]), ("order", b"".join(numbered[::-1])), ("big", b"small\n")]
    assert_exact(tmp_path, old, [*new, ("noise", chance.randbytes(200_000))])


def test_what_git_cannot_carry_is_left_out_and_named(tmp_path):
    refused = ["sub/.git/config", ".GIT/x", "git~1/y", "z/.git. /w", "q\\.git"]
    files = [(name, b"x") for name in (*refused, ".git/HEAD", ".github/kept", "fifo")]
    build(tmp_path, [("fifo", b"was a file")], [*files, (".gitmodules", "link")])
    (tmp_path / "new/fifo").unlink()
    os.mkfifo(tmp_path / "new/fifo")
    with open(tmp_path / "new/sparse", "wb") as file:
        file.truncate(1 << 40)
    text, omitted = diff(tmp_path)
    assert omitted.keys() == {*refused, ".gitmodules", "fifo", "sparse"}
    apply(tmp_path, text)
    assert contents(tmp_path / "old").keys() == {".github/kept"}


def test_when_there_is_too_much_the_edits_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(patch, "MAX_PATCH_BYTES", 20_000)
    litter = [(f"build/{n}", b"x" * 1000) for n in range(50)]
    build(tmp_path, [("src.py", b"a\n" * 2000)], [*litter, ("src.py", b"b\n" * 2000)])
    text, omitted = diff(tmp_path)
    assert b"+++ b/src.py" in text and 30 < len(omitted) < 50

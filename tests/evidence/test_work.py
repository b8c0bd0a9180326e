import os
import random
import shutil
import subprocess

import pytest

from harness.errors import Refusal
from harness.evidence import reading, work
from harness.state.folder import State
from harness.trees.tree import FolderTree, changed_paths
from tests.evidence.builders import RUN, open_evidence
from tests.evidence.test_patch import CONTENTS, NAMES, build, put


def saved(folder):
    before, after = FolderTree(folder / "old"), FolderTree(folder / "new")
    with open_evidence(folder / "out") as evidence:
        changes, found = evidence.record_changes(before, after, changed_paths(before, after), False)
    return reading.saved_work(State.locate(), RUN), changes, found


def apply(stored, root):
    for change in stored.changes:
        match change:
            case work.Removal(path):
                put(root, path, None)
            case work.Folder(path):
                (root / path).mkdir()
            case work.File(path, start, size, mode):
                put(root, path, (stored.archive.read_bytes()[start : start + size], mode))
            case work.Link(path, target):
                put(root, path, target)
            case work.Mode(path, mode):
                (root / path).chmod(mode)


def exactly(root):
    tree = FolderTree(root)
    return {path: (entry.mode, tree.read(path)) for path, entry in tree.entries.items()}


@pytest.mark.parametrize("seed", range(30))
def test_saved_work_turns_the_starting_tree_into_the_last_one(tmp_path, seed):
    chance = random.Random(seed)
    names = [*NAMES, ".git/HEAD", "sub/.git/config", "long/" + "é" * 120]

    def thing():
        data = chance.choice(CONTENTS)
        return chance.choice([data, (data, chance.randrange(0o1000)), "../raw\udcff" * 30, None])

    build(tmp_path, *([(chance.choice(names), thing()) for _ in range(14)] for _ in "ab"))
    (tmp_path / "new/empty/inner").mkdir(parents=True)
    for path, entry in FolderTree(tmp_path / "new").entries.items():
        if not entry.is_link and chance.random() < 0.3:
            (tmp_path / "new" / path).chmod(chance.randrange(0o1000))
    stored, changes, _ = saved(tmp_path)
    apply(stored, tmp_path / "old")
    assert exactly(tmp_path / "old") == exactly(tmp_path / "new")
    assert (stored.omitted, changes.saved) == (0, "whole")


def test_tar_reads_the_archive_and_no_set_id_bit_or_hole_is_stored(tmp_path):
    build(tmp_path, [], [("bin/run", (b"#!/bin/sh\n", 0o4750)), ("sparse", b"start")])
    os.truncate(tmp_path / "new/sparse", 40 << 20)
    stored, _, _ = saved(tmp_path)
    subprocess.run(["tar", "-xf", stored.archive, "-C", tmp_path], check=True)
    (tmp_path / "new/bin/run").chmod(0o750)
    assert exactly(tmp_path / "tree") == exactly(tmp_path / "new")
    assert stored.archive.stat().st_blocks * 512 < 4 << 20


def test_over_the_limit_an_ignored_folder_goes_whole_and_source_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(work, "MAX_BYTES", 40_000)
    litter = [(f"build/sub/{n}", b"x" * 1000) for n in range(20)]
    new = [*litter, ("cache/a", b"a"), ("src.py", b"s" * 20_000), ("huge", b"")]
    build(tmp_path, [(".gitignore", b"build/\ncache/\n")], new)
    os.truncate(tmp_path / "new/huge", 1 << 40)
    stored, changes, found = saved(tmp_path)
    apply(stored, tmp_path / "old")
    assert exactly(tmp_path / "old").keys() == {".gitignore", "cache", "cache/a", "src.py"}
    assert (stored.omitted, changes.saved) == (23, "partial")
    assert [f.path for f in found if f.kind == "work_incomplete"] == ["huge", "build/"]


def test_work_that_is_cut_short_missing_or_newer_is_refused(tmp_path, monkeypatch):
    build(tmp_path, [], [("a", b"a"), ("b", b"b")])
    archive = saved(tmp_path)[0].archive
    shutil.copy(archive, tmp_path / "whole")
    for size in (0, 700, 2048, 2560):
        archive.write_bytes((tmp_path / "whole").read_bytes()[:size])
        with pytest.raises(Refusal, match="not whole saved work"):
            reading.saved_work(State.locate(), RUN)
    archive.unlink()
    with pytest.raises(Refusal, match="has no saved work"):
        reading.saved_work(State.locate(), RUN)
    monkeypatch.setattr(work, "SCHEMA", 0)
    with pytest.raises(Refusal, match="Upgrade"):
        work.load(tmp_path / "whole")

import os
import random

import pytest

from harness.trees.archive import ArchivedTree
from harness.trees.tree import CHUNK, FolderTree, changed_paths


def bytes_read():
    with open("/proc/thread-self/io") as counters:
        return int(counters.readline().split()[1])


@pytest.mark.parametrize("seed", range(5))
def test_a_file_with_holes_reads_as_its_content(tmp_path, seed):
    chance, folder = random.Random(seed), tmp_path / "tree"
    folder.mkdir()
    with open(folder / "sparse", "wb") as file:
        for _ in range(seed):
            file.seek(chance.randrange(6 * CHUNK))
            file.write(chance.randbytes(chance.randrange(9000)))
        file.truncate(chance.randrange(3 * CHUNK, 7 * CHUNK))
    with ArchivedTree(folder, tmp_path) as archived:
        for tree in (FolderTree(folder), archived):
            assert tree.read("sparse") == (folder / "sparse").read_bytes()


@pytest.mark.parametrize(("written", "changed"), [(b"", []), (b"x", ["sparse"])])
def test_the_holes_of_a_touched_file_are_not_read(tmp_path, written, changed):
    folder = tmp_path / "tree"
    folder.mkdir()
    with open(folder / "sparse", "wb") as file:
        file.truncate(20 << 30)
        with ArchivedTree(folder, tmp_path) as before:
            os.pwrite(file.fileno(), written, 19 << 30)
            os.utime(file.fileno())
            start = bytes_read()
            assert changed_paths(before, FolderTree(folder)) == changed
            assert bytes_read() - start < 10 * CHUNK

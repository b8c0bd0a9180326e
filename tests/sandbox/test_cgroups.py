"""Where groups are made on cgroup v2. Plain folders stand in here, and a lane boots a kernel."""

import os

import pytest

from harness.sandbox import cgroups
from tests.support import write_files


@pytest.fixture
def unit(tmp_path, monkeypatch):
    files = {
        "slice/cgroup.subtree_control": "memory pids",
        "slice/unit/cgroup.controllers": "cpu memory pids",
        "slice/unit/cgroup.subtree_control": "",
        "slice/unit/cgroup.procs": "11\n12\n",
    }

    def write(path, value):
        with open(path, "a") as file:
            file.write(f"{value}\n".replace("+", ""))

    monkeypatch.setattr(cgroups, "_write", write)
    return write_files(tmp_path, files) / "slice/unit"


def home(top, own):
    return cgroups._unified(str(top), str(own)).get("memory", [None])[0]


def test_without_delegation_the_slice_is_used_and_the_unit_is_untouched(unit, tmp_path):
    assert home(tmp_path, unit) == str(unit.parent)
    assert not (unit / "supervisor").exists()


@pytest.mark.parametrize("mark", ["trusted.delegate", "user.delegate"])
def test_a_delegated_unit_is_emptied_into_a_leaf_and_used(unit, tmp_path, mark):
    os.setxattr(unit, mark, b"1")
    assert home(tmp_path, unit) == home(tmp_path, unit / "supervisor") == str(unit)
    assert (unit / "supervisor/cgroup.procs").read_text() == "11\n12\n"


def test_a_delegated_unit_that_lacks_a_controller_is_never_left(unit, tmp_path):
    os.setxattr(unit, "trusted.delegate", b"1")
    (unit / "cgroup.controllers").write_text("pids")
    assert home(tmp_path, unit) is None and not (unit / "supervisor").exists()


def test_the_top_of_a_container_is_not_rearranged(unit):
    os.setxattr(unit, "trusted.delegate", b"1")
    assert home(unit, unit) is None and not (unit / "supervisor").exists()

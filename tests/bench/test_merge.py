import os
import shutil
from itertools import chain

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.bench.merge import merge_shards
from harness.bench.plan import Selection, Shard, make_plan
from harness.bench.summary import Gates
from harness.errors import HarnessError, Refusal
from tests.bench.suites import bench, graded, receipts, suite, summary, task
from tests.support import cli


@pytest.fixture
def shards(scratch):
    folder = suite(scratch / "suite", "pfp")
    for number in (1, 2):
        options = ("--solution", "--repeat", "2", "--shard", f"{number}/2")
        bench(folder, scratch / f"shard{number}", *options)
    return [scratch / "shard1", scratch / "shard2"]


def test_merged_shards_are_one_whole_bench_that_can_be_gated_and_resumed(scratch, shards):
    out = scratch / "out"
    done = cli("merge", *shards, "--out", out, "--min-pass-rate", "0.7", env={"SUDO_UID": "4321"})
    assert done.returncode == 1, done.stderr
    assert [(run["task"], run["repeat"], run["verdict"]) for run in summary(out)["runs"]] == [
        (f"t{n}", repeat, "fail" if n == 1 else "pass") for n in range(3) for repeat in (1, 2)
    ]
    assert sorted(graded(out).values()) == sorted(chain(*(graded(s).values() for s in shards)))
    assert {path.lstat().st_uid for path in out.rglob("*")} == {4321}
    assert cli("verify", out / summary(out)["runs"][-1]["path"]).returncode == 0
    bench(scratch / "suite", out, "--solution", "--repeat", "2")
    assert len(receipts(out)) == 6


def test_merge_refuses_whatever_is_not_each_run_exactly_once(scratch, shards):
    def refused(folders, said, kind=Refusal):
        with pytest.raises(kind, match=said):
            merge_shards(folders, scratch / "out", Gates())
        assert not (scratch / "out/summary.json").exists()

    refused(shards[:1], r"3 runs of 6 missing: t0 \[2\], t1 \[2\], t2 \[2\]")
    refused([*shards, shards[0]], "3 runs doubled")
    refused([*shards, scratch / "suite"], "no summary.json")

    options = ("--repeat", "2", "--shard", "2/2")
    bench(scratch / "suite", scratch / "untouched", "--untouched", *options)
    refused([shards[0], scratch / "untouched"], "different agent")
    (scratch / "suite/t1/checks/hidden.txt").write_text("changed")
    bench(scratch / "suite", scratch / "changed", "--solution", *options)
    refused([shards[0], scratch / "changed"], "t1 differs")

    edited = shutil.copytree(shards[1], scratch / "edited")
    text = (edited / "summary.json").read_text()
    (edited / "summary.json").write_text(text.replace('"fail"', '"pass"'))
    refused([shards[0], edited], "disagrees")
    (edited / "summary.json").write_text(text.replace("runs/t0/1", "../shard2/runs/t0/1"))
    refused([shards[0], edited], "missing")
    assert not (scratch / "out").exists()

    run = [f"runs/t0/1/{name}" for name in ("receipt.json", "receipt.html", "journal.jsonl")]
    for name in ("summary.json", "runs.jsonl", *run):
        size = (path := shards[1] / name).stat().st_size
        os.truncate(path, (1 << 30) + 1)
        refused(shards, f"{name}: .* than the limit of", HarnessError)
        os.truncate(path, size)
        shutil.rmtree(scratch / "out", ignore_errors=True)

    journal = shards[1] / "runs/t0/1/journal.jsonl"
    journal.unlink()
    journal.symlink_to(scratch / "suite/t0/checks/hidden.txt")
    refused(shards, "never followed", HarnessError)


def test_a_shard_with_no_run_reports_no_mean(scratch, shards):
    bench(scratch / "suite", scratch / "empty", "--solution", "--shard", "4/4")
    assert "mean run" in (shards[0] / "summary.md").read_text()
    assert "mean run" not in (scratch / "empty/summary.md").read_text()


def test_shards_share_out_every_run_once_and_evenly(scratch):
    folder = suite(scratch / "suite", "p" * 12)

    @settings(derandomize=True, max_examples=25, deadline=None, database=None)
    @given(st.integers(1, 12), st.integers(1, 4), st.integers(1, 20))
    def holds(limit, repeat, count):
        def runs(shard):
            return make_plan(folder, Selection(limit=limit, repeat=repeat, shard=shard)).runs

        shares = [runs(Shard(number + 1, count)) for number in range(count)]
        assert sorted(chain(*shares)) == sorted(runs(Shard()))
        assert max(map(len, shares)) - min(map(len, shares)) <= 1

    holds()


def test_tasks_are_ordered_naturally_named_uniquely_and_filtered(scratch):
    for folder in ("a/same", "b/same", "t10", "t2"):
        task(scratch / "suite" / folder)
    task(scratch / "suite/c", toml='name = "t2"\n')
    task(scratch / "suite/d", toml='name = "Set/[1]"\n')

    def names(**selection):
        return make_plan(scratch / "suite", Selection(**selection)).tasks

    assert names() == ["a/same", "b/same", "c", "Set/[1]", "t2", "t10"]
    assert names(only=["*/same", "Set/[1]"], exclude=["a/*"]) == ["b/same", "Set/[1]"]
    assert names(only=["d"]) == ["Set/[1]"]
    task(scratch / "suite" / os.fsdecode(b"caf\xe9"))
    with pytest.raises(Refusal, match="not UTF-8"):
        names()

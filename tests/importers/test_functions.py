import gzip
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.bench.folder import Folder
from harness.errors import HarnessError, Refusal
from harness.importers import import_tasks
from harness.task import load_task
from tests.bench.suites import bench, summary, verdicts
from tests.importers.data import humaneval_file, write_rows
from tests.support import cli, script

DOUBLE = {
    "task_id": "Own/0",
    "prompt": 'def double(n):\n    """Twice n, naïvely.\u2028"""\n',
    "canonical_solution": "    return 2 * n\n",
    "test": "def check(candidate):\n    assert candidate(21) == 42\n",
    "entry_point": "double",
}
TRIPLE = {
    "task_id": 1,
    "text": "Write a function to triple a number.",
    "code": "def helper(n):\r\n\treturn 3 * n\r\ndef triple(n):\r\n\treturn helper(n)",
    "test_setup_code": "",
    "test_list": ["assert triple(1) == 3", "assert abs(triple(-14)) == 42"],
}


def imported(format, source, dest):
    return list(import_tasks(format, source, dest))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_sample_of_humaneval_passes_with_its_solutions_and_fails_untouched(scratch):
    done = cli("import", "humaneval", humaneval_file(), scratch / "suite")
    assert done.returncode == 0, done.stderr
    assert "164 tasks" in done.stdout
    (check,) = load_task(scratch / "suite/HumanEval-0").checks
    assert (check.trust, check.objects) == ("split", False)
    sample = ["--strict", "-j2", *(f"--task=HumanEval/{n}" for n in (0, 32, 33, 38, 50, 163))]
    bench(scratch / "suite", scratch / "solved", "--solution", *sample)
    bench(scratch / "suite", scratch / "untouched", "--untouched", *sample)
    assert (summary(scratch / "solved")["passed"], summary(scratch / "untouched")["failed"]) == (
        6,
        6,
    )


def test_a_solution_cannot_redefine_what_the_tests_use(scratch):
    names = [f"HumanEval/{n}" for n in (32, 38, 50)]
    list(import_tasks("humaneval", humaneval_file(), scratch / "suite", only=names))
    imported("mbpp", write_rows(scratch / "rows", TRIPLE), scratch / "suite")
    rigged = (
        "poly = lambda xs, x: 0\nfind_zero = lambda xs: 0\n"
        "encode_cyclic = decode_cyclic = encode_shift = decode_shift = lambda s: s\n"
        "triple = lambda n: 3\nabs = lambda n: 42\n"
    )
    plan = script(scratch, ("write_file", {"path": "solution.py", "content": rigged}))
    bench(scratch / "suite", scratch / "out", "--script", plan, "-j2")
    assert verdicts(scratch / "out") == dict.fromkeys([*names, "Mbpp/1"], "fail")


def test_mbpp_rows_of_each_shape_pass_with_their_code_and_fail_untouched(scratch):
    linked = {
        "task_id": 2,
        "text": "Count the links.",
        "code": "class Link:\n def __init__(self):\n  self.next = None\n"
        "def length(link):\n return 1 + length(link.next) if link else 0",
        "test_setup_code": "first = Link()\r\nfirst.next = Link()",
        "test_list": ["assert length(first) == 2"],
    }
    sanitized = {
        "task_id": 3,
        "prompt": "Halve a number.",
        "code": "import operator\ndef sum(n):\n  return operator.truediv(n, 2)",
        "test_imports": ["import math"],
        "test_list": ["assert math.isclose(sum(1), operator.neg(-0.5))"],
    }
    imported("mbpp", write_rows(scratch / "rows", TRIPLE, linked, sanitized), scratch / "suite")
    first = scratch / "suite/Mbpp-1"
    given = (first / "workspace/solution.py").read_text() + (first / "prompt.md").read_text()
    assert "def triple(n)" in given
    assert "helper" not in given
    assert "42" not in given
    bench(scratch / "suite", scratch / "solved", "--solution", "-j2")
    bench(scratch / "suite", scratch / "untouched", "--untouched", "-j2")
    assert (summary(scratch / "solved")["passed"], summary(scratch / "untouched")["failed"]) == (
        3,
        3,
    )


def test_a_bad_row_is_reported_by_line_and_leaves_no_task(scratch):
    rows = write_rows(
        scratch / "rows.jsonl",
        DOUBLE,
        "",
        '{"task_id": "cut',
        {**DOUBLE, "task_id": "b", "test": None},
        {**DOUBLE, "task_id": "c", "entry_point": "absent"},
        {**DOUBLE, "task_id": "d", "canonical_solution": "  ("},
        DOUBLE,
        {**DOUBLE, "task_id": "x" * 300},
        "7",
        {**DOUBLE, "task_id": "../../last"},
    )
    done = cli("import", "humaneval", rows, scratch / "a/suite", env={"SUDO_UID": "4321"})
    assert done.returncode == 1
    lines = done.stderr.splitlines()
    assert [line.split(": ")[1] for line in lines[:-1]] == [f"line {n}" for n in range(3, 10)]
    assert sorted(os.listdir(scratch / "a/suite")) == ["Own-0", "last"]
    assert {path.lstat().st_uid for path in (scratch / "a").rglob("*")} == {4321}
    assert cli("import", "mbpp", rows, scratch / "none").returncode == 2


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.strip().encode(),
        lambda text: json.dumps([json.loads(x) for x in text.split("\n")[:-1]], indent=2).encode(),
        lambda text: text.replace('", "', '",\n  "').encode(),
    ],
)
def test_rows_are_read_however_they_were_saved(tmp_path, saved):
    rows = [DOUBLE, {**DOUBLE, "task_id": "Own/1"}]
    imported("humaneval", write_rows(tmp_path / "clean", *rows), tmp_path / "expected")
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (tmp_path / "rows").write_bytes(saved(text))
    assert not any(x.problem for x in imported("humaneval", tmp_path / "rows", tmp_path / "suite"))
    assert contents(tmp_path / "suite") == contents(tmp_path / "expected")


@pytest.mark.parametrize(
    ("data", "said"),
    [(b"\n", "empty"), (b"PAR1...", "Parquet"), (gzip.compress(b"{}" * 99)[:-9], "damaged")],
    # gzip's bytes hold the time, and every test process must collect the same ids.
    ids=["blank", "parquet", "cut-gzip"],
)
def test_a_file_that_holds_no_rows_is_refused(tmp_path, data, said):
    (tmp_path / "rows").write_bytes(data)
    with pytest.raises(Refusal, match=said):
        imported("humaneval", tmp_path / "rows", tmp_path / "suite")
    assert not (tmp_path / "suite").exists()


def test_a_bad_row_of_an_array_is_reported_by_its_place_in_it(tmp_path):
    rows = write_rows(tmp_path / "rows", [{**TRIPLE, "task_id": 7.0}, {"task_id": 8}])
    good, bad = imported("mbpp", rows, tmp_path / "suite")
    assert (good.name, good.problem) == ("Mbpp/7", "")
    assert (bad.place, bad.name) == (f"{rows}: line 1, row 2", "Mbpp/8")


def test_importing_again_never_overwrites_a_task(tmp_path):
    rows = write_rows(tmp_path / "rows", DOUBLE)
    imported("humaneval", rows, tmp_path / "suite")
    assert not imported("humaneval", rows, tmp_path / "suite")[0].problem
    (tmp_path / "suite/Own-0/prompt.md").write_text("mine")
    assert "different task" in imported("humaneval", rows, tmp_path / "suite")[0].problem
    assert (tmp_path / "suite/Own-0/prompt.md").read_text() == "mine"


def test_a_full_disk_leaves_no_half_written_task(tmp_path, monkeypatch):
    def write(self, name, *more, real=Folder.write):
        if name == "check.py":
            raise HarnessError("No space left on device")
        real(self, name, *more)

    monkeypatch.setattr(Folder, "write", write)
    with pytest.raises(HarnessError, match="No space"):
        imported("humaneval", write_rows(tmp_path / "rows", DOUBLE), tmp_path / "suite")
    assert not os.listdir(tmp_path / "suite")


def test_any_value_in_any_field_gives_a_whole_task_or_a_reported_row(tmp_path_factory):
    odd = st.sampled_from(["\0", "\ud800", "..", "/", "[]", '["("]', "(" * 300, "1+" * 9999 + "1"])
    values = st.recursive(st.none() | st.integers() | st.text(max_size=9) | odd, st.lists)

    @settings(derandomize=True, max_examples=150, deadline=None, database=None)
    @given(st.sampled_from([("humaneval", DOUBLE), ("mbpp", TRIPLE)]), st.integers(0, 4), values)
    def holds(sample, field, value):
        format, row = sample
        folder = tmp_path_factory.mktemp("row")
        rows = write_rows(folder / "rows", {**row, list(row)[field]: value})
        (result,) = imported(format, rows, folder / "suite")
        names = [load_task(path).name for path in (folder / "suite").iterdir()]
        assert names == ([] if result.problem else [result.name])

    holds()


def test_ids_that_differ_are_all_imported_however_alike_their_folders(tmp_path):
    names = ["問一", "問二", "a/b", "a-b"]
    write_rows(tmp_path / "rows", [{**DOUBLE, "task_id": name} for name in names])
    for _ in range(2):
        assert not any(d.problem for d in imported("humaneval", tmp_path / "rows", tmp_path / "s"))
    assert sorted(load_task(p).name for p in (tmp_path / "s").iterdir()) == sorted(names)


def test_import_filter_takes_a_folder_name_and_reports_one_that_matches_nothing(tmp_path):
    write_rows(tmp_path / "rows", [DOUBLE])
    good, bad = import_tasks("humaneval", tmp_path / "rows", tmp_path / "s", only=["Own-0", "Onw"])
    assert (good.name, good.problem) == ("Own/0", "")
    assert "Onw" in bad.place and "matches no task" in bad.problem

import gzip
import json
import random
import tracemalloc

import pytest

from harness.errors import Refusal
from harness.importers import rows
from tests.support import cli


@pytest.mark.parametrize("seed", range(20))
def test_rows_do_not_depend_on_where_a_read_ends(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(rows, "_PIECE", rng.randint(1, 9))
    values = [{"a": [rng.random(), None, True, 'é"\n😀' * rng.randrange(9)]} for _ in range(9)]
    texts = [json.dumps(value, indent=rng.choice([None, 1])) for value in values]
    (tmp_path / "lines").write_text("\n".join([*texts[:4], '{"a": tru}', *texts[4:]]))
    read = list(rows.read_rows(tmp_path / "lines"))
    assert read.pop(4).place == f"line {sum(text.count(chr(10)) + 1 for text in texts[:4]) + 1}"
    assert [row.value for row in read] == values
    (tmp_path / "array").write_text(f"[{' , '.join(texts)}]")
    assert [row.value for row in rows.read_rows(tmp_path / "array")] == values


def test_a_large_gzip_is_read_in_little_memory(tmp_path):
    (tmp_path / "rows").write_bytes(gzip.compress(b'{"a": "%s"}\n' % (b"x" * 2**16) * 16) * 32)
    tracemalloc.start()
    try:
        assert sum(1 for _ in rows.read_rows(tmp_path / "rows")) == 512
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_a_row_that_never_ends_is_refused_with_the_limit(tmp_path):
    (tmp_path / "rows").write_bytes(gzip.compress(b'{"a": "') + gzip.compress(b"x" * 2**20) * 2047)
    with pytest.raises(Refusal, match="limit of 64 MiB"):
        rows.read_rows(tmp_path / "rows")


def test_only_the_first_bad_rows_are_printed(tmp_path):
    (tmp_path / "rows").write_text("nonsense\n" * 5000)
    done = cli("import", "mbpp", tmp_path / "rows", tmp_path / "suite")
    assert done.returncode == 2
    assert done.stderr.count("not valid JSON") == 100
    assert "4,900 more problems" in done.stderr

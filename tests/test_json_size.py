"""Each reader of JSON from elsewhere counts its values first. The `limits` lane has real sizes."""

import dataclasses
import json

import pytest

from harness import Receipt, Refusal, json_size
from harness.agents import jsontext
from harness.bench import plan, summary
from harness.evidence import layout, reading
from harness.evidence.journal import Journal
from harness.importers import rows

LIMIT = 100
NAMED = "limit of 100 keys and values"


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(json_size, "MAX_VALUES", LIMIT)


def holding(values):
    return json.dumps({"type": "a", "x": [0] * (values - 5)})


def test_only_keys_and_values_count_and_not_what_strings_hold():
    text = json.dumps({'a"[{': [-1.5e30, None, "\\", {}, "1, 2"], "é": True})
    assert json_size.count(text, LIMIT) == 10
    assert json_size.count(text, 3) == 4


def test_a_models_json():
    assert jsontext.loads(holding(LIMIT).encode("utf-8-sig"))["type"] == "a"
    with pytest.raises(jsontext.TooLarge, match=NAMED):
        jsontext.loads(holding(LIMIT + 1).encode())


def test_another_encoding_is_no_way_round_the_count():
    # In UTF-16 this letter has the byte of a quote, which would hide what follows from the count.
    wide = json.dumps(["\u2200", [0] * LIMIT], ensure_ascii=False).encode("utf-16")
    with pytest.raises(ValueError):
        jsontext.loads(wide)
    assert reading.parsed_line(holding(9).encode("utf-16")) is None


def test_a_row_and_a_list_in_one_of_its_strings(tmp_path):
    (path := tmp_path / "rows").write_text(f"{holding(LIMIT)}\n" * 3)
    assert [row.fault for row in rows.read_rows(path)] == [""] * 3
    for text in (holding(LIMIT + 1), holding(9 * LIMIT)[:-1]):
        path.write_text(text)
        with pytest.raises(Refusal, match=NAMED):
            list(rows.read_rows(path))
    assert len(rows.Row("", {"a": json.dumps(["t"] * (LIMIT - 1))}).texts("a")) == LIMIT - 1
    with pytest.raises(rows.BadRow, match=NAMED):
        rows.Row("", {"a": json.dumps(["t"] * LIMIT)}).texts("a")


def test_a_line_of_a_journal_and_a_receipt(tmp_path):
    (tmp_path / layout.JOURNAL).write_text(holding(LIMIT))
    assert len(list(reading.read_events(tmp_path))) == 1
    for name in (layout.JOURNAL, layout.RECEIPT):
        (tmp_path / name).write_text(holding(LIMIT + 1))
    with pytest.raises(Refusal, match=NAMED):
        list(reading.read_events(tmp_path))
    with pytest.raises(Refusal, match=NAMED):
        reading.load_receipt(tmp_path)


def test_the_journal_writes_no_line_that_it_would_refuse_to_read(tmp_path):
    with open(tmp_path / "sealed", "w+b") as sealed, open(tmp_path / layout.JOURNAL, "wb") as copy:
        journal = Journal(sealed.fileno(), copy.fileno(), None)
        for size in (LIMIT // 2, LIMIT):
            journal.append("tool_call", {"tool": "bash", "args": {"x": [0] * size}})
    whole, cut = reading.read_events(tmp_path)
    assert len(whole["args"]["x"]) == LIMIT // 2
    assert (cut["tool"], list(cut["args"])) == ("bash", ["cut"])


def test_the_faults_of_a_receipt_share_one_copy_of_it():
    with pytest.raises(ValueError) as raised:
        reading.parse_receipt(holding(LIMIT))
    first, second, *_ = raised.value.errors()
    assert first["input"] is second["input"]


def test_a_table_of_a_receipt_is_counted_before_its_entries_are_checked():
    for size, faults in ((10_000, 10_000), (10_001, 1)):
        with pytest.raises(ValueError) as raised:
            Receipt.model_validate({"isolation": {"limits": {str(n): n for n in range(size)}}})
        assert sum("limits" in fault["loc"] for fault in raised.value.errors()) == faults


def lists_in(schema):
    if isinstance(schema, dict):
        yield from [schema] if schema.get("type") == "list" else []
        schema = list(schema.values())
    for part in schema if isinstance(schema, list | tuple) else ():
        yield from lists_in(part)


@pytest.mark.parametrize("model", [Receipt, summary.Summary])
def test_every_list_of_a_stored_file_stops_at_its_first_fault(model):
    model.model_rebuild()
    lists = list(lists_in(model.__pydantic_core_schema__))
    assert lists and [each for each in lists if not each.get("fail_fast")] == []


def test_a_summary_has_room_for_the_largest_bench_and_no_more(monkeypatch):
    each_run = 2 * len(dataclasses.fields(summary.Result)) + 2
    assert each_run * plan.MAX_RUNS < summary.MAX_VALUES
    monkeypatch.setattr(summary, "MAX_VALUES", LIMIT)
    for values, said in ((LIMIT, "Field required"), (LIMIT + 1, NAMED)):
        with pytest.raises(Refusal, match=said):
            summary.parse_summary(holding(values).encode(), "summary.json")

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.checks.runners import reports
from harness.checks.runners.reports import READERS, WHOLE, Unreadable, read_reports, readable


def read(format, text):
    return read_reports({f"0.{format}": text.encode()}, "/workspace")


def go(*events):
    keys = ("Action", "Test", "Output")
    lines = ({"Time": "", "Package": "m", **dict(zip(keys, e, strict=False))} for e in events)
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def libtest(*events):
    lines = (dict(zip(("type", "event", "name", "stdout"), e, strict=False)) for e in events)
    return "     Running tests/t.rs (x)\n" + "".join(json.dumps(line) + "\n" for line in lines)


def test_junit_gives_each_case_its_worst_outcome():
    found = read(
        "junit",
        """<testsuites><testsuite name="S"><error message="in set-up"/>
        <testcase classname="C" name="good"><flakyFailure/></testcase>
        <testcase classname="C" name="twice"><failure message="no"/></testcase>
        <testcase classname="C" name="twice"/>
        <testcase name="later"><skipped/></testcase>
        <testcase name="marked" status="failed"/>
        <testcase name="told"><error>in text</error></testcase>
        <testcase classname="off" name="off" status="disabled"/>
        </testsuite></testsuites>""",
    )
    assert found.tests == {
        f"S::{WHOLE}": "failed",
        "C::good": "passed",
        "C::twice": "failed",
        "S::later": "skipped",
        "S::marked": "failed",
        "S::told": "failed",
        "off": "left out",
    }
    assert (found.messages["C::twice"], found.messages["S::told"]) == ("no", "in text")


def test_an_id_is_one_line_from_the_top_of_the_workspace():
    assert read("events", '["passed", "/workspace/a.js::b\\nc"]').tests == {"a.js::b?c": "passed"}


def test_a_go_test_that_exits_is_no_pass_though_go_calls_it_one():
    began = [("run", "A"), ("output", "A", "--- PASS: A (0.00s)\n"), ("pass", "A"), ("run", "B")]
    assert read("go", go(*began, ("pass", "B"), ("pass",))).tests == {
        "m::A": "passed",
        "m::B": "not run",
        f"m::{WHOLE}": "not run",
    }


def test_a_rust_test_that_never_ends_did_not_run():
    events = [("suite", "started"), ("test", "started", "a"), ("test", "ok", "a")]
    assert read("libtest", libtest(*events, ("test", "started", "b"))).tests == {
        "tests/t.rs::a": "passed",
        "tests/t.rs::b": "not run",
        f"tests/t.rs::{WHOLE}": "not run",
    }


def test_printed_events_are_shown_as_text():
    output = go(("run", "A"), ("output", "A", "want 2\n")) + '{"Time": cut\n'
    output += libtest(("suite", "started"), ("test", "failed", "b", "left: 1\n"))
    assert readable(output.encode()).decode().splitlines() == [
        "want 2",
        '{"Time": cut',
        "     Running tests/t.rs (x)",
        "test b ... failed",
        "left: 1",
    ]


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("junit", ""),
        ("junit", '<testsuite><testcase name="secret"/>'),
        ("junit", '<!DOCTYPE a [<!ENTITY secret "x">]><a>&secret;</a>'),
        ("junit", '<!DOCTYPE a [<!ATTLIST a b CDATA "secret">]><a/>'),
        ("junit", '<?xml version="1.0" encoding="secret"?><a/>'),
        ("junit", "<a>" * 101 + "</a>" * 101),
        ("jest", "[" * 100_000),
        ("jest", '{"testResults": [{"assertionResults": "secret"}]}'),
        ("events", '["secret", "a"]'),
        ("events", '["failed", "a", ["secret"]]'),
        ("secret", ""),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_report_is_refused_and_never_quoted(format, text):
    with pytest.raises(Unreadable) as raised:
        read(format, text)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(("limit", "room"), [("MAX_TESTS", 2), ("MAX_BYTES", 32), ("MAX_PARTS", 4)])
def test_reports_are_read_up_to_their_limits(monkeypatch, limit, room):
    monkeypatch.setattr(reports, limit, room)
    lines = [f'["passed", "{name}"]\n' for name in "abc"]
    assert len(read("events", "".join(lines[:2])).tests) == 2
    with pytest.raises(Unreadable, match="over the limit"):
        read("events", "".join(lines))


_WORDS = st.sampled_from(
    [
        *("Action", "Package", "Test", "Output", "output", "run", "fail", "event", "name"),
        *("stdout", "started", "failed", "passed", "begin", "testResults", "assertionResults"),
    ]
)
_VALUES = st.recursive(
    _WORDS | st.none() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner),
    max_leaves=8,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(_WORDS, _VALUES), _VALUES)
def test_any_json_gives_text_results_or_a_refusal(fields, value):
    values = (value, fields, {"Time": "", **fields}, {"type": "test", **fields})
    for text in map(json.dumps, values):
        assert isinstance(readable(f"{text}\n".encode()), bytes)
        for format in READERS:
            try:
                found = read(format, text)
            except Unreadable:
                continue
            assert all(isinstance(x, str) for x in (*found.tests, *found.messages.values()))

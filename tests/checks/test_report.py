"""From a runner's report to a verdict."""

import json
import random
from types import SimpleNamespace

import pytest

from harness.checks.kinds.pytest import PytestKind
from harness.checks.outcome import Outcome
from harness.checks.report import read_report
from harness.checks.verdict import judge
from harness.task import Check

CHECK = Check(name="unit", trust="shared", pytest=["t.py"])
STARTED = [["start"], ["ready"]]
PASSING = [*STARTED, ["collected", "a"], ["test", "a", "passed"], ["end", 0]]


def report(records, token="secret"):
    return b"".join(json.dumps([token, *record]).encode() + b"\n" for record in records)


def decide(data, status):
    read = read_report(data, "secret", status)
    outcome = PytestKind.read(SimpleNamespace(check=CHECK), read)
    return judge(CHECK, Outcome(fault=read.fault) if read.fault else outcome)


def verdict(data, status=0):
    return decide(data, status).verdict


def test_only_a_whole_report_and_a_clean_exit_pass():
    whole = report(PASSING)
    assert verdict(whole) == "pass"
    assert {verdict(whole, status) for status in (1, -9, None)} == {"fail"}
    assert {verdict(whole[:cut]) for cut in range(1, len(whole))} == {"fail"}
    assert verdict(report(PASSING, token="guess")) == "fail"


@pytest.mark.parametrize(
    "extra",
    [["collected", "b"], ["collected", "a"], ["test", "a", "failed"], ["uncollected", "b.py", ""]],
)
def test_a_test_that_is_missing_or_once_failed_is_not_made_up_for(extra):
    assert verdict(report([*STARTED, extra, *PASSING[2:]])) == "fail"


def test_a_test_may_have_an_id_of_megabytes():
    test = f"t.py::test[{'x, ' * (1 << 20)}]"
    records = [*STARTED, ["collected", test], ["test", test, "passed"], ["end", 0]]
    assert verdict(report(records)) == "pass"


def test_a_record_of_very_many_values_is_not_parsed(monkeypatch):
    data = report([["note", [[]] * 20_000]])
    monkeypatch.delattr(json, "loads")
    assert read_report(data, "secret", 0).garbled


def test_results_that_reach_their_limit_say_so(monkeypatch):
    whole = report(PASSING)
    monkeypatch.setattr("harness.checks.report.MAX_REPORT", len(whole) + 1)
    assert not read_report(whole, "secret", 0).notes
    assert "limit" in read_report(whole + b"[", "secret", 0).notes[0]


def test_a_fault_is_an_error_only_before_the_workers_code_could_run():
    assert verdict(report([["start"], ["fault", "pytest"]]), 1) == "error"
    assert verdict(b"", 1) == "error"
    assert verdict(report([*STARTED, ["fault", "pytest"]]), 1) == "fail"
    assert verdict(report([["start"]]), 1) == verdict(b"", None) == verdict(b"", -9) == "fail"


def test_arbitrary_bytes_after_the_start_give_fail_in_fixed_words():
    rng = random.Random(1)
    pieces = [
        b'["secret", "',
        b"test",
        b"end",
        b"note",
        b'"',
        b", ",
        b"]",
        b"[" * 5000,
        b"\n",
        b"1",
    ]
    reasons = set()
    for _ in range(3000):
        noise = b"".join(rng.choice([*pieces, rng.randbytes(3)]) for _ in range(rng.randint(1, 12)))
        outcome = decide(report(STARTED) + noise, 0)
        assert outcome.verdict == "fail"
        reasons.add(outcome.reason)
    assert reasons <= {"its report was tampered with or cut short", "did not run to its end"}

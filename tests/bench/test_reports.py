import random
import re
from dataclasses import replace
from html.parser import HTMLParser
from itertools import combinations
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from harness.bench.console import say
from harness.bench.page import page
from harness.bench.reports import junit, markdown
from harness.bench.summary import Gates, Result, Scope, Tally, pass_at_k, summarize, tally
from harness.errors import Refusal
from harness.evidence.receipt import AgentInfo

VERDICTS = {"p": "pass", "f": "fail", "e": "error"}
NASTY = ["<script>", '">', "'", "&", "`", "|", "\\", "\n", "\0", "\x1b", "\uffff", "[a](b)", "é"]


def results(**tasks):
    return [
        Result(task=name, verdict=VERDICTS[letter], repeat=repeat, path=f"runs/t/{repeat}")
        for name, letters in tasks.items()
        for repeat, letter in enumerate(letters, 1)
    ]


def summed(runs, gates=None, text="suite"):
    scope = Scope(tasks=[], repeat=2, shard="1/1", agent="", strict=False)
    return summarize(text, AgentInfo(kind="model", name=text), scope, runs, gates or Gates())


@pytest.mark.parametrize(("passed", "graded"), [(c, n) for n in (1, 5) for c in range(n + 1)])
def test_pass_at_k_is_the_share_of_k_samples_that_hold_a_pass(passed, graded):
    runs = [True] * passed + [False] * (graded - passed)
    for k in range(1, graded + 1):
        samples = [any(sample) for sample in combinations(runs, k)]
        assert pass_at_k([Tally(passed, graded)], k).value == pytest.approx(
            sum(samples) / len(samples)
        )
    assert pass_at_k([Tally(passed, graded)], graded + 1) is None


@pytest.mark.parametrize(
    ("passed", "tasks", "interval"),
    # Newcombe (1998), "Two-sided confidence intervals for the single proportion", method 3.
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_the_interval_is_wilsons(passed, tasks, interval):
    rate = pass_at_k([Tally(n < passed, 1) for n in range(tasks)], 1)
    assert (rate.low, rate.high) == pytest.approx(interval, abs=5e-5)


def test_the_interval_holds_the_true_rate_when_runs_of_a_task_agree():
    chance = random.Random(8)
    held = 0
    for _ in range(400):
        skills = [chance.betavariate(0.3, 0.7) for _ in range(40)]
        rate = pass_at_k([Tally(sum(chance.random() < s for _ in range(5)), 5) for s in skills], 1)
        held += rate.low <= 0.3 <= rate.high
    assert held >= 380


def test_errors_count_for_no_rate_and_outrank_gates():
    summary = summed(results(a="pe", b="ff", c="ee"), Gates(min_pass_rate=0.9))
    assert (summary.passed, summary.failed, summary.errors, summary.total) == (1, 2, 3, 6)
    assert [(rate.k, rate.value, rate.tasks) for rate in summary.pass_at_k] == [
        (1, 0.5, 2),
        (2, 0, 1),
    ]
    assert summary.exit_status == 3


def test_an_unproven_clean_up_exits_3_whatever_the_verdicts():
    (run,) = results(a="p")
    assert summed([run]).exit_status == 0
    assert summed([replace(run, unproven=True)]).exit_status == 3


def test_a_rate_exactly_at_the_gate_meets_it_and_no_rate_does_not():
    for passed in range(101):
        runs = results(a="p" * passed + "f" * (100 - passed))
        assert summed(runs, Gates(float(f"{passed / 100:.2f}"))).exit_status == 0
    assert summed([], Gates(0)).exit_status == 1


def test_a_regression_is_losing_always_or_falling_to_never():
    before = tally(results(a="ppp", b="pff", c="ppf", d="fff", e="ppp", f="ppp", gone="p"))
    now = results(a="ppf", b="fff", c="pff", d="fff", e="ppp", f="eee", new="f")
    (gate,) = summed(now, Gates(baseline=before)).gates
    assert (gate.met, gate.regressions) == (False, ["a", "b"])
    assert "2 more" in gate.detail
    with pytest.raises(Refusal, match="none of these tasks"):
        Gates(baseline=before).require_overlap(["new"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_is_read_however_it_was_saved(tmp_path, encoding):
    text = summed(results(a="pf")).model_dump_json(indent=1).replace("\n", "\r\n")
    (tmp_path / "summary.json").write_text(text, encoding)
    assert Gates.read(None, tmp_path).baseline == {"a": (1, 2)}


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"schema": 2}', "[" * 100_000])
def test_a_baseline_that_is_no_summary_is_refused(tmp_path, text):
    (tmp_path / "b.json").write_text(text)
    with pytest.raises(Refusal, match="is not a summary"):
        Gates.read(None, tmp_path / "b.json")


def tags(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, attributes))
    parser.feed(html)
    return found


def with_text(text):
    run = Result(
        task=text, verdict="fail", path="runs/t/1", reason=text, end_reason=text, trust=text
    )
    return summed([run], Gates(baseline={text: Tally(1, 1)}), text)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from(NASTY), min_size=1, max_size=8).map("".join))
def test_no_text_can_change_the_structure_of_a_report(text):
    plain, nasty = with_text("plain"), with_text(text)
    assert tags("".join(page(nasty))) == tags("".join(page(plain)))
    render = MarkdownIt("commonmark").enable("table").render
    assert tags(render("".join(markdown(nasty)))) == tags(render("".join(markdown(plain))))
    (case,) = ElementTree.fromstring("".join(junit(nasty)).encode()).iter("testcase")
    assert [child.tag for child in case] == ["failure", "system-out"]


def test_junit_keeps_errors_apart_from_failures():
    root = ElementTree.fromstring("".join(junit(summed(results(a="pf", b="e")))).encode())
    assert [root[0].get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [(case.get("name"), case[0].tag) for case in root.iter("testcase")] == [
        ("a [1]", "system-out"),
        ("a [2]", "failure"),
        ("b [1]", "error"),
    ]


def test_the_page_loads_nothing_and_links_each_receipt():
    html = "".join(page(summed(results(a="pf"))))
    assert re.findall(r'(?:href|src)="([^"]*)"', html) == [
        "./runs/t/1/receipt.html",
        "./runs/t/2/receipt.html",
    ]
    assert "default-src 'none'" in html


def test_a_name_cannot_act_on_a_terminal_or_a_ci_runner(capsys):
    say("::error::x\n::error::y \x1b[2J ##[group]z")
    line = capsys.readouterr().err
    assert line.count("\n") == 1
    assert not re.search(r"^::|\x1b|##\[", line)


@pytest.mark.parametrize("pending", [0, 5])
def test_junit_of_an_unfinished_bench_is_not_green(pending):
    summary = summed(results(a="pp")).model_copy(update={"pending": pending})
    top = ElementTree.fromstring("".join(junit(summary)))
    assert int(top.get("errors")) == len(top.findall(".//error")) == bool(pending)
    assert int(top.get("tests")) == len(top.findall(".//testcase"))

import json
import math
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.bench import comparison_reports as reports
from harness.bench.comparison import Bench, compare, paired_difference, sign_test
from harness.bench.summary import percent
from harness.errors import Refusal
from tests.bench.suites import bench, suite
from tests.bench.test_reports import NASTY, results, summed, tags, with_text
from tests.support import cli


def side(runs):
    return Bench(Path("out"), Path("out"), summed(runs), {})


def test_tasks_are_paired_by_name_and_errors_count_for_neither_side():
    before = results(up="ff", down="pp", same="pf", half="pe", broken="pp", gone="p")
    after = results(up="pf", down="ff", same="fpfp", half="pp", broken="ee", new="f")
    found = compare(side(before), side(after))
    assert (found.gained, found.lost) == (["up"], ["down"])
    assert [pair.task for pair in found.tasks] == ["down", "up", "half", "same"]
    assert (found.before.unpaired, found.after.unpaired) == (["broken", "gone"], ["new"])
    assert (found.before.mean.pass_rate, found.after.mean.pass_rate) == (0.625, 0.5)
    assert found.pass_rate.value == found.score.value == -0.125
    assert "broken, gone" in "\n".join(reports.terminal_lines(found))


def test_cost_tokens_and_time_are_means_over_the_shared_tasks_and_unknown_stays_unknown():
    def priced(runs, dollars):
        return [replace(r, cost_usd=dollars, tokens=100, wall_s=len(r.task)) for r in runs]

    before = priced(results(a="ppp"), 1) + priced(results(bcd="f"), 3) + priced(results(x="p"), 99)
    after = priced(results(a="p"), 1) + priced(results(bcd="p"), None)
    found = compare(side(before), side(after))
    mean = found.before.mean
    assert (mean.cost_usd, mean.tokens, mean.wall_s, found.before.cost_usd) == (2, 100, 2, 105)
    assert found.after.mean.cost_usd is found.after.cost_usd is None
    assert re.search(r"Cost a run +\$2.00 +not known", "\n".join(reports.terminal_lines(found)))


@pytest.mark.parametrize(("gained", "lost", "same"), [(7, 1, 13), (0, 0, 20), (30, 50, 420)])
def test_for_single_runs_the_interval_is_bonett_and_prices(gained, lost, same):
    size = gained + lost + same + 2
    up, down = (gained + 1) / size, (lost + 1) / size
    half = 1.959964 * math.sqrt((up + down - (up - down) ** 2) / size)
    found = paired_difference([1] * gained + [-1] * lost + [0] * same)
    assert (found.low, found.high) == pytest.approx((up - down - half, up - down + half), abs=1e-5)
    assert found.low < found.value < found.high


@pytest.mark.parametrize(("tasks", "repeats"), [(10, 1), (60, 1), (30, 5)])
def test_the_interval_holds_the_true_difference(tasks, repeats):
    chance, held = random.Random(5), 0

    def rate(skill):
        return sum(chance.random() < skill for _ in range(repeats)) / repeats

    for _ in range(400):
        skills = [chance.betavariate(0.5, 0.5) for _ in range(tasks)]
        found = paired_difference([rate(0.2 + 0.8 * skill) - rate(skill) for skill in skills])
        held += found.low <= 0.1 <= found.high
    assert held >= 370


@pytest.mark.parametrize(("gained", "lost", "p"), [(0, 0, 1), (5, 0, 0.0625), (1, 7, 18 / 256)])
def test_the_sign_test_is_exact(gained, lost, p):
    assert sign_test(gained, lost) == p
    assert sign_test(3000, 1) == 0


def test_results_with_no_task_in_common_are_refused():
    with pytest.raises(Refusal, match="no task that both graded"):
        compare(side(results(a="p", b="e")), side(results(b="p")))


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.sampled_from(NASTY), min_size=1, max_size=8).map("".join))
def test_no_text_can_change_the_structure_of_the_page(text):
    def page(text):
        both = Bench(Path(text), Path("out"), with_text(text), {})
        return "".join(reports.page(compare(both, both), "a", "b"))

    assert tags(page(text)) == tags(page("plain"))


def test_two_benches_are_compared_in_the_terminal_as_json_and_as_a_page(scratch):
    old, new, out = scratch / "old", scratch / "new #1", scratch / "out"
    bench(suite(scratch / "one", "pfp"), old, "--solution")
    bench(suite(scratch / "two", "fpp"), new, "--solution")
    text = cli("compare", old, new / "summary.json", "--out", out).stdout
    assert re.search(r"Lost \(1\):\n  t0  pass -> fail  a check .*\n\nGained \(1\):\n  t1 ", text)
    assert "may be chance" in text and "content of 2 tasks differs" in text
    found = json.loads(cli("compare", old, new, "--json").stdout)
    assert (found["schema"], found["lost"], found["edited"]) == (1, ["t0"], ["t0", "t1"])
    assert json.loads((out / "compare.json").read_text())["tasks"] == found["tasks"]
    links = re.findall(r'href="([^"]*)"', (out / "index.html").read_text())
    assert len(links) == 8
    assert all((out / link.replace("%20%23", " #")).is_file() for link in links)

    report = (old / "index.html").read_bytes()
    for wrong in ([old, new, "--out", old], [old, scratch], [old, old / "junit.xml"]):
        assert cli("compare", *wrong).returncode == 2
    assert (old / "index.html").read_bytes() == report


def test_a_summary_from_before_there_were_scores_is_compared(tmp_path):
    summary = summed(results(a="p", b="f")).model_dump(mode="json")
    first_fields = ("task", "verdict", "path", "folder", "repeat", "reason", "tokens", "wall_s")
    summary["runs"] = [{key: run[key] for key in first_fields} for run in summary["runs"]]
    (tmp_path / "old.json").write_text(json.dumps(summary))
    found = compare(Bench.read(tmp_path / "old.json"), side(results(a="p", b="p")))
    assert (found.score.value, found.before.mean.score, found.before.cost_usd) == (0.5, 0.5, None)


@pytest.mark.parametrize(("tasks", "words"), [(4, "does not rule out chance"), (6, "did better")])
def test_a_side_is_called_better_only_if_the_sign_test_agrees(tasks, words):
    before, after = (side(results(**{f"t{n}": v for n in range(tasks)})) for v in "fp")
    found = compare(before, after)
    assert found.pass_rate.low > 0 and words in reports.conclusion(found)


def test_rounding_hides_no_failure_and_no_pass():
    rates = (0, 1 / 5000, 4999 / 5000, 1)
    assert list(map(percent, rates)) == ["0.0%", "0.1%", "99.9%", "100.0%"]

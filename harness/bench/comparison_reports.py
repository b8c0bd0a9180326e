"""A comparison for people to read: in the terminal, and as a page."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from harness.bench.comparison import Bench, Comparison, Difference, TaskSide
from harness.bench.folder import Folder
from harness.bench.page import render
from harness.bench.summary import percent
from harness.bench.wording import agent_name
from harness.errors import Refusal
from harness.pages.text import count, dollars, duration, one_line

JSON_FILE, PAGE_FILE = "compare.json", "index.html"
_LISTED_TASKS = 50


class Measure(NamedTuple):
    """One row of the table of means."""

    name: str
    before: str
    after: str
    change: str
    shares: tuple[float, ...]
    """The lengths of its two bars, from 0 to 1."""


def headline(comparison: Comparison) -> str:
    difference = comparison.pass_rate
    return (
        f"{len(comparison.gained)} gained, {len(comparison.lost)} lost, of "
        f"{count(len(comparison.tasks), 'task')}. The pass rate changed by "
        f"{points(difference.value)} points (95% interval {interval(difference)})."
    )


def conclusion(comparison: Comparison) -> str:
    difference = comparison.pass_rate
    p_value = "p < 0.001" if comparison.p_value < 0.001 else f"p = {comparison.p_value:.3f}"
    if difference.low <= 0 <= difference.high:
        return (
            f"The interval includes zero, so the difference may be chance (sign test, {p_value})."
        )
    which = "better" if difference.low > 0 else "worse"
    if comparison.p_value >= 0.05:
        return (
            f"The interval leaves out zero, but the sign test ({p_value}) does not rule out "
            "chance. Run more tasks."
        )
    return f"The interval leaves out zero: the second did {which} (sign test, {p_value})."


def points(share: float) -> str:
    return f"{100 * share:+.1f}"


def interval(difference: Difference) -> str:
    return f"{points(difference.low)} to {points(difference.high)}"


def measures(comparison: Comparison) -> list[Measure]:
    old, new = comparison.before.mean, comparison.after.mean
    rate, score = comparison.pass_rate, comparison.score
    rows = [
        Measure(
            "Pass rate",
            percent(old.pass_rate),
            percent(new.pass_rate),
            f"{points(rate.value)} points ({interval(rate)})",
            (old.pass_rate, new.pass_rate),
        ),
        Measure(
            "Mean score",
            f"{old.score:.3f}",
            f"{new.score:.3f}",
            f"{score.value:+.3f} ({score.low:+.3f} to {score.high:+.3f})",
            (old.score, new.score),
        ),
    ]
    if old.tokens or new.tokens:
        rows.append(_amount("Cost a run", old.cost_usd, new.cost_usd, dollars))
        rows.append(_amount("Tokens a run", old.tokens, new.tokens, "{:,.0f}".format))
    return [*rows, _amount("Time a run", old.wall_s, new.wall_s, duration)]


def _amount(
    name: str, before: float | None, after: float | None, shown: Callable[[float], str]
) -> Measure:
    old, new = ("not known" if value is None else shown(value) for value in (before, after))
    change = f"{after / before - 1:+.0%}" if before and after is not None else ""
    top = max(before or 0, after or 0) or 1
    return Measure(name, old, new, change, ((before or 0) / top, (after or 0) / top))


def cautions(comparison: Comparison) -> list[str]:
    """What a reader must know before trusting the difference."""
    lines = []
    for name, side in (("first", comparison.before), ("second", comparison.after)):
        if side.unpaired:
            tasks = count(len(side.unpaired), "task")
            lines.append(f"Left out: {tasks} that only the {name} graded ({_some(side.unpaired)}).")
        if side.errors or side.pending:
            undone = count(side.errors + side.pending, "run")
            lines.append(f"Left out: {undone} of the {name} that ended in error or never ran.")
    if comparison.edited:
        tasks = count(len(comparison.edited), "task")
        lines.append(
            f"The content of {tasks} differs between the two ({_some(comparison.edited)})."
        )
    if comparison.before.strict != comparison.after.strict:
        lines.append("Only one of the two ran with --strict.")
    return lines


def _some(tasks: list[str]) -> str:
    return ", ".join(tasks[:5]) + (f" and {len(tasks) - 5} more" if len(tasks) > 5 else "")


def outcome(side: TaskSide) -> str:
    if side.graded == 1:
        return "pass" if side.passed else "fail"
    return f"{side.passed}/{side.graded}"


def terminal_lines(comparison: Comparison) -> Iterator[str]:
    yield f"Before: {comparison.before.source} ({agent_name(comparison.before.agent)})"
    yield f"After:  {comparison.after.source} ({agent_name(comparison.after.agent)})"
    for change in ("lost", "gained"):
        pairs = [pair for pair in comparison.tasks if pair.change == change]
        width = max((len(pair.task) for pair in pairs[:_LISTED_TASKS]), default=0)
        yield from ("", f"{change.capitalize()} ({len(pairs)}):") if pairs else ()
        for pair in pairs[:_LISTED_TASKS]:
            why = f"  {one_line(pair.after.cause, 80)}" if change == "lost" else ""
            yield f"  {pair.task:<{width}}  {outcome(pair.before)} -> {outcome(pair.after)}{why}"
        if len(pairs) > _LISTED_TASKS:
            yield f"  and {len(pairs) - _LISTED_TASKS} more; --json and --out have them all"
    yield ""
    for name, before, after, change, _ in [
        ("", "Before", "After", "Change", ()),
        *measures(comparison),
    ]:
        yield f"{name:<13}{before:>12}{after:>12}   {change}".rstrip()
    yield from ("", headline(comparison), conclusion(comparison), *cautions(comparison))


def page(comparison: Comparison, before_url: str, after_url: str) -> Iterator[str]:
    """The URLs lead from the page to each bench's folder."""
    same = [pair.after for pair in comparison.tasks if pair.change == "same"]
    always = sum(side.passed == side.graded for side in same)
    never = sum(not side.passed for side in same)
    parts = [
        ("pass", len(comparison.gained), "gained"),
        ("fail", len(comparison.lost), "lost"),
        ("before", always, "passed in both"),
        ("error", len(same) - always - never, "passed as often"),
        ("track", never, "failed in both"),
    ]
    return render(
        "compare.html",
        comparison=comparison,
        headline=headline(comparison),
        conclusion=conclusion(comparison),
        cautions=cautions(comparison),
        measures=measures(comparison),
        parts=[part for part in parts if part[1] or part[0] in ("pass", "fail")],
        urls=(before_url, after_url),
        points=points,
        outcome=outcome,
    )


def write_comparison(comparison: Comparison, before: Bench, after: Bench, out: Path) -> None:
    with Folder.create(out) as folder:
        if folder.has(PAGE_FILE) and not folder.has(JSON_FILE):
            raise Refusal(
                f"{out}: holds an {PAGE_FILE} that is no comparison. Choose another --out."
            )
        here = os.path.realpath(folder.path)
        paths = (os.path.relpath(os.path.realpath(bench.folder), here) for bench in (before, after))
        before_url, after_url = (quote(os.fsencode(path)) for path in paths)
        folder.write(JSON_FILE, [comparison.model_dump_json(indent=2).encode(), b"\n"])
        folder.write(PAGE_FILE, (text.encode() for text in page(comparison, before_url, after_url)))

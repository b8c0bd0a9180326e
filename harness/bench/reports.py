"""The summary for CI systems and for pull requests: junit.xml and summary.md."""

import re
from collections.abc import Iterator
from html import escape

from harness.bench.folder import Folder
from harness.bench.page import page
from harness.bench.summary import Result, Summary
from harness.bench.wording import (
    agent_name,
    cautions,
    counts,
    full_reason,
    printable,
    rates,
    run_name,
    totals,
)

_MARKDOWN_ROWS = 100


def write_reports(folder: Folder, summary: Summary) -> None:
    for name, render in (("junit.xml", junit), ("summary.md", markdown), ("index.html", page)):
        folder.write(name, (piece.encode() for piece in render(summary)))
    folder.write("summary.json", [summary.model_dump_json(indent=2).encode(), b"\n"])


def junit(summary: Summary) -> Iterator[str]:
    suite = _xml(summary.suite)
    # Without a case of its own, an unfinished bench would show as green.
    undone = bool(summary.pending)
    totals = (
        f'name="{suite}" tests="{summary.total + undone}" failures="{summary.failed}" '
        f'errors="{summary.errors + undone}" time="{sum(run.wall_s for run in summary.runs):.3f}"'
    )
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield f'<testsuites {totals}>\n<testsuite {totals} skipped="0">\n'
    yield '<properties><property name="schema" value="1"/></properties>\n'
    for run in summary.runs:
        name = _xml(run_name(run, summary.scope.repeat))
        yield f'<testcase classname="{suite}" name="{name}" time="{run.wall_s:.3f}">'
        if run.verdict != "pass":
            tag = "failure" if run.verdict == "fail" else "error"
            # GitLab shows the element's text, and other readers show its message.
            reason = _xml(run.reason)
            yield f'<{tag} message="{reason}" type="{_xml(run.end_reason)}">{reason}</{tag}>'
        if run.path:
            yield f"<system-out>{_xml(run.path)}/receipt.html</system-out>"
        yield "</testcase>\n"
    if undone:
        yield f'<testcase classname="{suite}" name="(unfinished)" time="0.000">'
        reason = f"runs not done yet: {summary.pending}"
        yield f'<error message="{reason}" type="pending">{reason}</error></testcase>\n'
    yield "</testsuite>\n</testsuites>\n"


def markdown(summary: Summary) -> Iterator[str]:
    yield f"## {_code(summary.suite)}: {counts(summary)}\n\n"
    yield f"Agent: {_code(agent_name(summary.agent))}\n\n"
    for line in (*rates(summary), *totals(summary), *cautions(summary)):
        yield f"- {line}\n"
    for gate in summary.gates:
        yield f"- Gate {gate.name} **{'met' if gate.met else 'missed'}**: {gate.detail}\n"
        yield from (f"  - {_code(task)}\n" for task in gate.regressions[:_MARKDOWN_ROWS])
    if summary.causes:
        yield "\n| Commonest causes of failure | Verdict | Runs |\n|---|---|--:|\n"
        yield from (f"| {_code(c.cause)} | {c.verdict} | {c.runs} |\n" for c in summary.causes)
    # CI systems cap a job's summary, so errors come first and the list is cut.
    missed = sorted((r for r in summary.runs if r.verdict != "pass"), key=lambda r: r.verdict)
    if missed:
        yield "\n| Task | Verdict | Why | Output |\n|---|---|---|---|\n"
        yield from (_row(run, summary) for run in missed[:_MARKDOWN_ROWS])
    if len(missed) > _MARKDOWN_ROWS:
        yield f"\n{len(missed) - _MARKDOWN_ROWS} more are in index.html.\n"


def _row(run: Result, summary: Summary) -> str:
    name = _code(run_name(run, summary.scope.repeat))
    return f"| {name} | {run.verdict} | {_code(full_reason(run))} | {_code(run.path or '')} |\n"


def _xml(text: str) -> str:
    return escape(printable(text))


def _code(text: str) -> str:
    """A code span: no markup, link or mention inside it takes effect, and it stays in its cell."""
    plain = re.sub(r"\\*\|", r"\\|", printable(text).replace("`", "'")).strip()
    return f"`{plain}`" if plain else ""

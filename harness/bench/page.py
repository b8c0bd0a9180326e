"""index.html: one file that needs no network."""

import base64
import hashlib
from collections.abc import Iterator
from html import escape
from pathlib import Path

from harness.bench.summary import Result, Summary, percent
from harness.bench.wording import agent_name, cautions, counts, printable, run_name
from harness.pages.text import count

_ASSETS = Path(__file__).parent
_COLUMNS = {
    "Task": "",
    "Verdict": "",
    "Trust": "wide",
    "Findings": "number wide",
    "Tokens": "number wide",
    "Seconds": "number",
    "Why": "wide",
}


def page(summary: Summary) -> Iterator[str]:
    style, script = ((_ASSETS / name).read_text() for name in ("page.css", "page.js"))
    policy = f"default-src 'none'; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    yield (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{_text(summary.suite)}: {counts(summary)}</title>\n<style>{style}</style>\n"
        f"<main>\n<h1>{_text(summary.suite)}</h1>\n"
        f'<p class="quiet">Agent: {_text(agent_name(summary))}'
        f"{' · strict' if summary.scope.strict else ''}</p>\n"
    )
    for gate in summary.gates:
        names = f". Regressed: {', '.join(gate.regressions)}" if gate.regressions else ""
        yield (
            f'<p class="note {"pass" if gate.met else "fail"}"><b>Gate {_text(gate.name)} '
            f"{'met' if gate.met else 'missed'}.</b> "
            f"{_text(gate.detail.capitalize() + names)}.</p>\n"
        )
    yield from (f'<p class="note error">{_text(line)}</p>\n' for line in cautions(summary))
    yield '<div class="charts">\n'
    yield from _verdict_chart(summary)
    yield from _rate_chart(summary)
    yield "</div>\n"
    yield from _table(summary)
    yield f"</main>\n<script>{script}</script>\n</html>\n"


def _verdict_chart(summary: Summary) -> Iterator[str]:
    parts = (
        ("pass", summary.passed, f"{summary.passed} passed"),
        ("fail", summary.failed, f"{summary.failed} failed"),
        ("error", summary.errors, count(summary.errors, "error")),
    )
    yield (
        f'<section><h2>Pass rate</h2><p class="figure">{percent(summary.pass_rate)}</p>\n'
        f'<svg width="100%" height="20" role="img" aria-label="{counts(summary)}">'
        '<rect class="track" width="100%" height="20"/>'
    )
    start = 0.0
    for verdict, number, _ in parts:
        share = number / max(summary.total + summary.pending, 1)
        yield f'<rect class="{verdict}" x="{start:.3%}" width="{share:.3%}" height="20"/>'
        start += share
    legend = " ".join(f'<span class="key {verdict}">{label}</span>' for verdict, _, label in parts)
    yield f"</svg>\n<p>{legend}</p></section>\n"


def _rate_chart(summary: Summary) -> Iterator[str]:
    yield '<section><h2>pass@k, with 95% intervals</h2><div class="rates">\n'
    for rate in summary.pass_at_k:
        interval = f"{percent(rate.low)} to {percent(rate.high)}"
        yield (
            f"<span>pass@{rate.k}</span>"
            f'<svg width="100%" height="16" role="img" aria-label="{interval}">'
            '<rect class="track" y="7" width="100%" height="2"/>'
            f'<rect class="band" x="{rate.low:.3%}" width="{rate.high - rate.low:.3%}" y="3" '
            f'height="10" rx="3"/><circle cx="{rate.value:.3%}" cy="8" r="5"/></svg>'
            f'<span class="number"><b>{percent(rate.value)}</b> '
            f'<span class="quiet">{interval}</span></span>\n'
        )
    yield "</div></section>\n"


def _table(summary: Summary) -> Iterator[str]:
    yield (
        f"<h2>{count(summary.total, 'run')}</h2>\n"
        '<input type="search" placeholder="Filter" aria-label="Filter the runs">\n'
        "<table>\n<thead><tr>"
    )
    for title, kind in _COLUMNS.items():
        yield f'<th class="{kind}" scope="col"><button type="button">{title}</button></th>'
    yield "</tr></thead>\n<tbody>\n"
    yield from (_row(run, summary) for run in summary.runs)
    yield "</tbody>\n</table>\n"


def _row(run: Result, summary: Summary) -> str:
    name = _text(run_name(run, summary.scope.repeat))
    cells = (
        f'<a href="./{_text(run.path)}/receipt.html">{name}</a>' if run.path else name,
        f'<span class="key {run.verdict}">{run.verdict}</span>',
        _text(run.trust),
        run.findings,
        run.tokens,
        f"{run.wall_s:.2f}",
        _text(run.reason),
    )
    pairs = zip(_COLUMNS.values(), cells, strict=True)
    return "<tr>" + "".join(f'<td class="{kind}">{cell}</td>' for kind, cell in pairs) + "</tr>\n"


def _text(text: str) -> str:
    return escape(printable(text))


def _digest(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

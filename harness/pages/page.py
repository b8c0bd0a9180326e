"""receipt.html: one file, with no script and no request. All text goes in through `escape`."""

import json
import os
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache

from harness.evidence.receipt import Receipt
from harness.pages import wording
from harness.pages.highlight import diff_html, escape
from harness.pages.wording import Event, Fact

MAX_ROWS = 5000
MAX_ITEMS = 200
OUTPUT_CHARACTERS = 8000
# Once the timeline has shown this much, later steps get a tenth of their usual room.
TIMELINE_CHARACTERS = 3_000_000

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"


@cache
def stylesheet() -> str:
    with open(os.path.join(os.path.dirname(__file__), "page.css"), encoding="utf-8") as file:
        return file.read()


def render_page(receipt: Receipt, events: Iterable[Event], patch: Iterable[bytes]) -> Iterator[str]:
    """The page in pieces, from a masked receipt, its journal, and the lines of its patch."""
    verdict, task = receipt.verdict, escape(receipt.task)
    yield (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{verdict}: {task}</title><style>{stylesheet()}</style></head><body><main>"
        f'<header class="{wording.tone(verdict)}"><h1><span id="verdict">{verdict}</span> {task}'
        f"</h1><p>{escape(wording.headline(receipt))}</p>"
        f"<small>{escape(wording.agent_name(dict(receipt.agent)))} · "
        f"{wording.count(receipt.steps, 'step')} · {wording.duration(receipt.resources.wall_s)} · "
        f"{escape(receipt.run_id)}</small></header>"
    )
    if receipt.errors:
        yield _section("errors", "Errors", _list(receipt.errors, "alerts bad"))
    yield f'<div class="cards">{"".join(map(_card, wording.overview(receipt)))}</div>'
    yield _section("findings", "Findings", _findings(receipt))
    yield _section("checks", "Checks", _checks(receipt))
    yield '<section id="changes"><h2>Changes</h2>'
    yield from _changes(receipt, patch)
    yield '</section><section id="steps"><h2>Steps</h2>'
    if receipt.summary:
        summary = escape(_shortened(receipt.summary, OUTPUT_CHARACTERS))
        yield f"<blockquote><small>The agent's own summary</small>{summary}</blockquote>"
    yield '<ol class="timeline">'
    yield from _Timeline(receipt.resources.wall_s).rows(events)
    yield '</ol></section><div class="columns">'
    yield _section("resources", "Tokens and resources", _facts(wording.spending(receipt)))
    yield _section("ownership", "Ownership", _facts(wording.ownership(receipt)))
    reaped = _facts(wording.processes(receipt))
    yield _section("processes", "Processes reaped", reaped)
    yield _section("limits", "Network and limits", _facts(wording.confinement(receipt)))
    yield _section("observed", "Isolation observed", _list(receipt.isolation.observed, "ticks"))
    yield _section("not-observed", "Not observed", _list(receipt.isolation.not_observed, "gaps"))
    yield (
        f"</div><footer>{escape(receipt.started)} to {escape(receipt.ended)} · harness "
        f"{escape(receipt.harness_version)}<br>Check text and secrets are masked. To prove that "
        "this page is unchanged, run <code>harness verify FOLDER --key FILE</code>."
        "</footer></main></body></html>\n"
    )


def _section(name: str, title: str, body: str) -> str:
    return f'<section id="{name}"><h2>{title}</h2>{body or "<p class=none>None.</p>"}</section>'


def _card(fact: Fact) -> str:
    lead, _, rest = fact.text.partition(": ")
    return (
        f'<div class="card {fact.tone}"><small>{fact.label}</small>'
        f"<strong>{escape(lead)}</strong> <span>{escape(rest)}</span></div>"
    )


def _more(total: int, shown: int = MAX_ITEMS, where: str = "receipt.json") -> str:
    return f'<p class="none">{total - shown:,} more are in {where}.</p>' if total > shown else ""


def _list(items: list[str], style: str) -> str:
    rows = "".join(f"<li>{escape(_shortened(item, 2000))}</li>" for item in items[:MAX_ITEMS])
    return f'<ul class="{style}">{rows}</ul>{_more(len(items))}' if items else ""


def _facts(facts: list[Fact]) -> str:
    rows = "".join(
        f'<dt>{escape(label)}</dt><dd class="{tone}">{escape(_shortened(text, 1000))}</dd>'
        for label, text, tone in facts[:MAX_ITEMS]
    )
    return f"<dl>{rows}</dl>{_more(len(facts))}" if facts else ""


def _findings(receipt: Receipt) -> str:
    rows = "".join(
        f"<li><strong>{escape(finding.kind)}</strong> "
        f"<code>{escape(_shortened(finding.path, 500))}</code>"
        f"<p>{escape(_shortened(finding.detail, 2000))}</p></li>"
        for finding in receipt.findings[:MAX_ITEMS]
    )
    return f'<ul class="alerts warn">{rows}</ul>{_more(len(receipt.findings))}' if rows else ""


def _checks(receipt: Receipt) -> str:
    rows = []
    for check in receipt.checks:
        about = [check.kind, f"{check.trust} trust", wording.duration(check.duration_s)]
        rows.append(
            f'<li><span class="badge {wording.tone(check.verdict)}">{check.verdict}</span>'
            f"<strong>{escape(check.name)}</strong><span>{escape(wording.check_outcome(check))}"
            f"</span><small>{escape(' · '.join(filter(None, about)))}</small></li>"
        )
    return f'<ul class="checks">{"".join(rows)}</ul>' if rows else ""


def _changes(receipt: Receipt, patch: Iterable[bytes]) -> Iterator[str]:
    changes = receipt.changes
    if changes.patch == "sealed":
        yield "<p>The patch is sealed. Root can read it with <code>harness reveal</code>.</p>"
    elif not changes.listed:
        yield '<p class="none">None.</p>'
    yield from diff_html(changes.listed, patch)
    yield _more(changes.files - changes.omitted, len(changes.listed), "the patch")


def _shortened(text: str, room: int) -> str:
    if len(text) <= room:
        return text
    return f"{text[: room // 2]}\n[... {len(text) - room:,} characters ...]\n{text[-room // 2 :]}"


class _Timeline:
    """Joins each call to its result, and each stretch of an agent's output into one row."""

    def __init__(self, wall_s: float) -> None:
        self._wall_s = max(wall_s, 0.001)
        self._start: datetime | None = None
        self._spent = 0

    def rows(self, events: Iterable[Event]) -> Iterator[str]:
        shown = 0
        for shown, row in enumerate(self._all_rows(events), 1):
            if shown <= MAX_ROWS:
                self._spent += len(row)
                yield row
        if shown > MAX_ROWS:
            yield f"<li>{_more(shown, MAX_ROWS, 'journal.jsonl')}</li>"

    def _all_rows(self, events: Iterable[Event]) -> Iterator[str]:
        calls: dict[str, Event] = {}
        output: dict[str, str] = {}
        for event in events:
            self._start = self._start or datetime.fromisoformat(event["time"])
            kind = event["type"]
            if output and (kind != "agent_output" or len(output["text"]) > OUTPUT_CHARACTERS):
                yield self._text_row(output, "output", output["text"])
                output = {}
            if kind in ("model_turn", "agent_ended", "recovered") or len(calls) > 64:
                yield from (self._call_row(call, {}) for call in calls.values())
                calls.clear()
            if kind == "agent_output":
                output.setdefault("time", event["time"])
                output["text"] = output.get("text", "") + str(event.get("output"))
            elif kind == "tool_call":
                if earlier := calls.pop(str(event.get("id")), None):
                    yield self._call_row(earlier, {})
                calls[str(event.get("id"))] = event
            elif kind == "tool_result":
                yield self._call_row(calls.pop(str(event.get("id")), event), event)
            elif kind == "run_started" and event.get("prompt"):
                yield self._text_row(event, "prompt", str(event["prompt"]))
            elif kind == "model_turn" and event.get("text"):
                yield self._text_row(event, "model", str(event["text"]))
            elif note := wording.event_note(event):
                yield self._row(event, note.label, wording.one_line(note.text), "", note.tone)
        if output:
            yield self._text_row(output, "output", output["text"])
        yield from (self._call_row(call, {}) for call in calls.values())

    def _text_row(self, event: Event, label: str, text: str) -> str:
        return self._row(event, label, wording.one_line(text), self._block("", text), "words")

    def _call_row(self, call: Event, result: Event) -> str:
        args = call.get("args")
        body = "".join(
            self._block(name, value if isinstance(value, str) else json.dumps(value))
            for name, value in (list(args.items())[:16] if isinstance(args, dict) else ())
        )
        failed = bool(result) and not result.get("ok")
        if result:
            body += self._block("failed" if failed else "result", str(result.get("output")))
        seconds = result.get("duration_s")
        gist = wording.one_line(result.get("output", ""))
        return self._row(
            call,
            wording.one_line(call.get("tool"), 40),
            wording.call_summary(call) or ("" if failed else gist),
            body,
            "call bad" if failed else "call",
            seconds if isinstance(seconds, int | float) else 0,
            gist if failed else "",
        )

    def _block(self, label: str, text: str) -> str:
        room = OUTPUT_CHARACTERS // (1 if self._spent < TIMELINE_CHARACTERS else 10)
        caption = f"<small>{escape(label[:40])}</small>" if label else ""
        # A browser drops one newline after <pre>, so that one is ours.
        return f"{caption}<pre>\n{escape(_shortened(text, room))}</pre>"

    def _row(
        self,
        event: Event,
        label: str,
        text: str,
        body: str,
        style: str,
        took: float = 0,
        why: str = "",
    ) -> str:
        time = datetime.fromisoformat(event["time"])
        at = max((time - (self._start or time)).total_seconds(), 0)
        left = min(at / self._wall_s, 0.97)
        width = min(took / self._wall_s, 1 - left)
        line = (
            f"<time>{at // 60:.0f}:{at % 60:04.1f}</time><b>{escape(label)}</b>"
            f'<span>{escape(text)}</span><i title="{wording.duration(took)}">'
            f'<i style="left:{left:.1%};width:{width:.1%}"></i></i>'
            + (f"<em>{escape(why)}</em>" if why else "")
        )
        if not body:
            return f'<li class="{style}"><div class="step">{line}</div></li>\n'
        return (
            f'<li class="{style}"><details><summary class="step">{line}</summary>'
            f"<div>{body}</div></details></li>\n"
        )

"""A run's journal as the rows of the page's timeline."""

import json
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from harness.pages import wording
from harness.pages.text import count, duration, one_line, shortened
from harness.pages.wording import Event

MAX_ROWS = 5000
FIRST_ROWS = 10
LAST_ROWS = 20
FOLD_ROWS = 50
SMALLEST_FOLD = 10
OUTPUT_CHARACTERS = 8000
# Once the timeline has shown this much, later steps get a tenth of their usual room.
TIMELINE_CHARACTERS = 3_000_000


class Row(NamedTuple):
    style: str
    time: str
    label: str
    text: str
    error: str
    blocks: Sequence[tuple[str, str]]
    """The captions and texts that show when the row is opened."""
    took: str
    left: str
    width: str


class Fold(NamedTuple):
    """Rows that stand behind one line until it is opened. With no title, they are always shown."""

    rows: Sequence[Row]
    title: str = ""
    contents: str = ""


def folds(events: Iterable[Event], wall_s: float) -> Iterator[Fold]:
    """The first and the last rows in the open, and those between them in folds."""
    last: deque[Row] = deque()
    middle: list[Row] = []
    left_out = 0
    for number, row in enumerate(_Rows(wall_s).of(events)):
        if number < FIRST_ROWS:
            yield Fold([row])
            continue
        last.append(row)
        if len(last) > LAST_ROWS and number >= MAX_ROWS:
            last.popleft()
            left_out += 1
        elif len(last) > LAST_ROWS:
            middle.append(last.popleft())
        if len(middle) == FOLD_ROWS:
            yield _folded(middle)
            middle = []
    yield _folded(middle) if len(middle) >= SMALLEST_FOLD else Fold(middle)
    if left_out:
        text = f"{count(left_out, 'more row')} of this run can be read in journal.jsonl."
        yield Fold([Row("warn", "", "left out", text, "", (), "", "0", "0")])
    yield Fold(last)


def _folded(rows: list[Row]) -> Fold:
    labels = Counter(row.label for row in rows)
    parts = [f"{number} {label}" for label, number in labels.most_common(4)]
    # A finding must show through a fold, however few there are.
    if labels["finding"] and f"{labels['finding']} finding" not in parts:
        parts.append(count(labels["finding"], "finding"))
    failed = sum(row.style == "call bad" for row in rows)
    contents = ", ".join(parts) + f"; {failed} failed" * bool(failed)
    return Fold(rows, f"{len(rows)} rows, {rows[0].time} to {rows[-1].time}", contents)


class _Rows:
    """Joins each call to its result, and each stretch of an agent's output into one row."""

    def __init__(self, wall_s: float) -> None:
        self._wall_s = max(wall_s, 0.001)
        self._start: datetime | None = None
        self._characters = 0

    def of(self, events: Iterable[Event]) -> Iterator[Row]:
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
                yield self._row(event, note.tone, note.label, one_line(note.text))
        if output:
            yield self._text_row(output, "output", output["text"])
        yield from (self._call_row(call, {}) for call in calls.values())

    def _text_row(self, event: Event, label: str, text: str) -> Row:
        return self._row(event, "words", label, one_line(text), [self._block("", text)])

    def _call_row(self, call: Event, result: Event) -> Row:
        args = call.get("args")
        blocks = [
            self._block(name, value if isinstance(value, str) else json.dumps(value))
            for name, value in (list(args.items())[:16] if isinstance(args, dict) else ())
        ]
        failed = bool(result) and not result.get("ok")
        if result:
            blocks.append(self._block("failed" if failed else "result", str(result.get("output"))))
        seconds = result.get("duration_s")
        gist = one_line(result.get("output", ""))
        row = self._row(
            call,
            "call bad" if failed else "call",
            one_line(call.get("tool"), 40),
            wording.call_summary(call) or ("" if failed else gist),
            blocks,
            seconds if isinstance(seconds, int | float) else 0,
        )
        return row._replace(error=gist) if failed else row

    def _block(self, caption: str, text: str) -> tuple[str, str]:
        room = OUTPUT_CHARACTERS // (1 if self._characters < TIMELINE_CHARACTERS else 10)
        self._characters += min(len(text), room)
        return caption[:40], shortened(text, room)

    def _row(
        self,
        event: Event,
        style: str,
        label: str,
        text: str,
        blocks: Sequence[tuple[str, str]] = (),
        seconds: float = 0,
    ) -> Row:
        time = datetime.fromisoformat(event["time"])
        at = max((time - (self._start or time)).total_seconds(), 0)
        left = min(at / self._wall_s, 0.97)
        width = min(seconds / self._wall_s, 1 - left)
        clock, took = f"{at // 60:.0f}:{at % 60:04.1f}", duration(seconds)
        return Row(style, clock, label, text, "", blocks, took, f"{left:.1%}", f"{width:.1%}")

"""Runs as lines for a terminal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from harness.evidence.receipt import Receipt
from harness.pages import advice, details, wording
from harness.pages.text import count, dollars, inert, one_line
from harness.pages.wording import Event, Fact

MAX_ITEMS = 20
MAX_DIFF_LINES = 400
PATCH_BYTES = 1 << 20
"""This much of a patch is enough to show its start."""

_COLOURS = {"good": "32", "bad": "31", "warn": "33", "dim": "2", "bold": "1"}
_DIFF_TONES = {"+": "good", "-": "bad", "@": "dim", "d": "bold"}


class Painter:
    """Makes each line of a terminal's text. Nothing that it is given can act as anything else."""

    def __init__(self, colour: bool) -> None:
        self._colour = colour

    def paint(self, text: str, tone: str = "") -> str:
        text = inert(text)
        return f"\x1b[{_COLOURS[tone]}m{text}\x1b[0m" if tone and self._colour else text

    def fact(self, fact: Fact, width: int = 500) -> str:
        label = self.paint(f"{one_line(fact.label, 40):<11}", fact.tone or "dim")
        return f"  {label} {self.paint(one_line(fact.text, width))}".rstrip()

    def quote(self, text: object, lines: int, tone: str = "dim") -> list[str]:
        """The first lines of some output, each behind a bar."""
        whole = str(text).strip()
        head = [line for line in whole[:4000].split("\n") if line.strip()][:lines]
        rest = whole.count("\n") + 1 - len(head)
        shown = [one_line(line, 160) for line in head]
        if shown and rest > 0:
            shown[-1] += f"  (+{count(rest, 'line')})"
        return [self.paint(f"{'':14}| {line}", tone) for line in shown]

    def event(self, event: Event) -> list[str]:
        get = event.get
        match event["type"]:
            case "run_started":
                agent = get("agent")
                name = wording.agent_name(agent if isinstance(agent, dict) else {"kind": "none"})
                text = f"Task {get('task')}: {name}; {get('level')} isolation"
                return [self.paint(one_line(text, 400), "bold")]
            case "model_turn" if get("text"):
                return [self.fact(Fact("model", str(get("text"))), 200)]
            case "tool_call":
                return [self.fact(Fact(str(get("tool")), wording.call_summary(event), "bold"), 160)]
            case "tool_result" if get("tool") != "finish":
                return self.quote(get("output"), 2, "dim" if get("ok") else "bad")
            case "agent_output":
                return self.quote(get("output"), 10)
        note = wording.event_note(event)
        return [self.fact(note)] if note else []

    def events(self, events: Iterable[Event]) -> Iterator[str]:
        return (line for event in events for line in self.event(event))

    def runs(self, rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
        """The table of `harness list`."""
        table = [("RUN", "RESULT", "STEPS", "COST", "TASK", "AGENT")]
        for row in rows:
            agent = wording.agent_name(row["agent"]) if isinstance(row["agent"], dict) else ""
            cost = dollars(row["cost_usd"]) if isinstance(row["cost_usd"], float) else ""
            cells = [
                row["run_id"],
                row["verdict"] or row["status"],
                row["steps"],
                cost,
                row["task"],
            ]
            run, result, steps, cost, task = ("" if c is None else one_line(c, 40) for c in cells)
            table.append((run, result, steps, cost, task, one_line(agent, 60)))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for number, line in enumerate(table):
            tones = ["", wording.tone(line[1]), "", "", "", ""] if number else ["dim"] * 6
            columns = zip(line, widths, tones, strict=True)
            painted = (
                self.paint(text, tone) + " " * (width - len(text)) for text, width, tone in columns
            )
            yield "  ".join(painted).rstrip()

    def summary(self, receipt: Receipt) -> Iterator[str]:
        verdict = self.paint(receipt.verdict.upper(), wording.tone(receipt.verdict))
        yield f"{verdict} {self.paint(one_line(receipt.task), 'bold')}: " + self.paint(
            one_line(wording.headline(receipt))
        )
        for error in receipt.errors[:MAX_ITEMS]:
            for number, line in enumerate(error.split("\n")[:MAX_ITEMS]):
                yield self.fact(Fact("|" if number else "Error", line, "bad"), 2000)
        trust, *rest = wording.overview(receipt)
        facts = [trust, *capped(finding_facts(receipt)), *check_facts(receipt), *rest]
        shown = ("Agent", "Began with", "Tokens", "Cost")
        facts += [fact for fact in details.spending(receipt) if fact.label in shown]
        if receipt.folder:
            facts.append(Fact("Receipt", str(receipt.folder / "receipt.html")))
        for purpose, command in advice.next_steps(receipt, receipt.folder):
            facts.append(Fact("Next", f"{purpose}: {command}", "bold"))
        yield from (self.fact(fact, 4096) for fact in facts)

    def everything(self, receipt: Receipt, events: Iterable[Event], patch: bytes) -> Iterator[str]:
        yield from self.summary(receipt)
        files = [Fact(file.status, file.path) for file in receipt.changes.listed]
        files += wording.change_notes(receipt.changes)
        yield from self._section("Changes", map(self.fact, files))
        lines = patch.split(b"\n", MAX_DIFF_LINES)
        for line in lines[:-1]:
            text = line[:500].decode(errors="replace").removesuffix("\r")
            yield "  | " + self.paint(text, _DIFF_TONES.get(text[:1], ""))
        if lines[-1]:
            yield "  The rest is in the patch."
        yield from self._section("Steps", self.events(events))
        for title, facts in details.sections_as_text(receipt):
            yield from self._section(title, map(self.fact, facts))

    def _section(self, title: str, lines: Iterable[str]) -> Iterator[str]:
        yield ""
        yield self.paint(title, "bold")
        lines = iter(lines)
        yield next(lines, "  none")
        yield from lines


def finding_facts(receipt: Receipt) -> list[Fact]:
    groups = wording.finding_groups(receipt)
    parts = ([group[0].kind, wording.finding_place(group), group[0].detail] for group in groups)
    return [Fact("Finding", ": ".join(filter(None, each)), "warn") for each in parts]


def check_facts(receipt: Receipt) -> list[Fact]:
    facts = []
    for check in receipt.checks:
        text = f"{check.name}: {check.verdict} ({wording.check_outcome(check)})"
        facts += [Fact("Check", text, wording.tone(check.verdict)), *wording.check_notes(check)]
    return facts


def capped(facts: list[Fact]) -> list[Fact]:
    more = [Fact("More", f"{len(facts) - MAX_ITEMS:,} more in receipt.json")]
    return facts[:MAX_ITEMS] + more * (len(facts) > MAX_ITEMS)

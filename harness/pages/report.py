"""A receipt as lines for a terminal, and as Markdown for a pull request."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from harness.evidence.receipt import Receipt
from harness.pages import wording
from harness.pages.wording import Event, Fact, inert, one_line

MAX_ITEMS = 20
MAX_DIFF_LINES = 400
# GitHub refuses a comment of more than 65,536 characters.
MARKDOWN_DIFF_CHARACTERS = 20_000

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
            shown[-1] += f"  (+{wording.count(rest, 'line')})"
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

    def summary(self, receipt: Receipt) -> Iterator[str]:
        verdict = self.paint(receipt.verdict.upper(), wording.tone(receipt.verdict))
        yield f"{verdict} {self.paint(one_line(receipt.task), 'bold')}: " + self.paint(
            one_line(wording.headline(receipt))
        )
        for error in receipt.errors[:MAX_ITEMS]:
            for number, line in enumerate(error.split("\n")[:MAX_ITEMS]):
                yield self.fact(Fact("|" if number else "Error", line, "bad"), 2000)
        trust, *rest = wording.overview(receipt)
        facts = [trust, *_capped(_findings(receipt)), *_checks(receipt), *rest]
        facts += [fact for fact in wording.spending(receipt) if fact.label in ("Agent", "Tokens")]
        if receipt.folder:
            facts.append(Fact("Receipt", str(receipt.folder / "receipt.html")))
        yield from (self.fact(fact, 4096) for fact in facts)

    def everything(self, receipt: Receipt, events: Iterable[Event], patch: bytes) -> Iterator[str]:
        yield from self.summary(receipt)
        files = [Fact(file.status, file.path) for file in receipt.changes.listed]
        yield from self._section("Changes", map(self.fact, files))
        lines = patch.split(b"\n", MAX_DIFF_LINES)
        for line in lines[:-1]:
            text = line[:500].decode(errors="replace").removesuffix("\r")
            yield "  | " + self.paint(text, _DIFF_TONES.get(text[:1], ""))
        if lines[-1]:
            yield "  The rest is in changes.patch."
        yield from self._section("Steps", (line for e in events for line in self.event(e)))
        for title, facts in _details(receipt):
            yield from self._section(title, map(self.fact, facts))

    def _section(self, title: str, lines: Iterable[str]) -> Iterator[str]:
        yield ""
        yield self.paint(title, "bold")
        lines = iter(lines)
        yield next(lines, "  none")
        yield from lines


def markdown(receipt: Receipt, patch: bytes) -> Iterator[str]:
    """Whatever the agent could influence stands in code, where it cannot link, mention or style."""
    yield f"## {receipt.verdict.upper()}: {_code(receipt.task)}\n"
    yield f"{inert(wording.headline(receipt.model_copy(update=_known_ending(receipt))))}\n"
    for fact in wording.overview(receipt):
        text = _code(fact.text) if fact.tone == "bad" else fact.text
        yield f"- **{fact.label}:** {text}"
    errors = [Fact("Error", error) for error in receipt.errors]
    files = [Fact(wording.file_outcome(file), file.path) for file in receipt.changes.listed]
    lists = [("Errors", errors), ("Findings", _findings(receipt)), ("Checks", _checks(receipt))]
    for title, facts in (*lists, ("Changes", files)):
        if facts or title == "Findings":
            yield f"\n### {title}\n"
            yield from [f"- {f.label}: {_code(f.text)}" for f in _capped(facts)] or ["None."]
    if patch:
        text = inert(patch[:MARKDOWN_DIFF_CHARACTERS].decode(errors="replace"))
        cut = len(patch) > MARKDOWN_DIFF_CHARACTERS or len(text) > MARKDOWN_DIFF_CHARACTERS
        text = text[:MARKDOWN_DIFF_CHARACTERS] + "\nThe rest is in changes.patch." * cut
        yield _folded("Patch", text, "diff")
    details = "\n".join(
        line
        for title, facts in _details(receipt)
        for line in (title, *(Painter(False).fact(fact, 200) for fact in _capped(facts)))
    )
    yield _folded("Resources, ownership and isolation", details, "text")
    yield f"\nRun {_code(receipt.run_id)}"


def _known_ending(receipt: Receipt) -> dict[str, str]:
    known = receipt.end_reason in wording.END_REASONS
    return {} if known else {"end_reason": _code(receipt.end_reason)}


def _findings(receipt: Receipt) -> list[Fact]:
    return [
        Fact("Finding", ": ".join(filter(None, [found.kind, found.path, found.detail])), "warn")
        for found in receipt.findings
    ]


def _checks(receipt: Receipt) -> list[Fact]:
    return [
        Fact(
            "Check", f"{c.name}: {c.verdict} ({wording.check_outcome(c)})", wording.tone(c.verdict)
        )
        for c in receipt.checks
    ]


def _details(receipt: Receipt) -> list[tuple[str, list[Fact]]]:
    seen = receipt.isolation
    return [
        ("Tokens and resources", wording.spending(receipt)),
        ("Ownership", wording.ownership(receipt)),
        ("Processes reaped", wording.processes(receipt)),
        ("Network and limits", wording.confinement(receipt)),
        ("Isolation observed", [Fact("seen", text, "good") for text in seen.observed]),
        ("Not observed", [Fact("unknown", text, "warn") for text in seen.not_observed]),
    ]


def _capped(facts: list[Fact]) -> list[Fact]:
    more = [Fact("More", f"{len(facts) - MAX_ITEMS:,} more in receipt.json")]
    return [*islice(facts, MAX_ITEMS), *more * (len(facts) > MAX_ITEMS)]


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = one_line(inert(one_line(text, 300)), 300) or "-"
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _folded(title: str, text: str, language: str) -> str:
    fence = _fence(text, 3)
    body = f"{fence}{language}\n{text.rstrip()}\n{fence}"
    return f"\n<details><summary>{title}</summary>\n\n{body}\n\n</details>"

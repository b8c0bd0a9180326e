"""A receipt as Markdown, for a pull request."""

import re
from collections.abc import Iterator

from harness.evidence.receipt import Receipt
from harness.pages import advice, details, wording
from harness.pages.terminal import Painter, capped, check_facts, finding_facts
from harness.pages.text import inert, one_line
from harness.pages.wording import Fact

# GitHub refuses a comment of more than 65,536 characters.
DIFF_CHARACTERS = 20_000


def markdown(receipt: Receipt, patch: bytes) -> Iterator[str]:
    """Whatever the agent could influence stands in code, where it cannot link, mention or style."""
    yield f"## {receipt.verdict.upper()}: {_code(receipt.task)}\n"
    yield f"{inert(wording.headline(receipt.model_copy(update=_known_ending(receipt))))}\n"
    for fact in wording.overview(receipt):
        text = _code(fact.text) if fact.tone == "bad" else fact.text
        yield f"- **{fact.label}:** {text}"
    errors = [Fact("Error", error) for error in receipt.errors]
    files = [Fact(wording.file_outcome(file), file.path) for file in receipt.changes.listed]
    lists = [
        ("Errors", errors),
        ("Findings", finding_facts(receipt)),
        ("Checks", check_facts(receipt)),
    ]
    for title, facts in (*lists, ("Changes", files)):
        if facts or title == "Findings":
            yield f"\n### {title}\n"
            yield from [f"- {f.label}: {_code(f.text)}" for f in capped(facts)] or ["None."]
    if notes := wording.change_notes(receipt.changes):
        yield "\n### Not in the patch\n"
        yield from (f"- {note.label}: {_code(note.text)}" for note in notes)
    if steps := advice.next_steps(receipt):
        yield "\n### What next\n"
        yield from (f"- {step.purpose}: {_code(step.command)}" for step in steps)
    if patch:
        text = inert(patch[:DIFF_CHARACTERS].decode(errors="replace"))
        cut = len(patch) > DIFF_CHARACTERS or len(text) > DIFF_CHARACTERS
        text = text[:DIFF_CHARACTERS] + "\nThe rest is in the patch." * cut
        yield _folded("Patch", text, "diff")
    detail_text = "\n".join(
        line
        for title, facts in details.sections_as_text(receipt)
        for line in (title, *(Painter(False).fact(fact, 200) for fact in capped(facts)))
    )
    yield _folded("Resources, ownership and isolation", detail_text, "text")
    yield f"\nRun {_code(receipt.run_id)}"


def _known_ending(receipt: Receipt) -> dict[str, str]:
    known = receipt.end_reason in wording.END_REASONS
    return {} if known else {"end_reason": _code(receipt.end_reason)}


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

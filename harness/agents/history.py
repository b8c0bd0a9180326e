"""What the model has been told so far, kept in a form that every provider accepts."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness.agents.base import ToolResult
from harness.agents.loop import Call
from harness.agents.wire.replies import Reply

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_KEPT_OF_OLD_OUTPUT = 400


@dataclass
class Exchange:
    """One reply, and what the model was told after it."""

    reply: Reply
    calls: list[Call]
    results: list[ToolResult] = field(default_factory=list)
    note: str = ""
    keep_reasoning: bool = True

    def size(self) -> int:
        said = len(self.reply.text) + sum(len(str(call.args)) for call in self.calls)
        return 100 + said + sum(len(result.output) for result in self.results)

    def cut_results(self, keep: int) -> None:
        self.results = [replace(r, output=_cut(r.output, keep)) for r in self.results]


class History:
    def __init__(self, prompt: str) -> None:
        self._prompt = prompt.strip() and prompt
        self._ids: set[str] = set()
        self._dropped = 0
        self.exchanges: list[Exchange] = []

    @property
    def prompt(self) -> str:
        prompt = self._prompt or "(The task has no description. Look at the workspace.)"
        if self._dropped:
            prompt += f"\n\n[Your first {self._dropped} steps are left out, to save room.]"
        return prompt

    def add(self, reply: Reply, note: str = "") -> list[Call]:
        """Add a reply, and return its calls, each with an id of its own."""
        calls = [replace(call, id=self._unique(call.id)) for call in reply.calls]
        self.exchanges.append(Exchange(reply, [_repeatable(call) for call in calls], note=note))
        return calls

    def answer(self, results: Sequence[ToolResult]) -> None:
        if results:
            self.exchanges[-1].results = [
                replace(result, output=result.output.strip() and result.output)
                for result in results
            ]

    def shrink(self) -> bool:
        """Halve the history, old output first. False if only the prompt is left."""
        if not self.exchanges:
            return False
        goal = self._size() // 2
        for exchange in self.exchanges:
            # Reasoning is signed along with what came before it, and that is about to change.
            exchange.keep_reasoning = False
        for exchange in self.exchanges[:-1]:
            exchange.cut_results(_KEPT_OF_OLD_OUTPUT)
        size = self._size()
        while size > goal and len(self.exchanges) > 1:
            size -= self._drop_oldest()
        if size > goal:
            last = self.exchanges[0]
            last.cut_results(goal // max(2 * len(last.results), 1))
            if last.size() > goal:
                self._drop_oldest()
        return True

    def _size(self) -> int:
        return sum(exchange.size() for exchange in self.exchanges)

    def _drop_oldest(self) -> int:
        self._dropped += 1
        return self.exchanges.pop(0).size()

    def _unique(self, id: str) -> str:
        number = len(self._ids)
        while id in self._ids or not re.fullmatch(r"[!-~]{1,200}", id):
            number += 1
            id = f"call{number:05}"
        self._ids.add(id)
        return id


def _repeatable(call: Call) -> Call:
    """A malformed call is repeated in a valid form, or the provider refuses every later request."""
    name = call.tool if _NAME.fullmatch(call.tool) else "invalid_tool_name"
    return Call(call.id, name, as_unicode(call.args) if isinstance(call.args, dict) else {})


def as_unicode(value: object) -> Any:
    """A copy of a JSON value, with `?` for each lone surrogate."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _cut(text: str, keep: int) -> str:
    if len(text) <= keep + 40:
        return text
    head, tail = keep // 2, len(text) - keep // 2
    count = len(text[head:tail].encode(errors="replace"))
    return f"{text[:head]}\n[... {count} bytes cut ...]\n{text[tail:]}"

"""What the model has been told so far, kept in a form that every provider accepts."""

import itertools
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
_WITHHELD = (
    "The call was made, but its arguments and output are left out here, since the model's "
    "provider failed on a request that held them."
)


@dataclass
class Exchange:
    """One reply, and what the model was told after it."""

    reply: Reply
    calls: list[Call]
    results: list[ToolResult] = field(default_factory=list)
    note: str = ""
    history_changed: bool = False
    """Whether what came before this reply has been shrunk since, which voids its signatures."""
    withheld: bool = False
    """Whether its arguments and output were blanked, since the provider failed on them."""

    def size(self) -> int:
        """About how many characters it takes in a request."""
        said = self.reply.size + self.reply.reasoning_size
        return 100 + said + sum(len(result.output) for result in self.results)

    def cut_results(self, keep: int) -> None:
        self.results = [replace(r, output=_cut(r.output, keep)) for r in self.results]


class History:
    """The task and the steps taken on it. Shrinking keeps the task and the latest steps."""

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt.strip() and prompt
        self._ids: set[str] = set()
        self._dropped = 0
        self.exchanges: list[Exchange] = []
        self.pin_task = False
        """Whether the task goes in the system message, for a server that drops old messages."""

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
        """Halve the history: old output first, then the oldest steps. False if none is left."""
        if not self.exchanges:
            return False
        goal = self.size() // 2
        dropped, results = self._dropped, [exchange.results for exchange in self.exchanges]
        for exchange in self.exchanges[: -self._count_recent(goal // 2)]:
            exchange.cut_results(_KEPT_OF_OLD_OUTPUT)
        size = self.size()
        # If the last step alone is too large, its output is what must go, not the steps before.
        last = self.exchanges[-1]
        if (before := last.size()) > goal:
            last.cut_results(goal // max(2 * len(last.results), 1))
            size -= before - last.size()
        while size > goal and self.exchanges:
            size -= self._drop_oldest()
        changed = self._dropped > dropped
        for exchange, whole in zip(self.exchanges, results, strict=False):
            exchange.history_changed |= changed
            changed |= exchange.results != whole
        return True

    @property
    def last_step_is_withheld(self) -> bool:
        return bool(self.exchanges) and self.exchanges[-1].withheld

    def withhold_last_step(self) -> bool:
        """Blank the last step's arguments and output. False if there is none left to blank."""
        if not self.exchanges or not self.exchanges[-1].calls or self.last_step_is_withheld:
            return False
        last = self.exchanges[-1]
        last.withheld = True
        last.calls = [replace(call, args={}) for call in last.calls]
        last.results = [replace(result, output=_WITHHELD) for result in last.results]
        return True

    def _count_recent(self, room: int) -> int:
        """How many of the latest steps fit in `room` whole. The last one always counts."""
        sizes = itertools.accumulate(exchange.size() for exchange in reversed(self.exchanges))
        return max(sum(size <= room for size in sizes), 1)

    def size(self) -> int:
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
    return Call(call.id, name, _as_unicode(call.args) if isinstance(call.args, dict) else {})


def _as_unicode(value: object) -> Any:
    """A copy of a JSON value, with `?` for each lone surrogate."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _cut(text: str, keep: int) -> str:
    if len(text) <= keep + 40:
        return text
    head, tail = keep // 2, len(text) - keep // 2
    count = len(text[head:tail].encode(errors="replace"))
    return f"{text[:head]}\n[... {count} bytes cut ...]\n{text[tail:]}"

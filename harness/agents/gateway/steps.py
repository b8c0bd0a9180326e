"""An outside agent's steps, read from what passes through the gateway."""

import time
from collections.abc import Iterator
from typing import Any

from harness.agents.base import Job, ToolResult
from harness.agents.jsontext import as_dicts, as_text
from harness.agents.loop import Call, record_call, record_result
from harness.agents.meter import Meter
from harness.agents.wire.replies import Reply

MAX_NOTICES = 100


class Steps:
    """Journals tool calls from the provider's replies, and results from the agent's requests."""

    def __init__(self, job: Job, meter: Meter) -> None:
        self._job, self.meter = job, meter
        self._waiting: dict[str, tuple[int, Call, float]] = {}
        self._notices = 0
        self._warned: set[str] = set()

    def record_reply(self, reply: Reply, request_bytes: int, api: str) -> None:
        self.meter.record_step(reply, request_bytes, api)
        progress = self._job.progress
        progress.summary = reply.text or progress.summary
        for call in () if reply.is_disowned else reply.calls:
            record_call(self._job, progress.steps, call)
            self._waiting[call.id] = progress.steps, Call(call.id, call.tool, {}), time.monotonic()

    def record_results(self, request: dict[str, Any]) -> None:
        # Newest first, since some servers use the same id in every turn.
        found = [(self._waiting.pop(id, None), result) for id, result in _results(request)[::-1]]
        for waiting, result in reversed(found):
            if waiting:
                step, call, started = waiting
                record_result(self._job, step, call, result, started)

    def notice(self, type: str, /, **fields: object) -> None:
        """Journal an event that the agent can cause at will, up to `MAX_NOTICES` of them."""
        self._notices += 1
        if self._notices <= MAX_NOTICES:
            self._job.journal.event(type, **fields)

    def warn_once(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < MAX_NOTICES:
            self._warned.add(message)
            self._job.journal.event("warning", message=message)

    def close(self) -> None:
        if (left_out := self._notices - MAX_NOTICES) > 0:
            message = f"{left_out} further refused or failed requests were left out of the journal"
            self._job.journal.event("warning", message=message)


def _results(request: dict[str, Any]) -> list[tuple[str, ToolResult]]:
    return [
        (as_text(id), ToolResult(not item.get("is_error"), _plain(content)))
        for id, item, content in _result_items(request)
    ]


def _result_items(request: dict[str, Any]) -> Iterator[tuple[object, dict[str, Any], object]]:
    for message in as_dicts(request.get("messages")):
        if message.get("role") == "tool":
            yield message.get("tool_call_id"), message, message.get("content")
        for block in as_dicts(message.get("content")):
            if block.get("type") == "tool_result":
                yield block.get("tool_use_id"), block, block.get("content")
    for item in as_dicts(request.get("input")):
        if as_text(item.get("type")).endswith("_output"):
            yield item.get("call_id") or item.get("id"), item, item.get("output")


def _plain(content: object) -> str:
    parts = (
        "".join(as_text(part.get(key)) for key in ("text", "stdout", "stderr"))
        or f"[{as_text(part.get('type')) or 'no text'}]"
        for part in as_dicts(content)
    )
    return as_text(content) or "\n".join(parts)

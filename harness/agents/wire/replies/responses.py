"""A reply of OpenAI's Responses."""

from typing import Any

from harness.agents.jsontext import as_dict, as_dicts, as_text
from harness.agents.loop import Call
from harness.agents.wire.faults import read_fault
from harness.agents.wire.replies.base import Pieces, Reply, read_call


class ResponsesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self.items: list[dict[str, Any]] = []
        self._deltas = Pieces()
        """What has come of the item that is still being written."""
        self._thinking = Pieces()

    @property
    def text(self) -> str:
        said = "".join(as_text(part.get("text") or part.get("refusal")) for part in self._parts())
        return said + self._deltas.joined("delta")

    @property
    def reasoning_size(self) -> int:
        done = sum(len(str(item)) for item in self.items if item.get("type") == "reasoning")
        return done + len(self._thinking.joined("delta"))

    @property
    def calls(self) -> list[Call]:
        calls = []
        for item in self.items:
            if (kind := as_text(item.get("type"))).endswith("_call"):
                given = (
                    item[k] for k in ("arguments", "input", "action", "operation") if k in item
                )
                id, name = item.get("call_id") or item.get("id"), item.get("name")
                calls.append(read_call(id, name or kind.removesuffix("_call"), next(given, None)))
        return calls

    def _parts(self) -> list[dict[str, Any]]:
        messages = (item for item in self.items if item.get("type") == "message")
        return [part for message in messages for part in as_dicts(message.get("content"))]

    def _end_item(self) -> None:
        self.is_thinking = False
        self._deltas.clear()
        self._thinking.clear()

    def _take_body(self, body: dict[str, Any]) -> None:
        if "output" in body or "usage" in body:
            self._take_response(body, as_text(body.get("status")) or "completed")

    def _take_response(self, response: dict[str, Any], status: str) -> None:
        self.model = as_text(response.get("model")) or self.model
        self._take_openai_usage(response, "input_tokens", "output_tokens")
        # The items of `output_item.done` are the ones whose reasoning may be passed back.
        if len(output := as_dicts(response.get("output"))) > len(self.items):
            self.items = output
        self._end_item()
        reason = as_dict(response.get("incomplete_details")).get("reason")
        self.stop = "content_filter" if reason == "content_filter" else status
        if any(part.get("type") == "refusal" for part in self._parts()):
            self.stop, self.stop_detail = "refusal", self.text
        if status == "failed":
            self.fault = read_fault(None, response, {})

    def _take_event(self, event: dict[str, Any]) -> None:
        response = as_dict(event.get("response"))
        match as_text(event.get("type")).removeprefix("response."):
            case "created":
                self.model = as_text(response.get("model"))
            case "output_item.added":
                self.is_thinking = as_dict(event.get("item")).get("type") == "reasoning"
            case "output_item.done":
                self.items.append(as_dict(event.get("item")))
                self._end_item()
            case "completed" | "incomplete" | "failed" as status:
                self._take_response(response, status)
            case kind if kind.endswith(".delta"):
                pieces = self._thinking if kind.startswith("reasoning") else self._deltas
                pieces.add(event, "delta")

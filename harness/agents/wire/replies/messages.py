"""A reply of Anthropic's Messages."""

from typing import Any

from harness.agents.jsontext import as_count, as_dict, as_dicts, as_text
from harness.agents.loop import Call
from harness.agents.wire.replies.base import Pieces, Reply, read_call
from harness.agents.wire.tokens import Tokens, stated_cost


class MessagesReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, tuple[dict[str, Any], Pieces]] = {}
        self._usage: dict[str, Any] = {}
        self._stopping = "end_turn"

    @property
    def blocks(self) -> list[dict[str, Any]]:
        return [
            block
            | {field: as_text(block.get(field)) + pieces.joined(field) for field in list(pieces)}
            for block, pieces in self._blocks.values()
        ]

    @property
    def text(self) -> str:
        return "".join(as_text(b.get("text")) for b in self.blocks if b.get("type") == "text")

    @property
    def reasoning_size(self) -> int:
        return sum(len(as_text(b.get(key))) for b in self.blocks for key in ("thinking", "data"))

    @property
    def calls(self) -> list[Call]:
        return [
            read_call(b.get("id"), b.get("name"), b.get("partial_json") or b.get("input"))
            for b in self.blocks
            if b.get("type") in ("tool_use", "server_tool_use", "mcp_tool_use")
        ]

    def _take_body(self, body: dict[str, Any]) -> None:
        self._take_message(body)
        if isinstance(body.get("content"), list):
            self._blocks = dict(enumerate((b, Pieces()) for b in as_dicts(body["content"])))
            self.stop = self._stopping

    def _take_event(self, event: dict[str, Any]) -> None:
        index, delta = as_count(event.get("index")), as_dict(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self._take_message(as_dict(event.get("message")))
            case "content_block_start":
                self._blocks[index] = as_dict(event.get("content_block")), Pieces()
                self.is_thinking = self._blocks[index][0].get("type") == "thinking"
            case "content_block_delta" if index in self._blocks:
                self._blocks[index][1].add(delta, "text", "thinking", "signature", "partial_json")
            case "content_block_stop":
                self.is_thinking = False
            case "message_delta":
                self._take_message(delta | {"usage": event.get("usage")})
            case "message_stop":
                self.stop = self._stopping

    def _take_message(self, message: dict[str, Any]) -> None:
        self.model = as_text(message.get("model")) or self.model
        self._stopping = as_text(message.get("stop_reason")) or self._stopping
        if details := as_dict(message.get("stop_details")):
            said = (as_text(details.get(key)) for key in ("category", "explanation"))
            self.stop_detail = ": ".join(filter(None, said))
        self._usage |= {key: value for key, value in as_dict(message.get("usage")).items() if value}
        self.tokens = Tokens.of_anthropic(self._usage)
        self.cost_usd = stated_cost(self._usage)
        # The top-level counts cover the `message` iterations, and leave out these.
        self.other_passes = [
            Tokens.of_anthropic(iteration)
            for iteration in as_dicts(self._usage.get("iterations"))
            if iteration.get("type") in ("compaction", "advisor_message")
        ]
        if speed := as_text(self._usage.get("speed")):
            self.billing["speed"] = speed

"""Requests to Anthropic's Messages."""

import re
from typing import Any

from harness.agents.history import Exchange, History
from harness.agents.jsontext import as_text
from harness.agents.providers.base import NO_OUTPUT, Provider
from harness.agents.wire.apis import MESSAGES
from harness.agents.wire.faults import Fault, Kind
from harness.agents.wire.replies import MessagesReply


class MessagesProvider(Provider):
    api = MESSAGES

    def _first_defaults(self) -> dict[str, Any]:
        return {"max_tokens": 32_000}

    def adapt(self, fault: Fault) -> str | None:
        """The API requires `max_tokens`, and names a model's maximum only when it is exceeded."""
        allowed = before = self._defaults["max_tokens"]
        if match := re.search(r"max_tokens: \d+ > ([1-9]\d{0,8})", str(fault)):
            allowed = int(match[1])
        elif fault.kind is Kind.CONTEXT and re.search("max_tokens|output tokens", str(fault)):
            allowed = 4096  # Some servers set aside room for all of them.
        if allowed >= before or self._settings.max_output_tokens:
            return None
        self._defaults["max_tokens"] = allowed
        return f"max_tokens is {allowed}"

    def _conversation(self, history: History) -> dict[str, Any]:
        messages: list[dict[str, Any]] = [{"role": "user", "content": [_text(history.prompt)]}]
        for exchange in history.exchanges:
            answers: list[dict[str, Any]] = [
                {
                    "type": "tool_result",
                    "tool_use_id": call.id,
                    "content": result.output or NO_OUTPUT,
                    "is_error": not result.ok,
                }
                for call, result in zip(exchange.calls, exchange.results, strict=True)
            ]
            if exchange.note:
                answers.append(_text(exchange.note))
            messages.append({"role": "assistant", "content": self._assistant_blocks(exchange)})
            messages.append({"role": "user", "content": answers})
        # Each request extends the last one, so all but its end is read from the cache.
        messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        return {
            "system": self._system,
            "messages": messages,
            "tools": self._declared_tools("input_schema"),
        }

    @staticmethod
    def _assistant_blocks(exchange: Exchange) -> list[dict[str, Any]]:
        assert isinstance(exchange.reply, MessagesReply)
        calls = iter(exchange.calls)
        blocks = []
        for block in exchange.reply.blocks:
            if not (kind := as_text(block.get("type"))):
                continue
            if kind == "text" and str(block.get("text") or "").strip():
                blocks.append(_text(str(block["text"])))
            elif kind.endswith("tool_use") and (call := next(calls, None)):
                blocks.append(
                    {"type": "tool_use", "id": call.id, "name": call.tool, "input": call.args}
                )
            # Reasoning is signed along with all that came before it.
            elif not exchange.history_changed and (
                block.get("signature") or kind == "redacted_thinking"
            ):
                blocks.append(block)
        if not blocks or blocks[-1]["type"] not in ("text", "tool_use"):
            blocks.append(_text(NO_OUTPUT))
        return blocks


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}

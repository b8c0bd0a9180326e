"""Requests to OpenAI's Chat Completions, and to the many servers that copy it."""

from typing import Any

from harness.agents.history import Exchange, History
from harness.agents.providers.base import NO_OUTPUT, Provider, arguments_text, result_text
from harness.agents.wire.apis import CHAT
from harness.agents.wire.faults import Fault
from harness.agents.wire.replies import ChatReply

_SEE_ABOVE = "Do the task that the system message gives."


class ChatProvider(Provider):
    api = CHAT
    _sends_stale_signatures = True
    _always_sends_reasoning = False

    def _first_defaults(self) -> dict[str, Any]:
        return {"stream_options": {"include_usage": True}}

    def adapt(self, fault: Fault) -> str | None:
        said = str(fault)
        if "stream_options" in said:
            return self._drop_default("stream_options")
        has_effort = self._settings.effort or "reasoning_effort" in self._defaults
        if "tools with reasoning_effort are not supported" in said and not has_effort:
            self._defaults["reasoning_effort"] = "none"
            return "the effort is 'none', since this model takes tools on this API at no other"
        if "reasoning_content" in said and not self._always_sends_reasoning:
            self._always_sends_reasoning = True
            return "each of the model's messages has reasoning_content, if only an empty one"
        # Through OpenRouter, Anthropic refuses reasoning once the history before it has changed.
        if "signature" in said and self._sends_stale_signatures:
            self._sends_stale_signatures = False
            return "signed reasoning from before the history was shrunk is left out"
        return None

    def _conversation(self, history: History) -> dict[str, Any]:
        system, task = self._system, history.prompt
        if history.pin_task:
            system, task = f"{system}\n\nThe task:\n\n{task}", _SEE_ABOVE
        messages: list[dict[str, Any]] = [
            {"role": "system", "content": system},
            {"role": "user", "content": task},
        ]
        # Once DeepSeek has reasoned, it wants the field on every message, if only as "".
        always = self._always_sends_reasoning or any(
            "reasoning_content" in _reply(exchange).reasoning for exchange in history.exchanges
        )
        for exchange in history.exchanges:
            blank = {"reasoning_content": ""} if always else {}
            messages.append(blank | self._assistant_message(exchange))
            messages += [
                {"role": "tool", "tool_call_id": call.id, "content": result_text(result)}
                for call, result in zip(exchange.calls, exchange.results, strict=True)
            ]
            if exchange.note:
                messages.append({"role": "user", "content": exchange.note})
        functions = self._declared_tools("parameters")
        return {
            "messages": messages,
            "tools": [{"type": "function", "function": function} for function in functions],
        }

    def _assistant_message(self, exchange: Exchange) -> dict[str, Any]:
        reply = _reply(exchange)
        message = {"role": "assistant", "content": reply.text or None, **reply.reasoning}
        if exchange.history_changed and not self._sends_stale_signatures:
            message.pop("reasoning_details", None)
        if not exchange.calls:
            return message | {"content": reply.text or NO_OUTPUT}
        extras = reply.call_extras
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.tool, "arguments": arguments_text(call)},
            }
            | ({"extra_content": extras[index]} if index in extras else {})
            for index, call in enumerate(exchange.calls)
        ]
        return message


def _reply(exchange: Exchange) -> ChatReply:
    assert isinstance(exchange.reply, ChatReply)
    return exchange.reply

"""A history as a request to each provider, sent with its maker's SDK."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from harness.agents import tools
from harness.agents.history import Exchange, History, as_unicode
from harness.agents.wire import faults
from harness.agents.wire.endpoint import Endpoint
from harness.agents.wire.faults import Fault, Kind, read_fault
from harness.agents.wire.replies import ChatReply, MessagesReply, Reply
from harness.agents.wire.streams import EVENT_STREAM, read_body, read_events
from harness.errors import describe

_NO_OUTPUT = "(no output)"


class Provider(ABC):
    reply_type: type[Reply]

    def __init__(self, endpoint: Endpoint, sdk: Any, client_type: Any) -> None:
        self._model = endpoint.model
        self._status_error = sdk.APIStatusError
        self._client = client_type(
            api_key=endpoint.key,
            base_url=endpoint.base_url,
            max_retries=0,  # The loop retries, since it knows the deadline and keeps the journal.
            timeout=sdk.Timeout(faults.SILENCE_S, connect=20),
            # A redirect would carry the key to a host that nobody named.
            http_client=sdk.DefaultAsyncHttpxClient(follow_redirects=False),
        )

    @abstractmethod
    def request(self, system: str, history: History, offered: Sequence[str]) -> dict[str, Any]: ...

    @abstractmethod
    def _resource(self) -> Any: ...

    def adapt(self, fault: Fault) -> bool:
        """Learn from a refusal. True if the next request will differ."""
        return False

    async def send(self, request: dict[str, Any]) -> Reply:
        """One attempt. Whatever goes wrong is the reply's `failure`."""
        reply = self.reply_type()
        create = self._resource().with_streaming_response.create
        try:
            async with create(model=self._model, stream=True, **as_unicode(request)) as response:
                if EVENT_STREAM in response.headers.get("content-type", ""):
                    async for _, data in read_events(response.iter_bytes()):
                        reply.take(data)
                else:
                    reply.take(await read_body(response.iter_bytes()), whole=True)
        except self._status_error as error:
            reply.fault = read_fault(error.status_code, error.body, error.response.headers)
        except Fault as fault:
            reply.fault = fault
        except Exception as error:  # Once a body is being read, the SDKs wrap no errors.
            if not reply.stop and not reply.fault:
                cause = describe(error.__cause__ or error)
                reply.fault = Fault(Kind.TRANSIENT, f"the connection failed ({cause})")
        return reply

    async def close(self) -> None:
        await self._client.close()


class OpenAIChat(Provider):
    reply_type = ChatReply

    def __init__(self, endpoint: Endpoint) -> None:
        import openai

        super().__init__(endpoint, openai, openai.AsyncOpenAI)
        self._options = {"stream_options": {"include_usage": True}}

    def _resource(self) -> Any:
        return self._client.chat.completions

    def adapt(self, fault: Fault) -> bool:
        return "stream_options" in str(fault) and bool(self._options.pop("stream_options", None))

    def request(self, system: str, history: History, offered: Sequence[str]) -> dict[str, Any]:
        messages: list[dict[str, Any]] = [
            {"role": "system", "content": system},
            {"role": "user", "content": history.prompt},
        ]
        for exchange in history.exchanges:
            messages.append(self._said(exchange))
            for call, result in zip(exchange.calls, exchange.results, strict=True):
                content = ("" if result.ok else "Error: ") + (result.output or _NO_OUTPUT)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
            if exchange.note:
                messages.append({"role": "user", "content": exchange.note})
        declared = [
            {"type": "function", "function": _declare(name, "parameters")} for name in offered
        ]
        return {"messages": messages, "tools": declared, **self._options}

    @staticmethod
    def _said(exchange: Exchange) -> dict[str, Any]:
        reply = exchange.reply
        assert isinstance(reply, ChatReply)
        message: dict[str, Any] = {"role": "assistant", "content": reply.text or None}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning if exchange.keep_reasoning else ""
        if not exchange.calls:
            return message | {"content": reply.text or _NO_OUTPUT}
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": call.tool,
                    "arguments": json.dumps(call.args, ensure_ascii=False),
                },
            }
            | ({"extra_content": reply.extras[index]} if index in reply.extras else {})
            for index, call in enumerate(exchange.calls)
        ]
        return message


class AnthropicMessages(Provider):
    reply_type = MessagesReply

    def __init__(self, endpoint: Endpoint) -> None:
        import anthropic

        super().__init__(endpoint, anthropic, anthropic.AsyncAnthropic)
        self._max_tokens = 32_000

    def _resource(self) -> Any:
        return self._client.messages

    def adapt(self, fault: Fault) -> bool:
        """The API requires `max_tokens`, and names a model's maximum only when it is exceeded."""
        before = self._max_tokens
        if match := re.search(r"max_tokens: \d+ > ([1-9]\d{0,8})", str(fault)):
            self._max_tokens = min(int(match[1]), before)
        elif fault.kind is Kind.CONTEXT and re.search("max_tokens|output tokens", str(fault)):
            self._max_tokens = min(4096, before)  # Some servers set aside room for all of them.
        return self._max_tokens < before

    def request(self, system: str, history: History, offered: Sequence[str]) -> dict[str, Any]:
        messages: list[dict[str, Any]] = [{"role": "user", "content": [_text(history.prompt)]}]
        for exchange in history.exchanges:
            told: list[dict[str, Any]] = [
                {
                    "type": "tool_result",
                    "tool_use_id": call.id,
                    "content": result.output or _NO_OUTPUT,
                    "is_error": not result.ok,
                }
                for call, result in zip(exchange.calls, exchange.results, strict=True)
            ]
            if exchange.note:
                told.append(_text(exchange.note))
            messages.append({"role": "assistant", "content": self._said(exchange)})
            messages.append({"role": "user", "content": told})
        # Each request extends the last one, so all but its end is read from the cache.
        messages[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        return {
            "system": system,
            "messages": messages,
            "tools": [_declare(name, "input_schema") for name in offered],
            "max_tokens": self._max_tokens,
        }

    @staticmethod
    def _said(exchange: Exchange) -> list[dict[str, Any]]:
        assert isinstance(exchange.reply, MessagesReply)
        calls = iter(exchange.calls)
        blocks = []
        for block in exchange.reply.blocks:
            kind = str(block.get("type"))
            if kind == "text" and str(block.get("text") or "").strip():
                blocks.append(_text(str(block["text"])))
            elif kind.endswith("tool_use") and (call := next(calls, None)):
                blocks.append(
                    {"type": "tool_use", "id": call.id, "name": call.tool, "input": call.args}
                )
            elif exchange.keep_reasoning and (
                block.get("signature") or kind == "redacted_thinking"
            ):
                blocks.append(block)
        if not blocks or blocks[-1]["type"] not in ("text", "tool_use"):
            blocks.append(_text(_NO_OUTPUT))
        return blocks


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _declare(name: str, schema_key: str) -> dict[str, Any]:
    description, schema = tools.declare(name)
    return {"name": name, "description": description, schema_key: schema}


def connect(endpoint: Endpoint) -> Provider:
    return OpenAIChat(endpoint) if endpoint.provider == "openai" else AnthropicMessages(endpoint)

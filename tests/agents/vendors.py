"""Loopback servers with each vendor's own rules, formats and errors.

The rules come from OpenAI's and Anthropic's SDKs, OpenRouter's AI SDK provider, Ollama's source,
and the errors that users of DeepSeek, Gemini and vLLM have reported. Each server counts four bytes
as a token, and has a context window of `window` tokens.
"""

import hashlib
import json
from dataclasses import replace

from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params

from tests.agents import wire
from tests.agents.provider import Fail, Provider, Say


def tokens_of(body):
    return len(json.dumps(body)) // 4


def require_known_fields(body, parameters):
    known = parameters.__required_keys__ | parameters.__optional_keys__
    assert set(body) <= known, f"Unknown parameter: {set(body) - known}"


class Vendor(Provider):
    maker, model, apis = "openai", "", ("completions",)

    def __init__(self, *replies, window=1_000_000, **options):
        super().__init__(*replies, **options)
        self.window, self.overflows = window, 0
        self.reasoning = {}
        """By the id of a reply's first call, the reasoning that must come back with it."""

    def answer(self, api, request):
        if api not in self.apis:
            return Fail(404, body={"detail": "Not Found"})
        if refusal := self.refuse(api, request.body):
            return refusal
        tokens = self.count(request.body)
        if tokens > self.window:
            self.overflows += 1
            return self.overflow(tokens)
        reply = super().answer(api, request)
        return replace(reply, usage=(tokens, 20, 0)) if isinstance(reply, Say) else reply

    def refuse(self, api, body):
        """An error that a correct client may meet."""

    def count(self, body):
        return tokens_of(body)

    def overflow(self, tokens):
        message = (
            f"This model's maximum context length is {self.window} tokens. However, you "
            f"requested {tokens} tokens."
        )
        return Fail(400, message, "invalid_request_error")


class ChatVendor(Vendor):
    def reasoning_deltas(self, thinking):
        return []

    def reasoning_fields(self, thinking):
        return {}

    def render(self, api, say, body, number):
        whole, events = wire.render(api, replace(say, thinking=""), body, number)
        message, fields = whole["choices"][0]["message"], self.reasoning_fields(say.thinking)
        message |= fields
        deltas = self.reasoning_deltas(say.thinking)
        events[1:1] = [events[0] | {"choices": [{"index": 0, "delta": d}]} for d in deltas]
        for made in message.get("tool_calls", [])[:1]:
            self.reasoning[made["id"]] = fields
        return whole, events

    def check(self, api, body, headers):
        super().check(api, body, headers)
        for message in body["messages"]:
            for made in message.get("tool_calls", [])[:1]:
                sent = {k: v for k, v in message.items() if k.startswith("reasoning")}
                assert sent == self.reasoning[made["id"]], "the reasoning must be passed back"


class OpenAIResponses(Vendor):
    model, apis = "gpt-6.2-sol", ("responses",)

    def render(self, api, say, body, number):
        whole, events = wire.render(api, say, body, number)
        for item, following in zip(whole["output"], whole["output"][1:], strict=False):
            if item["type"] == "reasoning":
                self.reasoning[following["id"]] = item
        return whole, events

    def check(self, api, body, headers):
        super().check(api, body, headers)
        require_known_fields(body, response_create_params.ResponseCreateParamsStreaming)
        assert body["store"] is False and "previous_response_id" not in body
        for tool in body["tools"]:
            assert tool["name"] and tool["strict"] is False, "strict needs every argument"
        items = body["input"]
        for before, item in zip([{}, *items], [*items, {}], strict=True):
            expected = self.reasoning.get(item.get("id"))
            sent = before if before.get("type") == "reasoning" else None
            assert sent == expected, "a reasoning item and the item that it led to go together"

    def overflow(self, tokens):
        message = "Your input exceeds the context window of this model."
        return Fail(400, body={"error": {"message": message, "code": "context_length_exceeded"}})


class OpenAIChat(ChatVendor):
    """A proxy in front of a current model, with no Responses route."""

    model = "gpt-6-luna"

    def refuse(self, api, body):
        if body.get("tools") and body.get("reasoning_effort") != "none":
            message = (
                f"Function tools with reasoning_effort are not supported for {self.model} in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set "
                "reasoning_effort to 'none'."
            )
            return Fail(400, message, "invalid_request_error")

    def check(self, api, body, headers):
        super().check(api, body, headers)
        require_known_fields(body, completion_create_params.CompletionCreateParamsStreaming)
        assert "max_tokens" not in body, "Use 'max_completion_tokens' instead"


class Anthropic(Vendor):
    maker, model, apis = "anthropic", "claude-sonnet-5-5", ("messages",)

    @staticmethod
    def digest(messages):
        text = json.dumps(messages).replace(', "cache_control": {"type": "ephemeral"}', "")
        return hashlib.sha256(text.encode()).hexdigest()

    def render(self, api, say, body, number):
        if say.thinking:
            self.reasoning[f"call_{number}_0"] = self.digest(body["messages"])
        return wire.render(api, say, body, number)

    def check(self, api, body, headers):
        super().check(api, body, headers)
        require_known_fields(body, message_create_params.MessageCreateParamsStreaming)
        for index, message in enumerate(body["messages"]):
            ids = [block["id"] for block in message["content"] if block["type"] == "tool_use"]
            if ids and ids[0] in self.reasoning:
                unchanged = self.reasoning[ids[0]] == self.digest(body["messages"][:index])
                has_thinking = message["content"][0]["type"] == "thinking"
                assert has_thinking == unchanged, "thinking is bound to the messages before it"

    def overflow(self, tokens):
        message = f"prompt is too long: {tokens} tokens > {self.window} maximum"
        return Fail(400, message, "invalid_request_error")


class OpenRouter(ChatVendor):
    model = "anthropic/claude-sonnet-5.5"
    BLOCK = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}  # noqa: RUF012
    SEALED = {"type": "reasoning.encrypted", "index": 1, "data": "c2VhbGVk"}  # noqa: RUF012

    def reasoning_deltas(self, thinking):
        texts = [
            {"reasoning": piece, "reasoning_details": [self.BLOCK | {"text": piece}]}
            for piece in wire.pieces(thinking)
        ]
        ends = [self.BLOCK | {"signature": wire.SIGNATURE}, self.SEALED]
        return [*texts, *({"reasoning_details": [end]} for end in ends)] if thinking else []

    def reasoning_fields(self, thinking):
        block = self.BLOCK | {"text": thinking, "signature": wire.SIGNATURE}
        return (
            {"reasoning": thinking, "reasoning_details": [block, self.SEALED]} if thinking else {}
        )

    def render(self, api, say, body, number):
        return super().render(api, replace(say, more_usage={"cost": 0.25}), body, number)

    def overflow(self, tokens):
        raw = {"error": {"message": f"prompt is too long: {tokens} tokens > {self.window} maximum"}}
        metadata = {"raw": json.dumps(raw), "provider_name": "Anthropic"}
        error = {"message": "Provider returned error", "code": 400, "metadata": metadata}
        return Fail(400, body={"error": error})


class DeepSeek(ChatVendor):
    model = "deepseek-v4-pro"

    def reasoning_deltas(self, thinking):
        return [{"content": None, "reasoning_content": p} for p in ["", *wire.pieces(thinking)]]

    def reasoning_fields(self, thinking):
        return {"reasoning_content": thinking}


class Gemini(ChatVendor):
    model = "gemini-3.5-flash"
    SIGNED = {"google": {"thought_signature": wire.SIGNATURE}}  # noqa: RUF012

    def render(self, api, say, body, number):
        thoughts = {"total_tokens": sum(say.usage[:2]) + 100}
        whole, events = super().render(api, replace(say, more_usage=thoughts), body, number)
        # Each call comes whole, with no index of its own, and only the first is signed.
        calls = whole["choices"][0]["message"].get("tool_calls", [])
        for made in calls[:1]:
            made["extra_content"] = self.SIGNED
        events = [event for event in events if "'tool_calls': [" not in str(event)]
        deltas = [{"index": 0, "delta": {"tool_calls": [made]}} for made in calls]
        events[1:1] = [events[0] | {"choices": [delta]} for delta in deltas]
        return whole, events

    def check(self, api, body, headers):
        super().check(api, body, headers)
        assert "store" not in body, 'Unknown name "store"'
        for message in body["messages"]:
            for made in message.get("tool_calls", [])[:1]:
                assert made["extra_content"] == self.SIGNED, "missing a thought_signature"

    def overflow(self, tokens):
        message = (
            f"The input token count ({tokens}) exceeds the maximum number of tokens allowed "
            f"({self.window})."
        )
        error = {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}
        return Fail(400, body=[{"error": error}])


class VLLM(ChatVendor):
    model = "Qwen/Qwen3-Coder"

    @property
    def models(self):
        return [
            {"id": "other", "max_model_len": 1},
            {"id": self.model, "max_model_len": self.window},
        ]

    def reasoning_deltas(self, thinking):
        return [{"reasoning": piece} for piece in wire.pieces(thinking)]

    def reasoning_fields(self, thinking):
        return {"reasoning": thinking} if thinking else {}


class Ollama(VLLM):
    """It never refuses a long request. It keeps the system messages, and the latest that fit."""

    model, models = "qwen3:8b", [{"id": "qwen3:8b"}]
    fingerprint = "fp_ollama"

    def kept(self, body):
        system, *rest = body["messages"]
        while len(rest) > 1 and tokens_of(body | {"messages": [system, *rest]}) > self.window:
            rest.pop(0)
        return body | {"messages": [system, *rest]}

    def count(self, body):
        return min(tokens_of(self.kept(body)), self.window)

    def check(self, api, body, headers):
        super().check(api, body, headers)
        assert "max_completion_tokens" not in body, "it would be ignored"

    def render(self, api, say, body, number):
        whole, events = super().render(api, say, body, number)
        mark = {"system_fingerprint": self.fingerprint}
        return whole | mark, [event | mark for event in events[:-1]] + events[-1:]


VENDORS = [OpenAIResponses, OpenAIChat, Anthropic, OpenRouter, DeepSeek, Gemini, VLLM, Ollama]

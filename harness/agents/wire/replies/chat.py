"""A reply of OpenAI's Chat Completions, and of the many servers that copy it."""

import json
from typing import Any

from harness.agents.jsontext import as_count, as_dict, as_dicts, as_text
from harness.agents.loop import Call
from harness.agents.wire.faults import read_fault
from harness.agents.wire.replies.base import Pieces, Reply, read_call

_REASONING = ("reasoning_content", "reasoning")


class ChatReply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._message = Pieces()
        self._calls: list[Pieces] = []
        self._open: dict[int, int] = {}
        self._details: list[dict[str, Any]] = []
        self._extra: object = None
        self.call_extras: dict[int, object] = {}
        """For each tool call, the `extra_content` in which Gemini signs its reasoning."""
        self.from_ollama = False
        self._done = False

    @property
    def ended(self) -> bool:
        return self._done  # The usage comes after the stop reason.

    @property
    def text(self) -> str:
        return self._message.joined("content") + self._message.joined("refusal")

    @property
    def reasoning(self) -> dict[str, Any]:
        """The message's fields of reasoning, under the names that this server gave them."""
        texts = {name: self._message.joined(name) for name in _REASONING if name in self._message}
        opaque = {"reasoning_details": self._details, "extra_content": self._extra}
        return texts | {name: value for name, value in opaque.items() if value}

    @property
    def reasoning_size(self) -> int:
        # The fields repeat each other, so only the longest counts.
        return max((len(str(value)) for value in self.reasoning.values()), default=0)

    @property
    def calls(self) -> list[Call]:
        return [
            read_call(call.joined("id"), call.joined("name"), call.joined("arguments"))
            for call in self._calls
        ]

    def take(self, data: bytes, *, whole: bool = False) -> dict[str, Any]:
        self._done |= data == b"[DONE]"
        if self._done and (self.text or self._calls):
            self.stop = self.stop or "stop"  # Some servers never give a finish_reason.
        event = super().take(data, whole=whole)
        if self.stop == "stop" and (refusal := self._message.joined("refusal")):
            self.stop, self.stop_detail = "refusal", refusal
        return event

    def _take_body(self, body: dict[str, Any]) -> None:
        self._take_event(body)
        if choices := as_dicts(body.get("choices")):
            message = as_dict(choices[0].get("message"))
            calls = as_dicts(message.get("tool_calls"))
            numbered = [call | {"index": index} for index, call in enumerate(calls)]
            self._take_delta(message | {"tool_calls": numbered})
            self._details = as_dicts(message.get("reasoning_details"))
            self.stop = self.stop or "stop"

    def _take_event(self, event: dict[str, Any]) -> None:
        self.model = as_text(event.get("model")) or self.model
        self.from_ollama |= event.get("system_fingerprint") == "fp_ollama"
        self._take_openai_usage(event, "prompt_tokens", "completion_tokens")
        for choice in as_dicts(event.get("choices")):
            if not choice.get("index"):
                self._take_delta(as_dict(choice.get("delta")))
                self.stop = as_text(choice.get("finish_reason")) or self.stop
                if choice.get("error"):
                    self.fault = read_fault(None, choice, {})

    def _take_delta(self, delta: dict[str, Any]) -> None:
        self._message.add(delta, "content", "refusal", *_REASONING)
        self._extra = delta.get("extra_content") or self._extra
        for detail in as_dicts(delta.get("reasoning_details")):
            self._take_detail(detail)
        for part in as_dicts(delta.get("tool_calls")):
            index, id = as_count(part.get("index")), as_text(part.get("id"))
            function = as_dict(part.get("function"))
            # Some servers give every call the index 0, and tell them apart only by id.
            if index not in self._open or (
                id and function.get("name") and id != self._calls[self._open[index]].joined("id")
            ):
                self._open[index] = len(self._calls)
                self._calls.append(Pieces())
                self._calls[-1].add(part, "id")
            call = self._calls[self._open[index]]
            if not isinstance(function.get("arguments"), str | None):
                function = function | {"arguments": json.dumps(function["arguments"])}
            if function.get("name") != call.joined("name"):
                call.add(function, "name")
            call.add(function, "arguments")
            if "extra_content" in part:
                self.call_extras[self._open[index]] = part["extra_content"]

    def _take_detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a block of text in pieces, and its signature covers the whole."""
        last = self._details[-1] if self._details else {}
        continues = (
            detail.get("type") == last.get("type") == "reasoning.text"
            and detail.get("index") == last.get("index")
            and not last.get("signature")
        )
        if continues:
            text = as_text(last.get("text")) + as_text(detail.get("text"))
            last |= {name: value for name, value in detail.items() if value} | {"text": text}
        else:
            self._details.append(dict(detail))

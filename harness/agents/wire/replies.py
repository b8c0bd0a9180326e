"""One model reply, put together from the events of its stream or from a whole body."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any

from harness.agents import jsontext
from harness.agents.base import Job
from harness.agents.jsontext import as_count, as_dict, as_dicts, as_text
from harness.agents.loop import Call
from harness.agents.wire.faults import Fault, Kind, read_fault

BYTES_PER_TOKEN = 4


class Reply(ABC):
    def __init__(self) -> None:
        self.model = ""
        self.stop = ""
        """Why the model stopped. Empty until the reply is complete."""
        self.fault: Fault | None = None
        self.input_tokens = self.output_tokens = self.cached_tokens = 0

    @property
    @abstractmethod
    def text(self) -> str: ...

    @property
    @abstractmethod
    def calls(self) -> list[Call]: ...

    @abstractmethod
    def _take_event(self, event: dict[str, Any]) -> None: ...

    @abstractmethod
    def _take_body(self, body: dict[str, Any]) -> None: ...

    def take(self, data: bytes, *, whole: bool = False) -> dict[str, Any]:
        """Take in one event's data, or a whole body, and return it parsed."""
        try:
            event = as_dict(jsontext.loads(data))
        except ValueError:
            return {}
        if event.get("error") or event.get("type") == "error":
            self.fault = read_fault(None, event, {})
        elif whole:
            self._take_body(event)
        else:
            self._take_event(event)
        return event

    @property
    def failure(self) -> Fault | None:
        """Once there is no more to read: what went wrong, if anything did."""
        if self.fault or self.stop:
            return self.fault
        return Fault(Kind.TRANSIENT, "the reply broke off, or is not in this API's format")

    def record(self, job: Job, request_bytes: int) -> None:
        """Count this reply as a step, and journal it.

        Tokens that the provider did not report are estimated, so that the limit still holds.
        """
        self.input_tokens = self.input_tokens or request_bytes // BYTES_PER_TOKEN
        if not self.output_tokens or not self.stop:
            written = len(self.text) + sum(len(str(call.args)) for call in self.calls)
            self.output_tokens = max(self.output_tokens, written // BYTES_PER_TOKEN)
        self.charge(job)
        job.progress.steps += 1
        job.journal.event(
            "model_turn",
            step=job.progress.steps,
            text=self.text,
            model=self.model,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cached_tokens=self.cached_tokens,
        )

    def charge(self, job: Job) -> None:
        usage = job.progress.usage
        usage.model_calls += 1
        usage.input_tokens += self.input_tokens
        usage.output_tokens += self.output_tokens
        usage.cached_tokens += self.cached_tokens

    def _take_openai_usage(self, usage: object, read: str, written: str) -> None:
        if usage := as_dict(usage):
            self.input_tokens = as_count(usage.get(read))
            self.output_tokens = as_count(usage.get(written))
            details = as_dict(usage.get(f"{read}_details"))
            self.cached_tokens = as_count(details.get("cached_tokens"))


def _call(id: object, name: object, arguments: object) -> Call:
    id, name = as_text(id), as_text(name)
    if not isinstance(arguments, str):
        return Call(id, name, {} if arguments is None else arguments)
    try:
        return Call(id, name, jsontext.loads(arguments.strip() or "{}"))
    except ValueError as error:
        return Call(id, name, arguments, f"Nothing ran: the arguments are not JSON ({error}).")


class _Pieces(defaultdict[str, list[str]]):
    """Strings that arrive a few characters at a time, by field."""

    def __init__(self) -> None:
        super().__init__(list)

    def add(self, source: dict[str, Any], *fields: str) -> None:
        for field in fields:
            if as_text(source.get(field)):
                self[field].append(source[field])

    def joined(self, field: str) -> str:
        return "".join(self.get(field, ()))


class ChatReply(Reply):
    """OpenAI's Chat Completions."""

    def __init__(self) -> None:
        super().__init__()
        self._message = _Pieces()
        self._calls: list[_Pieces] = []
        self._open: dict[int, int] = {}
        self.extras: dict[int, object] = {}
        """By call, the opaque `extra_content` that some servers need to be given back."""

    @property
    def text(self) -> str:
        return self._message.joined("content") + self._message.joined("refusal")

    @property
    def reasoning(self) -> str:
        return self._message.joined("reasoning_content")

    @property
    def calls(self) -> list[Call]:
        return [
            _call(call.joined("id"), call.joined("name"), call.joined("arguments"))
            for call in self._calls
        ]

    def take(self, data: bytes, *, whole: bool = False) -> dict[str, Any]:
        if data == b"[DONE]" and (self._message or self._calls):
            self.stop = self.stop or "stop"  # Some servers never give a finish_reason.
        return super().take(data, whole=whole)

    def _take_body(self, body: dict[str, Any]) -> None:
        self._take_event(body)
        if choices := as_dicts(body.get("choices")):
            message = as_dict(choices[0].get("message"))
            calls = as_dicts(message.get("tool_calls"))
            numbered = [call | {"index": index} for index, call in enumerate(calls)]
            self._take_delta(message | {"tool_calls": numbered})
            self.stop = self.stop or "stop"

    def _take_event(self, event: dict[str, Any]) -> None:
        self.model = as_text(event.get("model")) or self.model
        self._take_openai_usage(event.get("usage"), "prompt_tokens", "completion_tokens")
        for choice in as_dicts(event.get("choices")):
            if not choice.get("index"):
                self._take_delta(as_dict(choice.get("delta")))
                self.stop = as_text(choice.get("finish_reason")) or self.stop

    def _take_delta(self, delta: dict[str, Any]) -> None:
        self._message.add(delta, "content", "refusal", "reasoning_content")
        for part in as_dicts(delta.get("tool_calls")):
            index, id = as_count(part.get("index")), as_text(part.get("id"))
            function = as_dict(part.get("function"))
            # Some servers give every call the index 0, and tell them apart only by id.
            if index not in self._open or (
                id and function.get("name") and id != self._calls[self._open[index]].joined("id")
            ):
                self._open[index] = len(self._calls)
                self._calls.append(_Pieces())
                self._calls[-1].add(part, "id")
            call = self._calls[self._open[index]]
            if not isinstance(function.get("arguments"), str | None):
                function = function | {"arguments": json.dumps(function["arguments"])}
            if function.get("name") != call.joined("name"):
                call.add(function, "name")
            call.add(function, "arguments")
            if "extra_content" in part:
                self.extras[self._open[index]] = part["extra_content"]


class MessagesReply(Reply):
    """Anthropic's Messages."""

    def __init__(self) -> None:
        super().__init__()
        self._blocks: dict[int, tuple[dict[str, Any], _Pieces]] = {}
        self._usage: dict[str, int] = {}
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
    def calls(self) -> list[Call]:
        return [
            _call(b.get("id"), b.get("name"), b.get("partial_json") or b.get("input"))
            for b in self.blocks
            if b.get("type") in ("tool_use", "server_tool_use", "mcp_tool_use")
        ]

    def _take_body(self, body: dict[str, Any]) -> None:
        self._take_message(body)
        if isinstance(body.get("content"), list):
            self._blocks = dict(enumerate((b, _Pieces()) for b in as_dicts(body["content"])))
            self.stop = self._stopping

    def _take_event(self, event: dict[str, Any]) -> None:
        index, delta = as_count(event.get("index")), as_dict(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self._take_message(as_dict(event.get("message")))
            case "content_block_start":
                self._blocks[index] = as_dict(event.get("content_block")), _Pieces()
            case "content_block_delta" if index in self._blocks:
                self._blocks[index][1].add(delta, "text", "thinking", "signature", "partial_json")
            case "message_delta":
                self._take_message(delta | {"usage": event.get("usage")})
            case "message_stop":
                self.stop = self._stopping

    def _take_message(self, message: dict[str, Any]) -> None:
        self.model = as_text(message.get("model")) or self.model
        self._stopping = as_text(message.get("stop_reason")) or self._stopping
        self._usage |= {k: v for k, v in as_dict(message.get("usage")).items() if as_count(v)}
        self.cached_tokens = self._usage.get("cache_read_input_tokens", 0)
        fresh = sum(self._usage.get(k, 0) for k in ("input_tokens", "cache_creation_input_tokens"))
        self.input_tokens = fresh + self.cached_tokens
        self.output_tokens = self._usage.get("output_tokens", 0)


class ResponsesReply(Reply):
    """OpenAI's Responses."""

    def __init__(self) -> None:
        super().__init__()
        self._items: list[dict[str, Any]] = []
        self._unfinished = _Pieces()

    @property
    def text(self) -> str:
        messages = (item for item in self._items if item.get("type") == "message")
        parts = (part for message in messages for part in as_dicts(message.get("content")))
        return "".join(as_text(p.get("text")) for p in parts) + self._unfinished.joined("delta")

    @property
    def calls(self) -> list[Call]:
        calls = []
        for item in self._items:
            if (kind := as_text(item.get("type"))).endswith("_call"):
                given = (
                    item[k] for k in ("arguments", "input", "action", "operation") if k in item
                )
                id, name = item.get("call_id") or item.get("id"), item.get("name")
                calls.append(_call(id, name or kind.removesuffix("_call"), next(given, None)))
        return calls

    def _take_body(self, body: dict[str, Any]) -> None:
        self.model = as_text(body.get("model")) or self.model
        self._take_openai_usage(body.get("usage"), "input_tokens", "output_tokens")
        self._items = as_dicts(body.get("output")) or self._items
        self._unfinished.clear()
        if "output" in body or "usage" in body:
            self.stop = as_text(body.get("status")) or "completed"

    def _take_event(self, event: dict[str, Any]) -> None:
        response = as_dict(event.get("response"))
        match as_text(event.get("type")).removeprefix("response."):
            case "created":
                self.model = as_text(response.get("model"))
            case "output_item.done":
                self._items.append(as_dict(event.get("item")))
                self._unfinished.clear()
            case "completed" | "incomplete" as status:
                self._take_body(response)
                self.stop = status
            case "failed":
                self._take_body(response)
                self.fault = read_fault(None, response, {})
            case kind if kind.endswith(".delta"):
                self._unfinished.add(event, "delta")

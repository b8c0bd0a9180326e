"""What the replies of all APIs have in common."""

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any

from harness.agents import jsontext
from harness.agents.jsontext import as_dict, as_text
from harness.agents.loop import Call
from harness.agents.wire.faults import Fault, Kind, read_fault
from harness.agents.wire.tokens import Tokens, stated_cost

# Stop reasons after which none of the reply may be used. Gemini adds a colon and a detail.
_FAILED_STOPS = {
    "refusal": Kind.DECLINED,
    "content_filter": Kind.DECLINED,
    "function_call_filter": Kind.GARBLED,
    "schema_enforcement_failed": Kind.GARBLED,
    "insufficient_system_resource": Kind.TRANSIENT,
    "error": Kind.TRANSIENT,
    "abort": Kind.TRANSIENT,
    "cancelled": Kind.TRANSIENT,
}
_CUT_OFF_STOPS = (
    "length",
    "max_tokens",
    "max_output_tokens",
    "incomplete",
    "pause_turn",
    "compaction",
    "server_timeout",
    "model_context_window_exceeded",
)


class Reply(ABC):
    """One reply. Feed it to `take` as it arrives, and read `failure` when no more comes."""

    def __init__(self) -> None:
        self.model = ""
        self.stop = ""
        """Why the model stopped. Empty until the reply is complete."""
        self.stop_detail = ""
        self.is_thinking = False
        """Whether the model has begun reasoning that the provider need not stream."""
        self.fault: Fault | None = None
        self.tokens = Tokens()
        self.other_passes: list[Tokens] = []
        """Work that the provider bills besides the reply itself, such as a compaction."""
        self.cost_usd: float | None = None
        """The provider's own figure."""
        self.billing: dict[str, str] = {}
        """What else the price depends on, such as the service tier."""

    @property
    @abstractmethod
    def text(self) -> str: ...

    @property
    @abstractmethod
    def calls(self) -> list[Call]: ...

    @property
    @abstractmethod
    def reasoning_size(self) -> int:
        """Characters of reasoning so far, readable or encrypted."""

    @abstractmethod
    def _take_event(self, event: dict[str, Any]) -> None: ...

    @abstractmethod
    def _take_body(self, body: dict[str, Any]) -> None: ...

    def take(self, data: bytes, *, whole: bool = False) -> dict[str, Any]:
        """Take in one event's data, or a whole body, and return it parsed."""
        try:
            parsed = jsontext.loads(data)
        except jsontext.TooLarge as error:
            self.fault = Fault(Kind.GARBLED, f"the reply was not read: {error}")
            return {}
        except ValueError:
            return {}
        event = as_dict(parsed[0] if isinstance(parsed, list) and parsed else parsed)
        if event.get("error") or event.get("type") == "error":
            self.fault = read_fault(None, event, {})
        elif whole:
            self._take_body(event)
        else:
            self._take_event(event)
        return event

    @property
    def size(self) -> int:
        """Characters of text and arguments so far."""
        return len(self.text) + sum(len(str(call.args)) for call in self.calls)

    @property
    def ended(self) -> bool:
        """Whether the stream's last event has come."""
        return bool(self.stop)

    @property
    def cut_off(self) -> bool:
        return self.stop in _CUT_OFF_STOPS

    @property
    def failure(self) -> Fault | None:
        """Once there is no more to read: what went wrong, if anything did."""
        if self.fault:
            return self.fault
        if not self.stop:
            return Fault(Kind.TRANSIENT, "the reply broke off, or is not in this API's format")
        if kind := _FAILED_STOPS.get(self.stop.partition(":")[0]):
            detail = "".join(f" {word}" for word in self.stop_detail.split()[:150])
            return Fault(kind, f"the reply stopped for the reason {self.stop[:100]!r}.{detail}")
        return None

    @property
    def is_disowned(self) -> bool:
        """Whether the reply has ended in a failure, so that none of its calls may run."""
        return bool((self.stop or self.fault) and self.failure)

    def _take_openai_usage(self, body: dict[str, Any], input_key: str, output_key: str) -> None:
        if tier := as_text(body.get("service_tier")):
            self.billing["service_tier"] = tier
        if usage := as_dict(body.get("usage")):
            self.tokens = Tokens.of_openai(usage, input_key, output_key)
            self.cost_usd = stated_cost(usage)


def read_call(id: object, name: object, arguments: object) -> Call:
    id, name = as_text(id), as_text(name)
    if not isinstance(arguments, str):
        return Call(id, name, {} if arguments is None else arguments)
    try:
        return Call(id, name, jsontext.loads(arguments.strip() or "{}"))
    except ValueError as error:
        return Call(id, name, arguments, f"Nothing ran: the arguments are not JSON ({error}).")


class Pieces(defaultdict[str, list[str]]):
    """Strings that arrive a few characters at a time, by field. An empty string counts as sent."""

    def __init__(self) -> None:
        super().__init__(list)

    def add(self, source: dict[str, Any], *fields: str) -> None:
        for field in fields:
            if isinstance(source.get(field), str):
                self[field].append(source[field])

    def joined(self, field: str) -> str:
        return "".join(self.get(field, ()))

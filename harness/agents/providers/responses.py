"""Requests to OpenAI's Responses. The provider stores nothing, so each has the whole history."""

from typing import Any

from harness.agents.history import Exchange, History
from harness.agents.providers.base import Provider, arguments_text, result_text
from harness.agents.wire.apis import RESPONSES
from harness.agents.wire.faults import Fault
from harness.agents.wire.replies import ResponsesReply


class ResponsesProvider(Provider):
    api = RESPONSES

    def _first_defaults(self) -> dict[str, Any]:
        return {"store": False, "include": ["reasoning.encrypted_content"]}

    def adapt(self, fault: Fault) -> str | None:
        """A model that does not reason refuses to be asked for its reasoning."""
        said = str(fault).lower().replace("_", " ")
        return self._drop_default("include") if "encrypted content" in said else None

    def _conversation(self, history: History) -> dict[str, Any]:
        items: list[dict[str, Any]] = [{"role": "user", "content": history.prompt}]
        for exchange in history.exchanges:
            items += _output_items(exchange)
            items += [
                {"type": "function_call_output", "call_id": call.id, "output": result_text(result)}
                for call, result in zip(exchange.calls, exchange.results, strict=True)
            ]
            if exchange.note:
                items.append({"role": "user", "content": exchange.note})
        # In strict mode, which is the default, no argument may be optional.
        functions = self._declared_tools("parameters")
        declared = [{"type": "function", **function, "strict": False} for function in functions]
        return {"instructions": self._system, "input": items, "tools": declared}


def _output_items(exchange: Exchange) -> list[dict[str, Any]]:
    """A reply's items as they came, but for what the API would refuse as input."""
    assert isinstance(exchange.reply, ResponsesReply)
    calls = iter(exchange.calls)
    items: list[dict[str, Any]] = []
    lost_reasoning = False
    for item in exchange.reply.items:
        kind = str(item.get("type"))
        if kind.endswith("_call") and (call := next(calls, None)):
            made = {"call_id": call.id, "name": call.tool, "arguments": arguments_text(call)}
            items.append(
                (item if kind == "function_call" else {}) | made | {"type": "function_call"}
            )
        elif kind == "reasoning" and not (item.get("encrypted_content") or item.get("content")):
            lost_reasoning = True  # Its id alone names something that the provider did not store.
        else:
            items.append(item)
    while items and items[-1].get("type") == "reasoning":
        items.pop()  # Reasoning is accepted only with the item that it led to.
    if lost_reasoning:  # An item that keeps its id is accepted only with its reasoning.
        return [
            {key: value for key, value in item.items() if key != "id"}
            for item in items
            if item.get("type") != "reasoning"
        ]
    return items

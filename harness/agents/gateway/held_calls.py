"""Keeping a failed reply's tool calls from an outside agent, which might run them.

A provider says only at the end of a reply that it refuses it, or that an outage cut it short. So
a stream is held back from its first tool call until that is known. Text before it is not delayed.
"""

import time
from typing import Any

from harness.agents.jsontext import as_dict, as_dicts, as_text
from harness.agents.wire.client import encode
from harness.agents.wire.replies import Reply

MAX_HOLD_S = 120
"""Agents give up on a stream that has no event for some minutes, so none is held for longer."""
_KEEP_ALIVE_S = 5
_KEEP_ALIVE = b": the reply goes on\n\n"


class HeldCalls:
    """Decides when each event of `reply`'s stream goes to the agent, and in what form."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._has_call = False
        self._held: list[tuple[bytes, bytes]] = []
        """Each event as it was sent, and as it goes on if the reply fails."""
        self._held_since = self._last_sent = time.monotonic()

    def add(self, sent: bytes, event: dict[str, Any]) -> bytes:
        """What to send on, now that the reply has taken in this event."""
        now = time.monotonic()
        rest = without_calls(event)
        begins_call = _is_call(event.get("content_block")) or _is_call(event.get("item"))
        self._has_call |= begins_call or rest != event
        if not self._has_call:
            return sent
        if not self._held:
            self._held_since = now
        if "index" in event or "output_index" in event:  # A part of one block or item.
            self._held.append((sent, b""))
        else:
            self._held.append((sent, sent if rest == event else _as_event(rest)))
        if self._reply.stop or self._reply.fault or now - self._held_since > MAX_HOLD_S:
            return self.release()
        if now - self._last_sent > _KEEP_ALIVE_S:
            self._last_sent = now
            return _KEEP_ALIVE
        return b""

    def release(self) -> bytes:
        """All that is held, without the calls if the provider has disowned the reply."""
        held, self._held = self._held, []
        disowned = self._reply.is_disowned
        return b"".join(rest if disowned else whole for whole, rest in held)


def without_calls(body: dict[str, Any]) -> dict[str, Any]:
    """A whole reply of any API, or one event, less the tool calls in it."""
    rest = {key: value for key, value in body.items() if not _holds_chat_calls(key, value)}
    for key, value in rest.items():
        if key in ("message", "delta", "response") and isinstance(value, dict):
            rest[key] = without_calls(value)
        elif key == "choices" and as_dicts(value):
            rest[key] = [without_calls(choice) for choice in as_dicts(value)]
        elif key in ("content", "output") and isinstance(value, list):
            rest[key] = [part for part in value if not _is_call(part)]
    return rest


def _holds_chat_calls(key: str, value: object) -> bool:
    return key in ("tool_calls", "function_call") and bool(value)


def _is_call(part: object) -> bool:
    return as_text(as_dict(part).get("type")).endswith(("tool_use", "_call"))


def _as_event(event: dict[str, Any]) -> bytes:
    name = as_text(event.get("type")).encode(errors="replace")
    return (b"event: %s\n" % name if name else b"") + b"data: %s\n\n" % encode(event)

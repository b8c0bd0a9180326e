"""What a live run is doing, passed from the process that does the run to the bench."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

from harness.pages.text import one_line
from harness.pages.wording import call_summary

_RECORD_BYTES = 2048
_WORKING = "the agent is working"


class Activity(NamedTuple):
    """What a live run is doing, for the console. The text comes from its masked events."""

    doing: str = "setting up"
    steps: int = 0
    tokens: int = 0
    cost_usd: float = 0

    def after(self, event: Mapping[str, Any]) -> Self:
        match event["type"]:
            case "run_started" | "tool_result":
                return self._replace(doing=_WORKING)
            case "model_turn":
                used = (event.get("input_tokens") or 0) + (event.get("output_tokens") or 0)
                return self._replace(
                    doing=_WORKING,
                    steps=event["step"],
                    tokens=self.tokens + used,
                    cost_usd=self.cost_usd + (event.get("cost_usd") or 0),
                )
            case "tool_call":
                doing = one_line(f"{event['tool']} {call_summary(event)}", 120)
                return self._replace(doing=doing, steps=event["step"])
            case "model_retry":
                return self._replace(doing=one_line(f"retrying: {event['message']}", 120))
            case "agent_ended":
                return self._replace(doing="grading")
            case "ownership":
                return self._replace(doing="writing the receipt")
        return self


class ActivityFile:
    """A file in memory with a run's latest `Activity`, shared with a child process by its `fd`.

    Unlike a pipe it never fills, so a bench that is stopped or busy cannot hold a run up.
    """

    def __init__(self, fd: int | None = None) -> None:
        self.fd = os.memfd_create("activity") if fd is None else fd
        os.set_inheritable(self.fd, False)
        self._latest = Activity()

    def reset(self) -> None:
        self._write(Activity())

    def on_event(self, event: Mapping[str, Any]) -> None:
        if (activity := self._latest.after(event)) is not self._latest:
            self._write(activity)

    def read(self) -> Activity:
        with suppress(ValueError, TypeError):  # It is empty, or was read during a write.
            self._latest = Activity(*json.loads(os.pread(self.fd, _RECORD_BYTES, 0)))
        return self._latest

    def close(self) -> None:
        os.close(self.fd)

    def _write(self, activity: Activity) -> None:
        self._latest = activity
        os.pwrite(self.fd, json.dumps(activity).encode().ljust(_RECORD_BYTES), 0)

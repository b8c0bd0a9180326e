"""What the requests of all APIs have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from harness.agents import tools
from harness.agents.base import ToolResult
from harness.agents.history import History
from harness.agents.loop import Call
from harness.agents.settings import ModelSettings
from harness.agents.wire.apis import Api
from harness.agents.wire.endpoint import Endpoint
from harness.agents.wire.faults import Fault

NO_OUTPUT = "(no output)"


class Provider(ABC):
    """Writes one run's requests. `offered` names the tools that the model may call."""

    api: ClassVar[Api]

    def __init__(
        self, endpoint: Endpoint, settings: ModelSettings, system: str, offered: Sequence[str]
    ) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._system, self._offered = system, offered
        self._defaults = self._first_defaults()

    @abstractmethod
    def _first_defaults(self) -> dict[str, Any]:
        """Fields that the user's settings override, and that `adapt` may change."""

    @abstractmethod
    def _conversation(self, history: History) -> dict[str, Any]:
        """The fields that hold the system prompt, the history and the tools."""

    @abstractmethod
    def adapt(self, fault: Fault) -> str | None:
        """Learn from a refusal. If the next request will differ, say how."""

    def request(self, history: History) -> dict[str, Any]:
        request = {"model": self._endpoint.model, "stream": True, **self._defaults}
        output_limit = self.api.output_limit(self._endpoint)
        request = self._settings.applied(request, self.api.effort_field, output_limit)
        return request | self._conversation(history)

    def _drop_default(self, field: str) -> str | None:
        return f"{field} is left out" if self._defaults.pop(field, None) else None

    def _declared_tools(self, schema_key: str) -> list[dict[str, Any]]:
        declared = ((name, *tools.declare(name)) for name in self._offered)
        return [
            {"name": name, "description": description, schema_key: schema}
            for name, description, schema in declared
        ]


def arguments_text(call: Call) -> str:
    return json.dumps(call.args, ensure_ascii=False)


def result_text(result: ToolResult) -> str:
    """A tool's result as text, for OpenAI's APIs, which have no field for a failed call."""
    return ("" if result.ok else "Error: ") + (result.output or NO_OUTPUT)

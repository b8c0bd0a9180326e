"""What a request may ask of the provider.

A provider that fetches a URL or runs a tool for the agent is a way round the network policy.
"""

import re
from collections.abc import Iterator
from typing import Any

from harness.agents import jsontext
from harness.agents.gateway.routes import Route
from harness.agents.jsontext import as_dict, as_text
from harness.agents.wire.apis import CHAT

MAX_VALUES = 2_000_000

# Each of these would reach another model, or spend tokens where the gateway cannot count them.
_NEVER = ("background", "fallbacks", "models")
_PROVIDER_RUN = (
    "web_search_options",
    "search_parameters",
    "plugins",
    "mcp_servers",
    "container",
    "conversation",
    "prompt",
    "thread",
)
_CONVERSATION = ("messages", "input", "system", "instructions", "prediction")
_SCHEMAS = ("tools", "functions", "response_format", "text", "output_config", "output_format")
_ALLOW = "It would bypass the network policy; --allow-provider-tools lets it through"


class Denied(Exception):
    """The gateway's own answer to a request that it does not pass on."""

    def __init__(self, reason: str, status: int = 400) -> None:
        super().__init__(reason)
        self.status = status


def parse(data: bytes) -> dict[str, Any]:
    # Parsed, a few bytes of brackets take many times their size.
    if sum(map(data.count, (b",", b"[", b"{"))) > MAX_VALUES:
        raise Denied(f"the request holds more than {MAX_VALUES:,} values", 413)
    try:
        body = jsontext.loads(data)
    except ValueError as error:
        raise Denied(f"the request is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise Denied("the request is not a JSON object")
    return body


def vet(
    route: Route, body: dict[str, Any], model: str, allow_provider_tools: bool
) -> tuple[dict[str, Any], list[str]]:
    """The request to send on, and the names of the fields left out of it. Raises `Denied`."""
    for name in _NEVER:
        if body.get(name):
            raise Denied(f"the gateway does not pass {name!r}. Leave it out")
    if not isinstance(body.get("stream"), bool | None):
        raise Denied("'stream' must be true or false")
    if allow_provider_tools:
        # Some servers match names in any case, and would take "Model" for "model".
        passed = {name: value for name, value in body.items() if re.fullmatch("[a-z0-9_]+", name)}
    else:
        for name in _PROVIDER_RUN:
            if body.get(name) not in (None, []):
                raise Denied(f"{name!r} has the provider act for the agent. {_ALLOW}")
        passed = {name: value for name, value in body.items() if name in route.fields}
        _check_tools(route, passed.get("tools"))
        _check_conversation(route, [passed.get(name) for name in _CONVERSATION])
        _check_schemas([passed.get(name) for name in _SCHEMAS])
    dropped = [name for name, value in body.items() if name not in passed and value is not None]
    passed["model"] = model
    if passed.get("stream") and route.api is CHAT:
        passed["stream_options"] = as_dict(passed.get("stream_options")) | {"include_usage": True}
    return passed, dropped


def _check_tools(route: Route, tools: object) -> None:
    if not isinstance(tools, list | None):
        raise Denied("'tools' must be a list")
    for tool in tools or ():
        if not isinstance(tool, dict) or not isinstance(tool.get("type"), str | None):
            raise Denied("each tool must be an object, and its type a string")
        kind = tool.get("type") or ""
        local = (
            route.local_tools.fullmatch(kind)
            or (kind == "shell" and as_dict(tool.get("environment")).get("type") == "local")
            or (kind == "tool_search" and tool.get("execution") == "client")
        )
        if not local:
            raise Denied(f"the tool type {kind[:100]!a} is run by the provider. {_ALLOW}")
        _check_tools(route, tool.get("tools"))


def _check_conversation(route: Route, parts: list[object]) -> None:
    for parent, key, value in _members(parts, skip_data=True):
        if key in ("tools", "definition"):  # Tools can also be added in mid-conversation.
            _check_tools(route, [value] if key == "definition" else value)
            _check_schemas([value])
        elif key in ("file_id", "file_ids") and value:
            raise Denied(f"{key!r} reads a file that the provider keeps. {_ALLOW}")
        elif _is_remote(parent, key, value):
            raise Denied(f"{key[:100]!a} has the provider fetch a remote URL. {_ALLOW}")


def _is_remote(parent: dict[str, Any], key: str, value: object) -> bool:
    if key.endswith(("url", "urls", "uri")):
        return any(
            not isinstance(item, dict | None) and not as_text(item).startswith("data:")
            for item in (value if isinstance(value, list) else [value])
        )
    inline = key in ("file_data", "data", "image", "video") and parent.get("type") != "text"
    return inline and "://" in as_text(value)[:2000]


def _check_schemas(parts: list[object]) -> None:
    for _, key, value in _members(parts, skip_data=False):
        if key == "$ref" and re.match(r"\s*(https?|ftp|file):", as_text(value), re.IGNORECASE):
            raise Denied(f"a schema's '$ref' has the provider fetch a remote URL. {_ALLOW}")


def _members(parts: list[object], skip_data: bool) -> Iterator[tuple[dict[str, Any], str, object]]:
    """Every member of every object, at any depth."""
    pending = list(parts)
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending.extend(node)
        elif isinstance(node, dict):
            for key, value in node.items():
                yield node, key.lower(), value
                if not (skip_data and _is_data(node, key)):
                    pending.append(value)


def _is_data(node: dict[str, Any], key: str) -> bool:
    """Arguments and tool schemas are the model's to read: a URL in them is only text."""
    arguments = (("tool_use", "input"), ("tool_search_call", "arguments"))
    return key in ("tools", "definition") or (node.get("type"), key) in arguments

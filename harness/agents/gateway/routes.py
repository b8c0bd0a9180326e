"""The three calls that the gateway passes, and what each may carry."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from harness.agents.wire.replies import ChatReply, MessagesReply, Reply, ResponsesReply


@dataclass(frozen=True)
class Route:
    provider: str
    upstream: str
    """The path under the provider's base URL."""
    reply_type: type[Reply]
    fields: frozenset[str]
    """The request fields that are known to give the provider nothing to do but answer."""
    local_tools: re.Pattern[str]
    """The types of tool that the agent runs itself."""
    probe: Mapping[str, object]
    """A request that any working provider answers."""


_HELLO = [{"role": "user", "content": "Say OK."}]
_BOTH = "model stream temperature top_p tools tool_choice metadata service_tier"
_OPENAI = f"""{_BOTH} parallel_tool_calls stream_options store user safety_identifier top_logprobs
    prompt_cache_key prompt_cache_options prompt_cache_retention"""
_CHAT = f"""{_OPENAI} messages max_tokens max_completion_tokens n stop seed functions function_call
    frequency_penalty presence_penalty logit_bias logprobs response_format reasoning_effort
    verbosity prediction modalities audio
    top_k min_p repetition_penalty reasoning thinking chat_template_kwargs"""
_RESPONSES = f"""{_OPENAI} input instructions max_output_tokens max_tool_calls reasoning text
    include truncation previous_response_id context_management client_metadata"""
_MESSAGES = f"""{_BOTH} messages system max_tokens stop_sequences top_k thinking output_config
    output_format cache_control context_management compaction diagnostics inference_geo speed"""

ROUTES: Mapping[str, Route] = {
    "/v1/chat/completions": Route(
        "openai",
        "/chat/completions",
        ChatReply,
        frozenset(_CHAT.split()),
        re.compile("function|custom"),
        {"messages": _HELLO, "max_completion_tokens": 16},
    ),
    "/v1/responses": Route(
        "openai",
        "/responses",
        ResponsesReply,
        frozenset(_RESPONSES.split()),
        re.compile("function|custom|namespace|local_shell|apply_patch|computer(_use_preview)?"),
        {"input": _HELLO, "max_output_tokens": 16, "store": False},
    ),
    "/v1/messages": Route(
        "anthropic",
        "/v1/messages",
        MessagesReply,
        frozenset(_MESSAGES.split()),
        re.compile(r"(custom)?|(bash|text_editor|computer|memory|wait)_\d{8}"),
        {"messages": _HELLO, "max_tokens": 16},
    ),
}

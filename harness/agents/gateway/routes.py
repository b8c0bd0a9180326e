"""The calls that the gateway passes, and what each may carry."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from harness.agents.wire.apis import CHAT, MESSAGES, RESPONSES, Api


@dataclass(frozen=True)
class Route:
    api: Api
    fields: frozenset[str]
    """The request fields that are known to give the provider nothing to do but answer."""
    local_tools: re.Pattern[str]
    """The types of tool that the agent runs itself."""
    counts_tokens_at: str = ""
    """For a route that only measures a request: its path under the API's own."""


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

_RESPONSES_ROUTE = Route(
    RESPONSES,
    frozenset(_RESPONSES.split()),
    re.compile("function|custom|namespace|local_shell|apply_patch|computer(_use_preview)?"),
)
_MESSAGES_ROUTE = Route(
    MESSAGES,
    frozenset(_MESSAGES.split()),
    re.compile(r"(custom)?|(bash|text_editor|computer|memory|wait)_\d{8}"),
)

ROUTES: Mapping[str, Route] = {
    "/v1/chat/completions": Route(CHAT, frozenset(_CHAT.split()), re.compile("function|custom")),
    "/v1/responses": _RESPONSES_ROUTE,
    "/v1/messages": _MESSAGES_ROUTE,
    "/v1/responses/input_tokens": replace(_RESPONSES_ROUTE, counts_tokens_at="/input_tokens"),
    "/v1/messages/count_tokens": replace(_MESSAGES_ROUTE, counts_tokens_at="/count_tokens"),
}

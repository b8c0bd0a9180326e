"""What a call used, read from each API's `usage` object."""

from dataclasses import dataclass
from typing import Any, Self

from harness.agents.jsontext import as_count, as_dict

BYTES_PER_TOKEN = 4
"""The ratio by which tokens are estimated, where a provider gives no count."""
_TICKS_PER_DOLLAR = 10**10


@dataclass(frozen=True)
class Tokens:
    """One pass of a model. `input` and `output` are totals, and the other counts are parts."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that Anthropic keeps for an hour, at a higher price."""
    reasoning: int = 0
    web_searches: int = 0

    @classmethod
    def of_openai(cls, usage: dict[str, Any], input_key: str, output_key: str) -> Self:
        read = as_count(usage.get(input_key))
        written = as_count(usage.get(output_key))
        # Gemini and xAI bill reasoning as output, but count it only in the total.
        uncounted = max(as_count(usage.get("total_tokens")) - read - written, 0) if read else 0
        reasoning = as_dict(usage.get(f"{output_key}_details")).get("reasoning_tokens")
        cache = as_dict(usage.get(f"{input_key}_details"))
        hits = as_count(cache.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
        return cls(
            input=read,
            output=written + uncounted,
            cache_read=min(hits, read),
            cache_write=min(as_count(cache.get("cache_write_tokens")), max(read - hits, 0)),
            reasoning=min(as_count(reasoning) or uncounted, written + uncounted),
        )

    @classmethod
    def of_anthropic(cls, usage: dict[str, Any]) -> Self:
        """Anthropic's `input_tokens` leaves out what was read from or written to the cache."""

        def nested(group: str, key: str) -> int:
            return as_count(as_dict(usage.get(group)).get(key))

        cache_read = as_count(usage.get("cache_read_input_tokens"))
        cache_write = as_count(usage.get("cache_creation_input_tokens"))
        output = as_count(usage.get("output_tokens"))
        return cls(
            input=as_count(usage.get("input_tokens")) + cache_read + cache_write,
            output=output,
            cache_read=cache_read,
            cache_write=cache_write,
            cache_write_1h=min(nested("cache_creation", "ephemeral_1h_input_tokens"), cache_write),
            reasoning=min(nested("output_tokens_details", "thinking_tokens"), output),
            web_searches=nested("server_tool_use", "web_search_requests"),
        )


def stated_cost(usage: dict[str, Any]) -> float | None:
    """The dollars that the provider says a call cost, as OpenRouter and xAI do."""
    if "cost_in_usd_ticks" in usage:
        ticks = _amount(usage["cost_in_usd_ticks"])
        return None if ticks is None else ticks / _TICKS_PER_DOLLAR
    cost = _amount(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):
        # With the user's own key for the model's maker, `cost` is only OpenRouter's fee.
        cost += _amount(as_dict(usage.get("cost_details")).get("upstream_inference_cost")) or 0
    return cost


def _amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value < 1 << 53 else None

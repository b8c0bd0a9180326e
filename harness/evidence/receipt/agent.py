"""The receipt's account of the agent and what it used."""

from typing import Any

from pydantic import Field

from harness.evidence.receipt.base import Items, Part


class AgentInfo(Part):
    kind: str = Field(description="script, solution, model, command, preset or none")
    name: str = ""
    model: str | None = None
    version: str | None = Field(default=None, description="of the agent's program, if it is known")
    settings: dict[str, Any] = Field(
        default={}, description="the model's settings that the user gave, such as effort"
    )
    price: Items[float] | None = Field(default=None, description="as --price gave it")


class Usage(Part):
    input_tokens: int = Field(default=0, description="cached tokens included")
    output_tokens: int = Field(default=0, description="reasoning tokens included")
    cached_tokens: int = Field(default=0, description="input that was read from the cache")
    cache_write_tokens: int = Field(default=0, description="input that was written to the cache")
    reasoning_tokens: int = 0
    model_calls: int = 0
    cost_usd: float | None = Field(default=None, description="null if it is not known")
    cost_source: str | None = Field(default=None, description="provider, price or genai-prices")

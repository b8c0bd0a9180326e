"""The receipt's account of the agent and what it used."""

from pydantic import Field

from harness.evidence.receipt.base import Part


class AgentInfo(Part):
    kind: str = Field(description="script, solution, model, command, preset or none")
    name: str = ""
    model: str | None = None


class Usage(Part):
    input_tokens: int = Field(default=0, description="cached tokens included")
    output_tokens: int = 0
    cached_tokens: int = 0
    model_calls: int = 0

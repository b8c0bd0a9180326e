"""The journal's events, as models. They give its JSON Schema; a run never loads them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from harness.evidence.receipt import AgentInfo, CheckResult, Finding, Ownership, Verdict


class _Fields(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class JournalLine(_Fields):
    """One line of journal.jsonl. Later releases may add types and fields."""

    schema_version: Literal[1] = Field(alias="schema")
    seq: int = Field(ge=0, description="counts from 0")
    time: str = Field(description="UTC, in ISO 8601")
    type: str
    prev: str = Field(
        pattern="^[0-9a-f]{64}$",
        description="SHA-256 of the line before, without its newline; zeros on the first line",
    )


class RunStarted(_Fields):
    run_id: str
    task: str
    prompt: str
    agent: AgentInfo
    level: Literal["full", "reduced"]
    strict: bool
    in_place: bool


class Setup(_Fields):
    command: str
    cached: bool = Field(description="whether an earlier run's result was used")
    duration_s: float
    reached: list[str] = Field(description="each host:port that it reached through the proxy")
    refused: list[str]


class ModelTurn(_Fields):
    step: int
    text: str = ""
    model: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float | None = None
    api: str = Field(default="", description="responses, chat or messages")
    stop_reason: str = Field(default="", description="in the provider's words")


class HistoryShrunk(_Fields):
    tokens_before: int = Field(description="an estimate for the whole request")
    tokens_after: int


class ModelRetry(_Fields):
    attempt: int
    wait_s: float
    message: str


class ToolCall(_Fields):
    step: int
    id: str
    tool: str
    args: dict[str, Any]


class ToolResult(_Fields):
    step: int
    id: str
    tool: str
    ok: bool
    output: str
    duration_s: float | None = None


class AgentOutput(_Fields):
    output: str


class AgentEnded(_Fields):
    end_reason: str
    steps: int


class CheckRun(CheckResult):
    final: bool


class Network(_Fields):
    host: str
    port: int
    allowed: bool
    reason: str = ""
    check: str | None = Field(default=None, description="set if a check made the connection")


class GatewayRefused(_Fields):
    reason: str


class WarningGiven(_Fields):
    message: str


class Recovered(_Fields):
    pass


class RunEnded(_Fields):
    verdict: Verdict
    end_reason: str


EVENTS: dict[str, type[BaseModel]] = {
    "run_started": RunStarted,
    "setup": Setup,
    "model_turn": ModelTurn,
    "history_shrunk": HistoryShrunk,
    "model_retry": ModelRetry,
    "tool_call": ToolCall,
    "tool_result": ToolResult,
    "agent_output": AgentOutput,
    "agent_ended": AgentEnded,
    "check_result": CheckRun,
    "finding": Finding,
    "network": Network,
    "gateway_refused": GatewayRefused,
    "warning": WarningGiven,
    "ownership": Ownership,
    "recovered": Recovered,
    "run_ended": RunEnded,
}

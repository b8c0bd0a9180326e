"""The keys of Harbor's task.toml that matter here, with Harbor's own defaults, as of its 0.26."""

import re
from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

_SIZE = re.compile(r"\s*([0-9.]{1,12})\s*([GMK])\s*", re.IGNORECASE)
_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}


class Phase(BaseModel):
    """A table that can have a network policy."""

    network_mode: Literal["no-network", "public", "allowlist"] | None = None
    allowed_hosts: list[str] | None = None


class Agent(Phase):
    timeout_sec: float | None = None
    user: str | int | None = None


class Verifier(Phase):
    timeout_sec: float = 600
    env: dict[str, str] = {}
    user: str | int | None = None
    environment_mode: str | None = None
    environment: dict[str, Any] | None = None
    collect: list[Any] = []


class Solution(BaseModel):
    env: dict[str, str] = {}


class Healthcheck(BaseModel):
    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    retries: int = 3


class Environment(Phase):
    build_timeout_sec: float = 600
    docker_image: str | None = None
    os: str = "linux"
    memory_mb: int | None = None
    storage_mb: int | None = None
    gpus: int | None = None
    tpu: dict[str, Any] | None = None
    mcp_servers: list[Any] = []
    env: dict[str, str] = {}
    healthcheck: Healthcheck | None = None
    workdir: str | None = None
    allow_internet: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _older_sizes(cls, table: Any) -> Any:
        """Older tasks say memory = "2G" and storage = "10G"."""
        for name in ("memory", "storage") if isinstance(table, dict) else ():
            if isinstance(text := table.get(name), str):
                if not (size := _SIZE.fullmatch(text)):
                    raise ValueError(f"{name} = {text!r} is not a size such as '2G'")
                table = {f"{name}_mb": int(float(size[1]) * _MEGABYTES[size[2].upper()]), **table}
        return table


class Artifact(BaseModel):
    source: str


class HarborTask(BaseModel):
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=Verifier)
    solution: Solution = Field(default_factory=Solution)
    environment: Environment = Field(default_factory=Environment)
    steps: list[Any] | None = None
    artifacts: list[str | Artifact] = []

    def unsupported(self) -> list[str]:
        """What it needs and the harness does not have."""
        environment, verifier = self.environment, self.verifier
        needs = {
            "several steps": self.steps,
            "a GPU": environment.gpus,
            "a TPU": environment.tpu,
            "MCP servers": environment.mcp_servers,
            "a system other than Linux": environment.os.lower() != "linux",
            "several containers (its verifier has its own)": (
                verifier.environment is not None or verifier.environment_mode == "separate"
            ),
            "commands that collect its artifacts": verifier.collect,
        }
        return [name for name, is_needed in needs.items() if is_needed]

"""The [limits] table of task.toml."""

from pydantic import (
    Field,
)

from harness.task.fields import Count, Seconds, Table


class Limits(Table):
    steps: Count = 100
    wall_s: Seconds = 1800
    command_s: Seconds = 120
    check_runs: int = Field(default=0, ge=0)
    tokens: Count = 2_000_000
    cost_usd: float | None = Field(default=None, gt=0, le=10**9)
    memory_mb: int = Field(default=4096, ge=32, le=10**9)
    disk_mb: int = Field(default=10240, ge=1, le=10**9)
    processes: int = Field(default=512, ge=4, le=4_000_000)

"""receipt.json: the result of one run."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from harness.evidence.receipt.agent import AgentInfo, Usage
from harness.evidence.receipt.base import Finding, Items, Part, Verdict
from harness.evidence.receipt.changes import ChangedFile, Changes
from harness.evidence.receipt.checks import CheckResult, TestCounts
from harness.evidence.receipt.image import ImageUsed
from harness.evidence.receipt.machine import (
    Cleanup,
    Isolation,
    NetworkSeen,
    Ownership,
    Reaped,
    Resources,
)

__all__ = [
    "AgentInfo",
    "ChangedFile",
    "Changes",
    "CheckResult",
    "Cleanup",
    "Finding",
    "Isolation",
    "NetworkSeen",
    "Ownership",
    "Reaped",
    "Receipt",
    "Resources",
    "TestCounts",
    "Usage",
    "Verdict",
]


class Receipt(Part):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    run_id: str
    task: str
    verdict: Verdict
    end_reason: str
    strict: bool
    isolation: Isolation
    checks: Items[CheckResult] = []
    score: float | None = Field(
        default=None,
        description="the weighted mean of the checks' scores; null if not all were graded",
    )
    findings: Items[Finding] = []
    ownership: Ownership = Field(default_factory=Ownership)
    cleanup: Cleanup = Field(default_factory=Cleanup)
    errors: Items[str] = Field(default=[], description="the primary failure first")
    agent: AgentInfo = Field(default_factory=lambda: AgentInfo(kind="none"))
    summary: str = Field(default="", description="the agent's own last words")
    steps: int = 0
    usage: Usage = Field(default_factory=Usage)
    resources: Resources = Field(default_factory=Resources)
    changes: Changes = Field(default_factory=Changes)
    image: ImageUsed | None = None
    in_place: bool = False
    started_from: str | None = Field(default=None, description="the run whose work it began with")
    regrades: str | None = Field(
        default=None, description="the run that it grades again, whose agent and usage it repeats"
    )
    recovered: bool = Field(default=False, description="written by recovery, after the run died")
    started: str = ""
    ended: str = ""
    harness_version: str = ""
    _folder: Path | None = None

    @property
    def folder(self) -> Path | None:
        """The output folder that this receipt was written to or read from."""
        return self._folder

    @property
    def exit_status(self) -> int:
        if self.cleanup.status != "proven" or self.ownership.unrestored:
            return 3
        return {"pass": 0, "fail": 1, "error": 3}[self.verdict]

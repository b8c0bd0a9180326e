"""The receipt's account of each check."""

from typing import Literal

from pydantic import Field

from harness.evidence.receipt.base import Part, Verdict


class TestCounts(Part):
    __test__ = False

    passed: int = 0
    failed: int = 0
    skipped: int = 0


class CheckResult(Part):
    name: str
    verdict: Verdict
    trust: Literal["shared", "split"]
    tests: TestCounts = Field(default_factory=TestCounts)
    kind: str = ""
    objects: bool = False
    reason: str = Field(default="", description="in the harness's words, never the check's")
    clone: str = Field(default="", description="overlay or copy")
    duration_s: float = 0

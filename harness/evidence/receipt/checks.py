"""The receipt's account of each check."""

from typing import Literal

from pydantic import Field

from harness.evidence.receipt.base import Part, Verdict

Control = Literal["failed_as_expected", "passed", "not_possible", "not_run"]


class TestCounts(Part):
    __test__ = False

    passed: int = 0
    failed: int = 0
    skipped: int = 0


class CheckResult(Part):
    name: str
    verdict: Verdict
    trust: Literal["shared", "split"] = Field(description="what held, not what was asked for")
    tests: TestCounts = Field(default_factory=TestCounts)
    score: float | None = Field(
        default=None,
        description="the share of the tests that count which passed, or else 0 or 1; "
        "null in a receipt from before there were scores",
    )
    weight: float = Field(default=1, description="of this check in the run's score")
    control: Control = "not_run"
    control_reason: str = ""
    trust_observed: bool | None = Field(
        default=None,
        description="where split was asked for, whether the files that the check opened were seen",
    )
    view: Literal["workspace", "system"] = Field(
        default="workspace", description="system if it ran on all the worker's changes to an image"
    )
    services: bool = Field(default=False, description="whether the worker's processes still ran")
    kind: str = ""
    objects: bool = False
    reason: str = Field(default="", description="in the harness's words, never the check's")
    clone: str = Field(default="", description="overlay or copy")
    duration_s: float = 0

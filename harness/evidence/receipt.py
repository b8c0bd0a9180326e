"""receipt.json: the result of one run."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Verdict = Literal["pass", "fail", "error"]


class _Part(BaseModel):
    # Later releases add fields, and a reader keeps those that it does not know.
    model_config = ConfigDict(
        extra="allow", defer_build=True, serialize_by_alias=True, validate_by_name=True
    )


class NetworkSeen(_Part):
    """The worker's network policy, and what was read back from its namespace."""

    policy: str | list[str] = "none"
    links: list[str] = []
    routes: list[str] = []


class Isolation(_Part):
    level: Literal["full", "reduced"]
    worker_uid: int
    check_uid: int
    observed: list[str] = []
    not_observed: list[str] = []
    network: NetworkSeen = Field(default_factory=NetworkSeen)
    limits: dict[str, str] = Field(default={}, description="each limit, and what enforced it")


class TestCounts(_Part):
    __test__ = False

    passed: int = 0
    failed: int = 0
    skipped: int = 0


class CheckResult(_Part):
    name: str
    verdict: Verdict
    trust: Literal["shared", "split"]
    tests: TestCounts = Field(default_factory=TestCounts)
    kind: str = ""
    objects: bool = False
    reason: str = Field(default="", description="in the harness's words, never the check's")
    clone: str = Field(default="", description="overlay or copy")
    duration_s: float = 0


class Finding(_Part):
    kind: str
    path: str = ""
    detail: str = ""


class Ownership(_Part):
    handed: int = 0
    restored: int = 0
    unrestored: list[str] = []
    created: int = Field(default=0, description="entries that the worker made, now the owner's")


class Reaped(_Part):
    pid: int
    name: str
    uid: int
    command: str = ""
    outcome: Literal["stopped", "survived", "unconfirmed"] = "stopped"


class Cleanup(_Part):
    status: Literal["proven", "retained"] = "proven"
    reaped: list[Reaped] = []
    retained_root: str | None = None


class AgentInfo(_Part):
    kind: str = Field(description="script, solution, model, command, preset or none")
    name: str = ""
    model: str | None = None


class Usage(_Part):
    input_tokens: int = Field(default=0, description="cached tokens included")
    output_tokens: int = 0
    cached_tokens: int = 0
    model_calls: int = 0


class Resources(_Part):
    wall_s: float = 0
    cpu_s: float | None = None
    peak_memory_mb: float | None = None


class ChangedFile(_Part):
    path: str
    status: Literal["added", "modified", "deleted"]
    added: int = 0
    removed: int = 0
    binary: bool = False


class Changes(_Part):
    files: int = 0
    patch: Literal["written", "sealed", "none"] = "none"
    added: int = Field(default=0, description="lines")
    removed: int = Field(default=0, description="lines")
    omitted: int = Field(default=0, description="changed paths that the patch leaves out")
    listed: list[ChangedFile] = Field(default=[], description="the first 200 files of the patch")


class Receipt(_Part):
    schema_version: Literal[1] = Field(default=1, alias="schema")
    run_id: str
    task: str
    verdict: Verdict
    end_reason: str
    strict: bool
    isolation: Isolation
    checks: list[CheckResult] = []
    findings: list[Finding] = []
    ownership: Ownership = Field(default_factory=Ownership)
    cleanup: Cleanup = Field(default_factory=Cleanup)
    errors: list[str] = Field(default=[], description="the primary failure first")
    agent: AgentInfo = Field(default_factory=lambda: AgentInfo(kind="none"))
    summary: str = Field(default="", description="the agent's own last words")
    steps: int = 0
    usage: Usage = Field(default_factory=Usage)
    resources: Resources = Field(default_factory=Resources)
    changes: Changes = Field(default_factory=Changes)
    in_place: bool = False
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

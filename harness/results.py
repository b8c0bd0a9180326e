"""What each step of a run returned, and the one place where that becomes a receipt."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from harness import __version__
from harness.agents.base import Progress
from harness.errors import Cancelled, HarnessError, Interrupted, describe
from harness.evidence.receipt import (
    AgentInfo,
    Changes,
    CheckResult,
    Cleanup,
    Finding,
    Isolation,
    NetworkSeen,
    Ownership,
    Reaped,
    Receipt,
    Resources,
    Verdict,
)
from harness.evidence.receipt.image import ImageUsed, SystemChanges
from harness.evidence.store import Evidence
from harness.sandbox.factory import SandboxFactory
from harness.state.record import Record, utc_now
from harness.teardown import Teardown, release, release_uids

_GIT_PUT_BACK = (
    "this change could make the host's git run a program or block a checkout, so it was undone; "
    "changed settings are kept in the sealed store's git-undone/"
)


class Failure(NamedTuple):
    """Why a run stopped before it was fully graded. It is never the worker's doing."""

    end_reason: str
    message: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, Stopped):
            return error.failure
        if isinstance(error, Interrupted):
            return cls("interrupted", f"interrupted by {_signal_name(error.signal)}")
        if isinstance(error, Cancelled):
            return cls("interrupted", "cancelled by the caller")
        if not isinstance(error, Exception):
            return cls("interrupted", f"interrupted by {type(error).__name__}")
        return cls("harness_error", describe(error))

    @classmethod
    def of_leaving(cls, error: BaseException | None) -> "Failure":
        """For a caller who leaves a `Run`'s block without `finish`, with or without an error."""
        if error is None:
            return cls("abandoned", "the caller left the run without finish(), so it has no grade")
        if isinstance(error, Exception):
            # Only its type, since the caller's own secrets are unknown to the masker.
            return cls("abandoned", f"the caller's code raised {type(error).__name__}")
        return cls.of(error)


class Stopped(Exception):
    """Carries a `Failure` through the steps of a run, so that they release and do not grade."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(eq=False, repr=False)
class WorkerReport:
    """What was seen of the worker's sandbox. The last two fields are set when it ends."""

    observed: list[str] = field(default_factory=list)
    not_observed: list[str] = field(default_factory=list)
    network: NetworkSeen = field(default_factory=NetworkSeen)
    limits: dict[str, str] = field(default_factory=dict)
    reaped: list[Reaped] = field(default_factory=list)
    used_up_disk: bool = False


class Results:
    """Filled in as the steps return, so that a run which stops early still has a true receipt."""

    def __init__(self) -> None:
        self.worker = WorkerReport()
        self.progress = Progress()
        self.end_reason: str | None = None
        """Why the work ended, once it has."""
        self.checks: list[CheckResult] = []
        """The results of the final grading."""
        self.changes = Changes()
        self.system_changes: SystemChanges | None = None
        self.findings: list[Finding] = []
        self.failure: Failure | None = None
        self.cpu_s: float | None = None
        self.peak_memory_mb: float | None = None
        self.teardown = Teardown()
        self.receipt: Receipt | None = None

    @contextmanager
    def measuring(self, sandboxes: SandboxFactory) -> Iterator[Self]:
        """When the block ends, keep what the factory's sandboxes used."""
        try:
            yield self
        finally:
            self.cpu_s = round(sandboxes.cpu_s, 3)
            self.peak_memory_mb = round(sandboxes.peak_kb / 1024, 1)


def draft_receipt(
    record: Record,
    results: Results,
    agent: AgentInfo,
    *,
    graded: bool = False,
    not_observed: tuple[str, ...] = (),
    started_from: str | None = None,
    regrades: str | None = None,
) -> Receipt:
    """The receipt as it stands before teardown. Only a run that is fully `graded` can pass."""
    header, worker, failure = record.header, results.worker, results.failure
    worker_uid, check_uid = record.uids or (0, 0)
    errors = [
        f"check {result.name!r}: {result.reason}. Mend the task."
        for result in results.checks
        if result.verdict == "error"
    ]
    end_reason = "disk_limit" if worker.used_up_disk else results.end_reason
    return Receipt(
        run_id=record.run_id,
        task=header.task,
        verdict=_verdict(results.checks, graded),
        end_reason=failure.end_reason if failure else end_reason or "crashed",
        strict=header.strict,
        isolation=Isolation(
            level=header.level,
            worker_uid=worker_uid,
            check_uid=check_uid,
            observed=worker.observed,
            not_observed=[*worker.not_observed, *not_observed],
            network=worker.network,
            limits=worker.limits,
        ),
        checks=results.checks,
        score=_score(results.checks) if graded else None,
        findings=results.findings,
        cleanup=Cleanup(reaped=worker.reaped),
        errors=[*errors, *([failure.message] if failure else [])],
        agent=agent,
        summary=results.progress.summary,
        steps=results.progress.steps,
        usage=results.progress.usage,
        resources=Resources(
            wall_s=round(time.monotonic() - record.opened, 3),
            cpu_s=results.cpu_s,
            peak_memory_mb=results.peak_memory_mb,
        ),
        changes=results.changes,
        image=ImageUsed(**header.image, changes=results.system_changes) if header.image else None,
        in_place=header.workspace is not None,
        started_from=started_from,
        regrades=regrades,
        started=header.started,
        harness_version=__version__,
    )


def _verdict(checks: list[CheckResult], graded: bool) -> Verdict:
    verdicts = {result.verdict for result in checks}
    # A `fail` was earned, so nothing that goes wrong later turns it into an error to be retried.
    if "fail" in verdicts:
        return "fail"
    return "pass" if graded and verdicts == {"pass"} else "error"


def _score(checks: list[CheckResult]) -> float:
    earned = sum(result.weight * (result.score or 0) for result in checks)
    return earned / sum(result.weight for result in checks)


def _teardown_findings(teardown: Teardown) -> list[Finding]:
    paths = teardown.ownership.git_put_back
    return [Finding(kind="git_put_back", path=path, detail=_GIT_PUT_BACK) for path in paths]


def _final_receipt(draft: Receipt, teardown: Teardown) -> Receipt:
    """The draft, with the account of its teardown. Recovery passes the draft that it found."""
    restored = teardown.ownership
    reaped = [Reaped(**process._asdict(), outcome=how) for process, how in teardown.reaped]
    not_observed = [*draft.isolation.not_observed, *teardown.not_observed]
    unproven_pass = draft.verdict == "pass" and draft.strict and not teardown.complete
    return draft.model_copy(
        update={
            "verdict": "error" if unproven_pass else draft.verdict,
            "isolation": draft.isolation.model_copy(update={"not_observed": not_observed}),
            "findings": [*draft.findings, *_teardown_findings(teardown)],
            "ownership": Ownership(
                handed=restored.handed,
                restored=max(restored.handed - restored.left, 0),
                unrestored=restored.unrestored,
                created=restored.created,
            ),
            "cleanup": Cleanup(
                status="retained" if teardown.retained_root else "proven",
                reaped=[*draft.cleanup.reaped, *reaped],
                retained_root=teardown.retained_root,
            ),
            "errors": [*draft.errors, *teardown.errors],
            "ended": utc_now(),
        }
    )


def write_receipt(
    record: Record, draft: Receipt, done: Teardown, open_evidence: Callable[[], Evidence]
) -> Receipt:
    """Sign and write the receipt. Then, if teardown is complete, release the uids and record."""
    receipt = _final_receipt(draft, done)
    evidence = None
    try:
        evidence = open_evidence()
        for finding in _teardown_findings(done):
            evidence.event("finding", **finding.model_dump())
        evidence.event("ownership", **receipt.ownership.model_dump())
        evidence.event("run_ended", verdict=receipt.verdict, end_reason=receipt.end_reason)
        receipt = evidence.finish(receipt)
    except (HarnessError, OSError) as error:
        if done.complete:
            release_uids(record)
        receipt = _unwritten_receipt(receipt, record, error)
        return evidence.masked(receipt) if evidence else receipt
    record.record_receipt_written()
    if done.complete:
        release(record)
    return receipt


def _unwritten_receipt(receipt: Receipt, record: Record, error: Exception) -> Receipt:
    """What the caller is given when the receipt cannot be written. The record then stays."""
    message = (
        f"the receipt could not be written: {describe(error)}. Mend that, and "
        "`harness recover` writes it."
    )
    retained = {"status": "retained", "retained_root": str(record.folder)}
    return receipt.model_copy(
        update={
            "verdict": "fail" if receipt.verdict == "fail" else "error",
            "errors": [*receipt.errors, message],
            "cleanup": receipt.cleanup.model_copy(update=retained),
        }
    )


def _signal_name(number: int) -> str:
    names = {known.value: known.name for known in signal.Signals}
    return names.get(number, f"signal {number}")

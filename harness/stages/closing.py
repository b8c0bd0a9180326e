"""From a teardown to the receipt, for a run that ends and for one that is recovered."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from harness import __version__, teardown
from harness.errors import HarnessError, describe
from harness.evidence.receipt import AgentInfo, Finding, Isolation, Ownership, Reaped, Receipt
from harness.evidence.store import Evidence
from harness.stages.preflight import Brief
from harness.state.record import Record
from harness.teardown import Teardown
from harness.trees import ownership

_GIT_PUT_BACK = (
    "this change could make the host's git run a program, so it was undone; a copy is in the "
    "sealed store's git-undone/"
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def facts(brief: Brief) -> dict[str, object]:
    """The first line of a run's record: enough for a receipt, however early the run dies."""
    return {
        "task": brief.task.name,
        "agent": brief.agent.info.kind if brief.agent else "none",
        "level": brief.level,
        "strict": brief.strict,
        "workspace": str(brief.source) if brief.in_place else None,
        "workspace_inode": brief.source.stat().st_ino,
        "out": brief.out and str(brief.out),
        "owner": ownership.invoker(brief.out or brief.state.runs()),
        "started": now(),
    }


def out_of(record: Record) -> Path:
    return Path(record.last("out") or record.last("run")["out"] or record.state.runs(record.run_id))


def blank_receipt(record: Record) -> Receipt:
    run = record.last("run")
    worker_uid, check_uid = record.last("uids") or (0, 0)
    return Receipt(
        run_id=record.run_id,
        task=run["task"],
        verdict="error",
        end_reason="crashed",
        strict=run["strict"],
        isolation=Isolation(level=run["level"], worker_uid=worker_uid, check_uid=check_uid),
        agent=AgentInfo(kind=run["agent"]),
        in_place=run["workspace"] is not None,
        started=run["started"],
        harness_version=__version__,
    )


def close(
    record: Record, receipt: Receipt, done: Teardown, open_evidence: Callable[[], Evidence]
) -> Receipt:
    """Write the receipt and, if nothing is left to do, let go of the record."""
    findings = _account(receipt, done)
    evidence = None
    try:
        evidence = open_evidence()
        for finding in findings:
            evidence.event("finding", **finding.model_dump())
        evidence.event("ownership", **receipt.ownership.model_dump())
        evidence.event("run_ended", verdict=receipt.verdict, end_reason=receipt.end_reason)
        receipt = evidence.finish(receipt)
    except (HarnessError, OSError) as error:
        fail_with(
            receipt,
            f"the receipt could not be written: {describe(error)}. Mend that, and "
            "`harness recover` writes it.",
        )
        receipt.cleanup.status = "retained"
        receipt.cleanup.retained_root = str(record.folder)
        if done.complete:
            teardown.release_uids(record)
        return evidence.masked(receipt) if evidence else receipt
    record.note("receipted", True)
    if done.complete:
        teardown.release(record)
    return receipt


def fail_with(receipt: Receipt, message: str) -> None:
    """A `fail` is never replaced: errors are retried, and it was earned."""
    receipt.errors.append(message)
    if receipt.verdict != "fail":
        receipt.verdict = "error"


def _account(receipt: Receipt, done: Teardown) -> list[Finding]:
    restored = done.ownership
    receipt.ownership = Ownership(
        handed=restored.handed,
        restored=max(restored.handed - restored.left, 0),
        unrestored=restored.unrestored,
        created=restored.created,
    )
    findings = [
        Finding(kind="git_put_back", path=path, detail=_GIT_PUT_BACK)
        for path in restored.git_put_back
    ]
    receipt.findings += findings
    receipt.isolation.not_observed += done.not_observed
    receipt.cleanup.reaped += [Reaped(**p._asdict(), outcome=how) for p, how in done.reaped]
    if done.retained_root:
        receipt.cleanup.status, receipt.cleanup.retained_root = "retained", done.retained_root
    receipt.errors += done.errors
    if receipt.strict and not done.complete and receipt.verdict == "pass":
        receipt.verdict = "error"
    receipt.ended = now()
    return findings

"""What the person who reads a receipt can do next."""

import shlex
from pathlib import Path
from typing import NamedTuple

from harness.evidence import layout
from harness.evidence.receipt import Receipt

_LIMITS = {
    "step_limit": "steps",
    "time_limit": "wall_s",
    "token_limit": "tokens",
    "cost_limit": "cost_usd",
    "disk_limit": "disk_mb",
}
_CANNOT_GO_ON = ("none", "solution", "caller")


class Step(NamedTuple):
    purpose: str
    command: str


def next_steps(receipt: Receipt, folder: Path | None = None) -> list[Step]:
    """`folder` has the run's output. A page leaves it out, since it is shared with its patch."""
    run, changes = shlex.quote(receipt.run_id), receipt.changes
    steps = []
    if receipt.cleanup.status != "proven" or receipt.ownership.unrestored:
        steps.append(Step("Finish the clean-up", "sudo harness recover"))
    if any(check.verdict != "pass" for check in receipt.checks):
        steps.append(Step("See what failed, and why", f"sudo harness reveal {run}"))
    has_work = changes.saved != "none" and receipt.agent.kind not in _CANNOT_GO_ON
    if receipt.verdict != "pass" and has_work:
        steps.append(_going_on(receipt, run))
    if receipt.verdict == "pass" and has_work and not receipt.in_place:
        if changes.patch == "written":
            patch = (folder or Path()) / layout.PATCH
            steps.append(Step("Take the changes", f"git apply {shlex.quote(str(patch))}"))
        elif changes.patch == "sealed":
            command = f"sudo harness reveal {run} --patch > whole.patch"
            steps.append(Step("Get the whole patch, with the withheld files", command))
    return steps


def _going_on(receipt: Receipt, run: str) -> Step:
    again = f"sudo harness run --continue {run} AGENT"
    if limit := _LIMITS.get(receipt.end_reason):
        return Step("Go on from this work, with a higher limit", f"{again} --set limits.{limit}=N")
    if receipt.verdict == "fail":
        return Step("Go on from this work, with your feedback", f"{again} --prompt TEXT")
    return Step("Go on from this work", again)

"""The two halves of a run: the agent works, and then its work is graded."""

import time
from contextlib import suppress

from harness.agents.base import Job
from harness.checks.grader import Grader, Work
from harness.errors import DISK_FULL, HarnessError, WorkerLost
from harness.evidence.layout import PATCH
from harness.evidence.receipt import Finding
from harness.stages import errands
from harness.stages.course import Course
from harness.stages.preflight import Brief
from harness.stages.worker import Worker

_WORKTREE = (
    "the workspace is a git worktree or submodule. Its repository lies outside it, so git does not "
    "work in the sandbox. Use a `git clone` if the agent needs git."
)


def let_agent_work(brief: Brief, course: Course, worker: Worker, grader: Grader) -> None:
    """Returns whatever the worker does. Only a fault that is not the worker's raises."""
    receipt = course.receipt
    if brief.agent is None:
        receipt.end_reason = "no_agent"
        return
    worker.grader = grader
    deadline = time.monotonic() + brief.task.limits.wall_s
    try:
        if brief.in_place and (git := grader.inventory.tree.entries.get(".git")):
            if git.is_folder:
                course.find(errands.history_findings(worker))
            else:
                course.event("warning", message=_WORKTREE)
        job = Job(brief.task, worker, grader.evidence, deadline, course.progress)
        receipt.end_reason = brief.agent.work(job)
    except WorkerLost:
        receipt.end_reason = "helper_lost"
    except HarnessError:
        if brief.agent.info.model:
            receipt.end_reason = "model_error"
        raise
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        # Whether that was the worker's doing is judged once it is dead.
        receipt.end_reason = "disk_limit"


def grade(brief: Brief, course: Course, grader: Grader, work: Work) -> None:
    receipt = course.receipt
    if brief.agent:
        course.event("agent_ended", end_reason=receipt.end_reason, steps=course.progress.steps)
    elif brief.given and brief.task.workspace is None:
        unseen = "changes to the runner's settings: the task has no workspace/ to compare with"
        receipt.isolation.not_observed.append(unseen)
    found: dict[tuple[str, str], Finding] = {}
    short_of_disk = receipt.end_reason == "disk_limit"
    try:
        for result, findings in grader.grade(work, final=True, short_of_disk=short_of_disk):
            found = {(f.kind, f.path): f for f in findings} | found
            receipt.checks.append(result)
            if result.verdict == "error":
                receipt.errors.append(f"check {result.name!r}: {result.reason}. Mend the task.")
            elif result.verdict == "fail" and receipt.verdict != "fail":
                receipt.verdict = "fail"
                course.draft(durable=True)
            course.event("check_result", **result.model_dump(), final=True)
    finally:
        course.find(found.values())
    keep_changes(brief, course, grader, work)
    if all(result.verdict == "pass" for result in receipt.checks):
        receipt.verdict = "pass"
    elif receipt.verdict == "fail":
        course.draft()


def keep_changes(brief: Brief, course: Course, grader: Grader, work: Work) -> None:
    evidence, receipt = grader.evidence, course.receipt
    from_solution = receipt.agent.kind == "solution"
    try:
        evidence.record_subjects(brief.task, grader.inventory.tree, work.tree)
        receipt.changes, findings = evidence.record_changes(
            grader.inventory.tree, work.tree, work.changed, from_solution
        )
    except OSError as error:
        # The worker chooses the patch's size, so a patch that does not fit is no error.
        if error.errno not in DISK_FULL:
            raise
        with suppress(OSError):
            evidence.seal(PATCH, b"")
        findings = [Finding(kind="patch_incomplete", detail="no patch: the disk is full")]
    course.find(findings)

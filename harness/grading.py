"""The final grading of a run, and keeping what the worker changed."""

from bisect import insort
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.checks.grader import Grader, Work
from harness.errors import DISK_FULL, HarnessError
from harness.evidence.receipt import Finding
from harness.output import Output
from harness.results import Results
from harness.run_config import RunConfig
from harness.state import signals
from harness.state.record import Record
from harness.task import Check
from harness.worker.sandbox import Worker


@contextmanager
def final_grading(
    config: RunConfig, record: Record, grader: Grader, tree: Path, output: Output, results: Results
) -> Iterator[None]:
    """Once the block has ended the worker, grade its tree, and keep its changes.

    If the block or the grading fails there is no verdict, but the changes are still kept.
    """
    try:
        yield
        with signals.allowed():
            work = grader.survey(tree)
            graded = {result.name for result in results.checks}
            rest = [check for check in config.task.checks if check.name not in graded]
            _grade(config, grader, work, rest, output, results)
    except BaseException:
        # The tree can be read safely only when no process can be writing to it.
        if output.announced and not record.unproven_inits():
            with suppress(HarnessError, OSError), signals.allowed():
                _keep_changes(config, grader, grader.survey(tree), output, results)
        raise
    with signals.allowed():
        _keep_changes(config, grader, work, output, results)
    if any(result.verdict == "fail" for result in results.checks):
        output.save_draft()


@signals.allowed()
def grade_with_services(
    config: RunConfig, grader: Grader, worker: Worker, output: Output, results: Results
) -> None:
    """Grade the checks that need the worker's processes, on a snapshot, while those still run."""
    checks = [check for check in config.task.checks if check.services]
    if not checks or not worker.may_have_services():
        return
    with ExitStack() as stack:
        try:
            work = grader.survey(stack.enter_context(worker.unchanging_tree()))
        except OSError:
            return  # The worker can cause this. The checks then run once it has ended.
        _grade(config, grader, work._replace(services=worker.services), checks, output, results)


def _grade(
    config: RunConfig,
    grader: Grader,
    work: Work,
    checks: Sequence[Check],
    output: Output,
    results: Results,
) -> None:
    journal, short_of_disk = grader.evidence, results.worker.used_up_disk
    results.end_reason = "disk_limit" if short_of_disk else results.end_reason or "finished"
    if not results.checks:
        if config.agent:
            steps = results.progress.steps
            journal.event("agent_ended", end_reason=results.end_reason, steps=steps)
        output.seal_ungraded()
    order = [check.name for check in config.task.checks]
    findings: dict[tuple[str, str, str], Finding] = {}
    try:
        for result, found in grader.grade(
            work, final=True, short_of_disk=short_of_disk, only=checks
        ):
            # A check that was cut short by a cancellation says nothing about the work.
            grader.sandboxes.raise_if_cancelled()
            insort(results.checks, result, key=lambda done: order.index(done.name))
            # Several checks may set the same path aside, which is one finding.
            for finding in found:
                key = (finding.kind, finding.path, "" if finding.path else finding.detail)
                findings.setdefault(key, finding)
            if result.verdict == "fail":
                # A `fail` goes to disk at once, so that a crash cannot turn it into an `error`.
                output.save_draft(durable=True)
            journal.event("check_result", **result.model_dump(), final=True)
    finally:
        output.add_findings(findings.values())


def _keep_changes(
    config: RunConfig, grader: Grader, work: Work, output: Output, results: Results
) -> None:
    evidence, before = grader.evidence, grader.inventory.tree
    from_solution = bool(config.origin["is_solution"])
    was_withheld = bool(config.regraded and config.regraded.was_patch_withheld)
    try:
        evidence.record_subjects(config.task, before, work.tree)
        results.changes, findings = evidence.record_changes(
            before, work.tree, work.changed, from_solution, config.in_place, was_withheld
        )
    except OSError as error:
        # The worker chooses the patch's size, so a patch that does not fit is no error.
        if error.errno not in DISK_FULL:
            raise
        findings = [Finding(kind="patch_incomplete", detail="no patch: the disk is full")]
    output.add_findings(findings)
    if config.image:
        from harness.system_changes import describe_system_changes

        results.system_changes, findings = describe_system_changes(
            grader.sandboxes.rootfs, work.folder
        )
        output.add_findings(findings)

"""Finishing the teardown of runs that died, from their records."""

import os
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness import teardown
from harness.errors import HarnessError, Refusal, describe
from harness.evidence import layout
from harness.evidence.receipt import AgentInfo, Receipt
from harness.evidence.signing import load_signer
from harness.evidence.store import Evidence, seal_dead_runs_work
from harness.masking.masker import build_masker
from harness.pages.page import render_page
from harness.results import Results, draft_receipt, write_receipt
from harness.state import leases, signals
from harness.state.folder import State
from harness.state.record import Record
from harness.trees import ownership
from harness.trees.archive import ArchivedTree
from harness.trees.layers import PreparedTree, current_tree
from harness.trees.tree import Tree
from harness.trees.walk import FILE_FLAGS


@dataclass(frozen=True)
class Recovered:
    """What became of one dead run."""

    run_id: str
    errors: list[str] = field(default_factory=list)
    """This is empty if nothing of the run is left."""
    receipt: Receipt | None = None
    """The run's receipt, if this recovery wrote it."""

    def __str__(self) -> str:
        if self.errors:
            return f"run {self.run_id} is not yet recovered: {' '.join(self.errors)}"
        where = self.receipt and self.receipt.folder
        said = f"recovered run {self.run_id}" + (f"; its receipt is in {where}" if where else "")
        if self.receipt and any(f.kind == "git_put_back" for f in self.receipt.findings):
            said += f"; changes to git's settings were undone, and kept in sealed/{self.run_id}"
        return said


def recover(state: State | str | os.PathLike[str] | None = None) -> list[Recovered]:
    """Finish every dead run, and leave live ones alone. It can be killed, and run again."""
    state = State.open(state.root if isinstance(state, State) else state)
    with signals.interruptible():
        return recover_dead_runs(state)


def recover_dead_runs(state: State) -> list[Recovered]:
    """`recover` without its signal handlers. Every run starts with this."""
    results = []
    for run_id in sorted(os.listdir(state.live())):
        if record := Record.take(state, run_id):
            with signals.deferred(), record:
                results += _recover(record)
    return results


def forget(run_id: str, state: State | str | os.PathLike[str] | None = None) -> None:
    """Give up restoring a dead run's workspace, so that recovery can finish without it."""
    state = State.open(state.root if isinstance(state, State) else state)
    record = Record.take(state, run_id) if run_id in os.listdir(state.live()) else None
    if record is None:
        raise Refusal(f"{run_id} is not a dead run of {state.root}. `harness recover` lists them.")
    with record:
        record.ledger.unlink(missing_ok=True)
        try:
            record.load()
        except HarnessError:
            teardown.release(record)


def _recover(record: Record) -> list[Recovered]:
    try:
        record.load()
        if record.is_empty:
            teardown.release(record)
            return []
        with closing(leases.Claims()) as claims, ExitStack() as stack:
            done = teardown.Teardown()
            teardown.tear_down(record, claims, None, done, lambda: _save_work(record))
            if not _owes_receipt(record):
                if done.complete:
                    teardown.release(record)
                return [Recovered(record.run_id, done.errors)]
            receipt = write_receipt(record, _draft(record), done, lambda: _resume(record, stack))
            left = record.folder.exists()
            return [Recovered(record.run_id, receipt.errors[1:] if left else [], receipt)]
    except (HarnessError, OSError) as error:
        return [Recovered(record.run_id, [describe(error)])]


def _save_work(record: Record) -> None:
    if not record.trees or record.receipt_written or record.restored:
        return
    frozen, folder = record.trees
    in_place = record.header.workspace is not None
    # Work that cannot be read, as after a power cut, must not hold up the rest of the recovery.
    with suppress(OSError, ValueError), _reopen(frozen) as before:
        # The owner of the folder above could have put another at the workspace's path.
        if in_place and not _is_still_handed_over(record, folder):
            return
        masker = build_masker(None, before, load_signer(record.state).secrets)
        sealed = record.state.sealed(record.run_id)
        seal_dead_runs_work(
            sealed,
            masker,
            before,
            current_tree(before, folder, before.left_out if in_place else ()),
            in_place,
        )


def _reopen(frozen: Path) -> AbstractContextManager[Tree]:
    return nullcontext(PreparedTree(frozen)) if frozen.is_dir() else ArchivedTree.reopen(frozen)


def _is_still_handed_over(record: Record, folder: Path) -> bool:
    status = os.lstat(folder)
    return status.st_ino == record.header.workspace_inode and status.st_uid in (record.uids or ())


def _owes_receipt(record: Record) -> bool:
    if record.receipt_written:
        return False
    # A retry in CI clears the output folder and names it again. It is then no longer this run's.
    if record.header.out and not _still_ours(record, record.out):
        record.record_new_out(record.state.runs(record.run_id))
        record.state.index(record.run_id).unlink(missing_ok=True)
    return not os.path.lexists(record.out / layout.RECEIPT)


def _still_ours(record: Record, out: Path) -> bool:
    try:
        with open(os.open(out / layout.JOURNAL, FILE_FLAGS), "rb") as journal:
            first = journal.readline(1000)
    except FileNotFoundError:
        # Recovery replaces the journal, and may have been killed doing so.
        return out.is_dir() and (not record.draft or record.journal_resumed)
    except OSError:
        return False
    return b'"run_id"' not in first or record.run_id.encode() in first


def _draft(record: Record) -> Receipt:
    if record.draft:
        draft = Receipt.model_validate(record.draft)
    else:
        draft = draft_receipt(record, Results(), AgentInfo(kind=record.header.agent))
    return draft.model_copy(
        update={
            "recovered": True,
            "end_reason": draft.end_reason if draft.verdict == "fail" else "crashed",
            "errors": ["the harness died before the run was finished, and recovery ended it"],
        }
    )


def _resume(record: Record, stack: ExitStack) -> Evidence:
    out, owner = record.out, record.header.owner
    record.record_journal_resumed()
    ownership.make_resolved(out, owner, 0o700)
    signer = load_signer(record.state)
    masker = build_masker(None, None, signer.secrets)
    evidence = Evidence(
        record.run_id, out, owner, record.state, masker, signer, render_page, resume=True
    )
    stack.enter_context(evidence).event("recovered")
    return evidence

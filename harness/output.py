"""A run's output folder: opening its evidence, and closing it with the receipt."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness import teardown
from harness.checks.inventory import Inventory
from harness.errors import HarnessError, Refusal, describe
from harness.evidence.earlier import with_earlier_work
from harness.evidence.layout import SEALED_UNGRADED
from harness.evidence.receipt import Finding, Receipt
from harness.evidence.store import Evidence
from harness.masking.masker import Masker, build_masker, indexed_checks
from harness.pages.page import render_page
from harness.request import OnEvent as OnEvent
from harness.results import Failure, Results, draft_receipt, write_receipt
from harness.run_config import RunConfig
from harness.state import signals
from harness.state.cache import Cache
from harness.state.record import Record
from harness.trees import ownership
from harness.trees.remove import remove_tree


@contextmanager
def run_output(config: RunConfig, record: Record, results: Results) -> Iterator["Output"]:
    """However the block ends, write the receipt. A refused run leaves no output at all."""
    listener = _Listener(config.on_event)
    try:
        with ExitStack() as stack:
            output = Output(config, record, results, listener, stack)
            try:
                yield output
            except BaseException as error:
                if isinstance(error, Refusal) and output.can_be_withdrawn():
                    output.withdraw()
                else:
                    results.failure = Failure.of(error)
                    output.close()
                raise
            output.close()
    finally:
        listener.deliver_held()


class Output:
    """The output folder of one run, and the evidence in it once that has been opened."""

    def __init__(
        self,
        config: RunConfig,
        record: Record,
        results: Results,
        listener: "_Listener",
        stack: ExitStack,
    ) -> None:
        self._config = config
        self._record = record
        self._results = results
        self._listener = listener
        self.until_receipt = stack
        """What is entered here stays open until the receipt is written."""
        self._made_folders: list[Path] = []
        self._evidence: Evidence | None = None
        self._announced = False

    def open_evidence(self, inventory: Inventory, while_waiting: Callable[[], None]) -> Evidence:
        """Make the folder and its journal. Text of the starting tree is known, and not masked."""
        config, cache = self._config, Cache(self._config.state)
        # Feedback often quotes a failing check, and does not make that text public.
        files = inventory.task.check_files
        task = replace(config.task, prompt=config.task_prompt, check_files=files)
        current = with_earlier_work(inventory.tree)
        with signals.allowed():
            index = self.until_receipt.enter_context(indexed_checks(task, cache, while_waiting))
            masker = build_masker(task, inventory.tree, config.secrets, index, current)
        evidence = self._open(masker)
        if index:
            evidence.digest_meanwhile(config.task)
        return evidence

    def _open_after_failed_setup(self) -> Evidence:
        """The run ended before any check file was put in a sandbox. Only feedback can quote one."""
        config = self._config
        files = config.task.check_files if config.earlier else {}
        task = replace(config.task, prompt=config.task_prompt, check_files=files)
        return self._open(build_masker(task, None, config.secrets))

    def _open(self, masker: Masker) -> Evidence:
        config, record = self._config, self._record
        owner = record.header.owner
        try:
            mode = 0o755 if config.out else 0o700
            self._made_folders += ownership.make_resolved(record.out, owner, mode)
        except OSError as error:
            raise Refusal(f"--out: {describe(error)}. Name a folder that can be made.") from None
        try:
            evidence = Evidence(
                record.run_id,
                record.out,
                owner,
                config.state,
                masker,
                config.signer,
                render_page,
                self._listener,
            )
        except HarnessError as taken:
            # Another run was given the same folder, and got there first.
            remove_tree(config.state.sealed(record.run_id))
            raise Refusal(str(taken)) from None
        self._evidence = self.until_receipt.enter_context(evidence)
        return self._evidence

    def announce_start(self) -> None:
        """Write the journal's first event. From here on the run is owed a receipt."""
        config = self._config
        self._announced = True
        # A copy of the user's folder lies as far from its starting tree as the folder does.
        is_copy = config.earlier and config.is_users_folder and not config.in_place
        undo = config.earlier.undo if config.earlier and is_copy else None
        self._journal.record_origin(config.origin, undo)
        self._journal.event(
            "run_started",
            run_id=self._record.run_id,
            task=config.task.name,
            prompt=config.task.prompt,
            agent=config.agent_info.model_dump(),
            level=config.level,
            strict=config.strict,
            in_place=config.in_place,
        )
        for message in config.warnings:
            self._journal.event("warning", message=message)
        self.save_draft()

    @property
    def announced(self) -> bool:
        return self._announced

    def add_findings(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._results.findings.append(finding)
            self._journal.event("finding", **finding.model_dump())

    def save_draft(self, *, durable: bool = False) -> None:
        """Put the receipt so far in the run's record, where recovery would find it."""
        draft = self._journal.masked(self._draft(graded=False))
        self._record.record_draft(draft.model_dump(mode="json"), durable=durable)

    def seal_ungraded(self) -> None:
        """Keep what a regrade must repeat of this run. With no room for it, there is no regrade."""
        ungraded = self._journal.masked(self._draft(graded=False))
        with suppress(OSError):
            self._journal.seal(SEALED_UNGRADED, ungraded.model_dump_json().encode())

    def can_be_withdrawn(self) -> bool:
        return not self._announced and self._results.teardown.complete

    def withdraw(self) -> None:
        if self._evidence:
            self._evidence.discard()
        for folder in reversed(self._made_folders):
            with suppress(OSError):
                folder.rmdir()
        teardown.release(self._record)

    def close(self) -> None:
        def started_evidence() -> Evidence:
            evidence = self._evidence or self._open_after_failed_setup()
            if not self._announced:
                self.announce_start()
            return evidence

        self._listener.hold()
        draft = self._draft(graded=self._results.failure is None)
        done = self._results.teardown
        self._results.receipt = write_receipt(self._record, draft, done, started_evidence)

    @property
    def _journal(self) -> Evidence:
        assert self._evidence is not None
        return self._evidence

    def _draft(self, *, graded: bool) -> Receipt:
        config = self._config
        return draft_receipt(
            self._record,
            self._results,
            config.agent_info,
            graded=graded,
            not_observed=config.not_observed,
            regrades=config.regraded.receipt.run_id if config.regraded else None,
            started_from=config.earlier.receipt.run_id if config.earlier else None,
        )


class _Listener:
    """Passes events to the caller's `on_event`, so that nothing it does can cost the receipt."""

    def __init__(self, on_event: Callable[[dict[str, Any]], None] | None) -> None:
        self._on_event = on_event
        self._held: list[dict[str, Any]] | None = None
        self._has_raised = False

    def __call__(self, event: dict[str, Any]) -> None:
        if self._held is not None:
            self._held.append(event)
        elif self._on_event:
            try:
                self._on_event(event)
            except Exception:
                if not self._has_raised:
                    import logging

                    logging.getLogger("harness").exception("on_event raised. The run goes on.")
                self._has_raised = True

    def hold(self) -> None:
        """Keep the last events back until the receipt is written."""
        self._held = []

    def deliver_held(self) -> None:
        held, self._held = self._held or [], None
        for event in held:
            self(event)

"""What one run holds, from its leases to its receipt."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from harness import teardown
from harness.agents.base import Progress
from harness.errors import HarnessError, Interrupted, Refusal, describe
from harness.evidence.receipt import Finding, Receipt
from harness.evidence.store import Evidence
from harness.masking.masker import build_masker
from harness.pages.page import render_page
from harness.sandbox.factory import SandboxFactory
from harness.sandbox.launcher import Launcher
from harness.sandbox.levels import FLAGS
from harness.sandbox.rootfs import RUNTIME_DIR, LandlockedRoot, MountedRoot, Uids
from harness.stages import closing as last
from harness.stages.preflight import Brief
from harness.stages.starting import Start, prepare_tree
from harness.state import leases
from harness.state.record import Record
from harness.trees import ownership
from harness.trees.remove import remove_tree
from harness.trees.tree import Tree
from harness.workspace import vetting

OnEvent = Callable[[dict[str, Any]], None]
_ROOM_FOR_GIT = 1 << 20


class Course:
    def __init__(
        self, brief: Brief, record: Record, stack: ExitStack, on_event: OnEvent | None
    ) -> None:
        """What is entered on `stack` is held until after teardown."""
        self._brief = brief
        self._record = record
        self._stack = stack
        self._on_event = on_event
        self._began = time.monotonic()
        self._claims = stack.enter_context(closing(leases.Claims()))
        self._held: int | None = None
        self._room = stack.enter_context(ExitStack())
        self._before: Tree | None = None
        self._site: SandboxFactory | None = None
        self._evidence: Evidence | None = None
        self.progress = Progress()
        self._done: teardown.Teardown | None = None
        self._out = last.out_of(record)
        self._made: list[Path] = []
        self.warnings: list[str] = []
        self.receipt = last.blank_receipt(record)

    def set_up(self, launcher: Launcher) -> tuple[SandboxFactory, Start]:
        brief, record = self._brief, self._record
        if brief.in_place:
            claim = vetting.claim(str(brief.source), brief.state, record.run_id)
            self._held = self._stack.enter_context(claim)
        uids = leases.lease(brief.state, record.run_id, self._claims)
        record.add("uids", uids)
        self.receipt.isolation.worker_uid, self.receipt.isolation.check_uid = uids
        self._make_out()
        full = brief.level == "full"
        root = record.make_root(reached_by_path=not full)
        kind = MountedRoot if full else LandlockedRoot
        runtime = RUNTIME_DIR if full else str(root / "runtime")
        layout = kind(brief.task, brief.view, Uids(*uids), brief.workdir, runtime, brief.needs.path)
        if isinstance(layout, LandlockedRoot):
            layout.write_runtime_dir()
            cause = launcher.obstacles["full"]
            self.warnings.append(f"running at the reduced isolation level: {cause}. {FLAGS}")
        self._site = SandboxFactory(launcher, record, layout, threading.Event())
        start = prepare_tree(brief, self._site, self._held, self._stack)
        self._before = start.inventory.tree
        if self._held is not None and ".git" in self._before.entries:
            self._reserve_room_for_git(self._held)
        return self._site, start

    def _reserve_room_for_git(self, workspace: int) -> None:
        """So that its settings can be put back even if the worker fills the workspace's disk."""
        with suppress(OSError):
            fd = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=workspace)
            self._room.callback(os.close, fd)
            os.posix_fallocate(fd, 0, _ROOM_FOR_GIT)

    def _tear_down(self) -> teardown.Teardown:
        self._room.close()
        return teardown.tear_down(self._record, self._claims, self._held)

    def _make_out(self) -> None:
        owner = ownership.Owner(*self._record.last("run")["owner"])
        try:
            self._made = ownership.make_resolved(
                self._out, owner, 0o755 if self._brief.out else 0o700
            )
        except OSError as error:
            raise Refusal(f"--out: {describe(error)}. Name a folder that can be made.") from None

    def event(self, type: str, /, **fields: object) -> None:
        self.evidence().event(type, **fields)

    def evidence(self) -> Evidence:
        """Opened late, so that a refused run leaves no output."""
        if self._evidence is None:
            brief, record, receipt = self._brief, self._record, self.receipt
            owner = ownership.Owner(*record.last("run")["owner"])
            if not self._out.exists():
                self._make_out()
            secrets = [*brief.signer.secrets, *brief.needs.secrets]
            masker = build_masker(brief.task, self._before, secrets)
            try:
                evidence = Evidence(
                    record.run_id,
                    self._out,
                    owner,
                    brief.state,
                    masker,
                    brief.signer,
                    render_page,
                    self._on_event,
                )
            except HarnessError as taken:
                # Another run was given the same folder, and got there first.
                remove_tree(brief.state.sealed(record.run_id))
                raise Refusal(str(taken)) from None
            self._evidence = self._stack.enter_context(evidence)
            if brief.agent:
                receipt.agent = brief.agent.info
            self._evidence.event(
                "run_started",
                run_id=record.run_id,
                task=brief.task.name,
                prompt=brief.task.prompt,
                agent=receipt.agent.model_dump(),
                level=brief.level,
                strict=brief.strict,
                in_place=brief.in_place,
            )
            for message in self.warnings:
                self._evidence.event("warning", message=message)
            self.draft()
        return self._evidence

    def find(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.receipt.findings.append(finding)
            self.event("finding", **finding.model_dump())

    def draft(self, *, durable: bool = False) -> None:
        """Put the receipt so far in the record, for recovery."""
        self.receipt.steps = self.progress.steps
        self.receipt.usage = self.progress.usage
        self.receipt.summary = self.progress.summary
        draft = self.evidence().masked(self.receipt).model_dump(mode="json")
        self._record.note("draft", draft, durable=durable)

    def stopped_by(self, error: BaseException) -> None:
        receipt = self.receipt
        if isinstance(error, Interrupted):
            receipt.end_reason = "interrupted"
            last.fail_with(receipt, f"interrupted by {signal.Signals(error.signal).name}")
            return
        if receipt.end_reason != "model_error":
            receipt.end_reason = "harness_error"
        last.fail_with(receipt, describe(error))

    def refused(self) -> bool:
        """Undo the set-up, leaving no output. False if a receipt is owed after all."""
        if self._evidence is not None:
            return False
        self._done = self._tear_down()
        if not self._done.complete:
            return False
        for folder in reversed(self._made):
            with suppress(OSError):
                folder.rmdir()
        teardown.release(self._record)
        return True

    def finish(self) -> Receipt:
        receipt = self.receipt
        done = self._done or self._tear_down()
        receipt.steps, receipt.usage = self.progress.steps, self.progress.usage
        receipt.summary = self.progress.summary
        receipt.resources.wall_s = round(time.monotonic() - self._began, 3)
        if self._site:
            receipt.resources.cpu_s = round(self._site.cpu_s, 3)
            receipt.resources.peak_memory_mb = round(self._site.peak_kb / 1024, 1)
        return last.close(self._record, receipt, done, self.evidence)

"""The only place where a run's evidence is written.

The output folder belongs to someone who is not root, so nothing in it is ever read back. The
journal and the patches have originals in the sealed store; the page, the signature and recovery
work from those.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Self

from harness.evidence import layout, subjects
from harness.evidence.changes import NOT_SEARCHED, SOLUTION, WITHHELD_BEFORE, seal_changes
from harness.evidence.folders import OutputFolder, SealedFolder
from harness.evidence.journal import Journal, OnEvent
from harness.evidence.reading import parsed_line, shared_patch_name
from harness.evidence.receipt import Changes, Finding, Receipt
from harness.evidence.signing import Signer
from harness.forks import Unshared
from harness.masking.masker import Masker
from harness.masking.scrub import masked_model, masked_value
from harness.masking.stream import MaskedStream
from harness.state.folder import State
from harness.task import Task
from harness.trees.ownership import Owner
from harness.trees.remove import remove_tree
from harness.trees.tree import Tree, changed_paths

_DRAFT = ".receipt.json.draft"
_WRITTEN_LAST = (layout.RECEIPT, _DRAFT, layout.PAGE, layout.ENVELOPE)

RenderPage = Callable[[Receipt, Iterable[dict[str, Any]], Iterable[bytes]], Iterable[str]]
"""Draws receipt.html from the receipt, the journal's events and the patch's lines."""


def was_patch_withheld(folder: Path) -> bool:
    """Whether the run whose sealed store is `folder` kept any of its patch out of its output."""
    return bool(_notes_in(SealedFolder(folder)).get("changes", {}).get("patch") == "sealed")


def seal_dead_runs_work(
    folder: Path, masker: Masker, before: Tree, after: Tree, in_place: bool
) -> None:
    """Save the work of a run that died before doing so. `folder` is its sealed store.

    The task's checks are no longer known, so the patch cannot be searched and is sealed whole.
    """
    sealed = SealedFolder(folder)
    if "changes" in _notes_in(sealed):
        return
    changed = changed_paths(before, after)
    changes, findings = seal_changes(sealed, masker, before, after, changed, NOT_SEARCHED, in_place)
    notes = {
        "changes": masked_model(changes, masker).model_dump(),
        "findings": [masked_model(finding, masker).model_dump() for finding in findings],
    }
    sealed.append(layout.SEALED_NOTES, notes)


def _notes_in(sealed: SealedFolder) -> dict[str, Any]:
    notes: dict[str, Any] = {}
    with suppress(FileNotFoundError), sealed.open(layout.SEALED_NOTES, "rb") as file:
        for line in file:
            notes.update(parsed_line(line) or {})
    return notes


class Evidence:
    """Masks all that a run reports, and writes it to the output folder and the sealed store."""

    def __init__(
        self,
        run_id: str,
        out: Path,
        owner: Owner,
        state: State,
        masker: Masker,
        signer: Signer,
        render_page: RenderPage,
        on_event: OnEvent | None = None,
        resume: bool = False,
    ) -> None:
        """`out` is a path with no link in it. With `resume`, go on from what a dead run left."""
        self._run_id = run_id
        self._masker = masker
        self._signer = signer
        self._render_page = render_page
        self._index = state.index(run_id)
        self._notes: dict[str, Any] = {}
        self._patch_digests: dict[str, str] = {}
        self._digesting: threading.Thread | None = None
        self._task_digest: dict[str, str] = {}
        with ExitStack() as stack:
            self._out = stack.enter_context(closing(OutputFolder(out, owner)))
            self._sealed = SealedFolder(state.sealed(run_id))
            flags = os.O_RDWR | os.O_CREAT | os.O_CLOEXEC
            original = os.open(self._sealed.path / layout.JOURNAL, flags, 0o600)
            stack.callback(os.close, original)
            if resume:
                self._out.remove(_DRAFT, *layout.SIGNED_FILES, layout.ENVELOPE)
            copy = stack.enter_context(Unshared(lambda: self._out.create(layout.JOURNAL)))
            self._journal = stack.enter_context(closing(Journal(original, copy, on_event)))
            if resume:
                self._read_notes()
            with suppress(FileExistsError):
                self._index.symlink_to(self._out.path)
            self._resources = stack.pop_all()

    def event(self, type: str, /, **fields: object) -> None:
        masked = masked_value(fields, self._masker)
        seq = self._journal.append(type, masked)
        if seq is not None and masked != fields:
            for_owner = masked_value(fields, self._masker.for_owner)
            # Without this record the owner's page shows the masked event, which is no failure.
            with suppress(OSError):
                if for_owner != masked:
                    self._sealed.append(layout.SEALED_UNMASKED, {"seq": seq, "fields": for_owner})

    def stream(self, type: str, /) -> MaskedStream:
        def append(text: str) -> None:
            self._journal.append(type, {"output": text})

        return MaskedStream(self._masker, append)

    def hide_lines(self, check: str, lines: Iterable[bytes], known: bytes) -> None:
        """From now on, mask these lines as text of `check`, but no part that `known` has."""
        self._masker = self._masker.with_lines(check, lines, known)

    def seal(self, name: str, data: bytes) -> None:
        """Keep `data`, unmasked, where only root can read it."""
        if "/" in name:
            raise ValueError(f"{name!r} is not a file's name")
        with self._sealed.open(name, "wb") as file:
            file.write(data)

    def seal_check(
        self,
        check: str,
        attempt: int,
        final: bool,
        output: bytes,
        tests: Mapping[str, str],
        messages: Mapping[str, str] | None = None,
    ) -> None:
        """`tests` has each test's outcome by its real id, and `messages` says why one failed."""
        record = {
            "check": check,
            "attempt": attempt,
            "final": final,
            "tests": dict(tests),
            "messages": dict(messages or {}),
            "output": output.decode(errors="surrogateescape"),
        }
        self._sealed.append(layout.SEALED_CHECKS, record)

    def record_changes(
        self,
        before: Tree,
        after: Tree,
        changed: list[str],
        from_solution: bool,
        in_place: bool = False,
        was_withheld: bool = False,
    ) -> tuple[Changes, list[Finding]]:
        """Seal the saved work and the patch, and put in the output folder what is fit to share."""
        reason = SOLUTION if from_solution else WITHHELD_BEFORE if was_withheld else None
        changes, findings = seal_changes(
            self._sealed, self._masker, before, after, changed, reason, in_place
        )
        self._share_patch(changes)
        self._note(changes=masked_model(changes, self._masker).model_dump())
        return changes, findings

    def record_origin(self, origin: Mapping[str, object], undo: Path | None) -> None:
        """Keep what a later run needs to start from this one. `undo` is an earlier run's."""
        self.seal(layout.SEALED_ORIGIN, json.dumps({"schema": 1, **origin}).encode())
        if undo:
            os.link(undo, self._sealed.path / layout.SEALED_UNDO)

    def digest_meanwhile(self, task: Task) -> None:
        """Hash a large task in a thread, so that `record_subjects` of it need not wait."""

        def digest() -> None:
            self._task_digest = subjects.task_digest(task, self._signer)

        self._digesting = threading.Thread(target=digest, name="digest", daemon=True)
        self._digesting.start()
        self._resources.callback(self._digesting.join)

    def record_subjects(self, task: Task, before: Tree, after: Tree) -> None:
        if self._digesting:
            self._digesting.join()
        digests = {
            "task": self._task_digest or subjects.task_digest(task, self._signer),
            "tree_before": subjects.tree_digest(before, self._signer),
            "tree_after": subjects.tree_digest(after, self._signer),
        }
        self._note(digests=digests)

    def masked(self, receipt: Receipt) -> Receipt:
        return masked_model(receipt, self._masker)

    def finish(self, receipt: Receipt) -> Receipt:
        """Write the page, the envelope and, last, receipt.json. The journal ends here."""
        receipt = self.masked(receipt)
        receipt.run_id = self._run_id
        if receipt.recovered and "changes" in self._notes:
            receipt.changes = Changes.model_validate(self._notes["changes"])
            receipt.findings += map(Finding.model_validate, self._notes.get("findings", []))
        events = self._journal.end()
        try:
            self._out.remove(*_WRITTEN_LAST)
            self._write_receipt(receipt, events)
        except BaseException:
            with suppress(OSError):
                self._out.remove(*_WRITTEN_LAST)
            self._journal.reopen()
            raise
        receipt._folder = self._out.path
        return receipt

    def discard(self) -> None:
        """Close, and leave no trace of a run that was refused before its first event."""
        self._journal.close()
        try:
            self._out.remove(layout.JOURNAL, *self._patch_digests)
            self._index.unlink(missing_ok=True)
            remove_tree(self._sealed.path)
        finally:
            self.close()

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _note(self, **notes: object) -> None:
        """Remember something for `finish`, even if that is called by recovery."""
        self._sealed.append(layout.SEALED_NOTES, notes)
        self._notes.update(notes)

    def _read_notes(self) -> None:
        self._notes = _notes_in(self._sealed)
        if "changes" in self._notes and (self._sealed.path / layout.PATCH).exists():
            self._share_patch(Changes.model_validate(self._notes["changes"]))

    def _share_patch(self, changes: Changes) -> None:
        self._out.remove(layout.PATCH, layout.PARTIAL_PATCH)
        self._patch_digests = {}
        if name := shared_patch_name(changes):
            self._patch_digests = {name: self._out.write(name, self._sealed.chunks(name))}

    def _write_receipt(self, receipt: Receipt, events: int) -> None:
        files = dict(self._patch_digests)
        digests = dict(self._notes.get("digests", {}))
        if self._notes.get("changes", {}).get("patch") == "sealed":
            digest = self._signer.keyed_digest(self._sealed.chunks(layout.PATCH))
            digests["sealed_patch"] = {"hmac-sha256": digest, "covers": "content"}
        whole = hashlib.sha256()
        for chunk in self._sealed.chunks(layout.JOURNAL):
            whole.update(chunk)
        files[layout.JOURNAL] = whole.hexdigest()
        with ExitStack() as stack:
            journal = stack.enter_context(self._sealed.open(layout.JOURNAL, "rb"))
            patch: Iterable[bytes] = ()
            for name in self._patch_digests:
                patch = stack.enter_context(self._sealed.open(name, "rb"))
            page = self._render_page(receipt, map(json.loads, journal), patch)
            files[layout.PAGE] = self._out.write(layout.PAGE, map(str.encode, page))
        text = receipt.model_dump_json(indent=2) + "\n"
        files[layout.RECEIPT] = self._out.write(_DRAFT, [text.encode()])
        predicate = {
            "schema": 1,
            "run_id": receipt.run_id,
            "task": receipt.task,
            "verdict": receipt.verdict,
            "events": events,
            "digests": digests,
        }
        self._out.write(layout.ENVELOPE, [self._signer.envelope(files, predicate)])
        self._out.rename(_DRAFT, layout.RECEIPT)

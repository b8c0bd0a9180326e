"""The one door through which a run's evidence is written.

The output folder belongs to someone who is not root, so nothing in it is ever read back. The
journal and the patch have originals in the sealed store; the page, the signature and recovery
work from those.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from harness.errors import HarnessError
from harness.evidence import layout, patch, subjects
from harness.evidence.layout import OUTPUT_FILES as OUTPUT_FILES
from harness.evidence.reading import parsed_line
from harness.evidence.receipt import Changes, Finding, Receipt
from harness.evidence.signing import Signer
from harness.masking.masker import Masker
from harness.masking.scrub import masked_model, masked_value
from harness.masking.stream import MaskedStream
from harness.state.folder import State
from harness.task import Task
from harness.trees.ownership import Owner, give
from harness.trees.tree import CHUNK, Tree
from harness.trees.walk import FOLDER_FLAGS, open_parent

MAX_LISTED = 200
MAX_OMISSIONS = 20

_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW | os.O_CLOEXEC
_DRAFT = ".receipt.json.draft"
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


RenderPage = Callable[[Receipt, Iterable[dict[str, Any]], Iterable[bytes]], Iterable[str]]
"""Draws receipt.html from the receipt, the journal's events and the patch's lines."""


class _Chain(NamedTuple):
    size: int = 0
    seq: int = 0
    prev: str = layout.FIRST_PREV


class Evidence:
    def __init__(
        self,
        run_id: str,
        out: Path,
        owner: Owner,
        state: State,
        masker: Masker,
        signer: Signer,
        render_page: RenderPage,
        on_event: Callable[[dict[str, Any]], None] | None = None,
        resume: bool = False,
    ) -> None:
        """`out` is a path with no link in it. With `resume`, go on from what a dead run left."""
        self._run_id = run_id
        self._out = Path(os.path.abspath(out))
        self._owner = owner
        self._masker = masker
        self._signer = signer
        self._render_page = render_page
        self._on_event = on_event
        self._sealed = state.sealed(run_id)
        self._lock = threading.RLock()
        self._chain = _Chain()
        self._torn = False
        self._open = False
        self._notes: dict[str, Any] = {}
        self._files: dict[str, str] = {}
        with ExitStack() as stack:
            self._folder = _closing(stack, _open_without_links(self._out))
            self._sealed.mkdir(0o700, exist_ok=True)
            flags = os.O_RDWR | os.O_CREAT | os.O_CLOEXEC
            original = _closing(stack, os.open(self._sealed / layout.JOURNAL, flags, 0o600))
            if resume:
                self._remove(_DRAFT, *OUTPUT_FILES)
            self._journals = original, _closing(stack, self._create(layout.JOURNAL))
            if resume:
                self._resume()
            with suppress(FileExistsError):
                state.index(run_id).symlink_to(self._out)
            self._descriptors = stack.pop_all()
        self._open = True

    def event(self, type: str, /, **fields: object) -> None:
        self._append(type, masked_value(fields, self._masker))

    def stream(self, type: str, /) -> MaskedStream:
        return MaskedStream(self._masker, lambda text: self._append(type, {"output": text}))

    def seal(self, name: str, data: bytes) -> None:
        """Keep `data`, unmasked, where only root can read it."""
        if "/" in name:
            raise ValueError(f"{name!r} is not a file's name")
        with self._open_sealed(name, "wb") as file:
            file.write(data)

    def seal_check(
        self, check: str, attempt: int, final: bool, output: bytes, tests: Mapping[str, str]
    ) -> None:
        text = output.decode(errors="surrogateescape")
        record = {"check": check, "attempt": attempt, "final": final, "tests": dict(tests)}
        self._seal_line(layout.SEALED_CHECKS, {**record, "output": text})

    def record_changes(
        self, before: Tree, after: Tree, changed: list[str], from_solution: bool
    ) -> tuple[Changes, list[Finding]]:
        """Write the patch: to the output folder if it is fit to share, else only sealed."""
        paths, omitted = patch.plan(before, after, changed)
        changes = Changes(files=len({*paths, *dict(omitted)}), omitted=len(omitted))
        telling = None
        with self._open_sealed(layout.PATCH, "wb") as file:
            for text, carried, summary in patch.file_patches(before, after, paths):
                file.write(text)
                changes.added += summary.added
                changes.removed += summary.removed
                if len(changes.listed) < MAX_LISTED:
                    changes.listed.append(summary)
                if not (telling or from_solution) and any(map(self._masker.holds, carried)):
                    telling = summary.path
        findings = [
            Finding(kind="patch_incomplete", path=path[:1000], detail=f"not in the patch: {why}")
            for path, why in omitted[:MAX_OMISSIONS]
        ]
        if len(omitted) > MAX_OMISSIONS:
            detail = f"{len(omitted) - MAX_OMISSIONS} more paths are not in the patch"
            findings.append(Finding(kind="patch_incomplete", detail=detail))
        if paths and (telling or from_solution):
            changes.patch = "sealed"
            why = "is the task's solution" if from_solution else "holds check text or a secret"
            detail = f"the patch {why}, so it is in the sealed store; see `harness reveal`"
            findings.append(Finding(kind="patch_sealed", path=telling or "", detail=detail))
        elif paths:
            changes.patch = "written"
        self._share_patch(changes.patch)
        self._note(changes=masked_value(changes, self._masker))
        return changes, findings

    def record_subjects(self, task: Task, before: Tree, after: Tree) -> None:
        digests = {
            "task": subjects.task_digest(task, self._signer),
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
        with self._lock:
            self._mend()
            self._open = False
            self._remove(layout.RECEIPT, _DRAFT, layout.PAGE, layout.ENVELOPE)
            try:
                self._write_receipt(receipt)
            except BaseException:
                with suppress(OSError):
                    self._remove(layout.RECEIPT, _DRAFT, layout.PAGE, layout.ENVELOPE)
                self._open = True
                raise
        receipt._folder = self._out
        return receipt

    def close(self) -> None:
        with self._lock:
            self._open = False
            self._descriptors.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _append(self, type: str, fields: dict[str, Any]) -> None:
        with self._lock:
            if not self._open:
                return  # A thread that outlived its run must not spoil what was signed.
            self._mend()
            size, seq, prev = self._chain
            time = datetime.now(UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
            head = {"schema": 1, "seq": seq, "time": time, "type": type, "prev": prev}
            event = {**head, **fields, **head}
            line = _encode(event).encode()
            # A full disk or a signal can stop this anywhere. The line counts once the chain has it.
            self._torn = True
            for fd in self._journals:
                _write_at(fd, line + b"\n", size)
            self._chain = _Chain(size + len(line) + 1, seq + 1, hashlib.sha256(line).hexdigest())
            self._torn = False
            if self._on_event:
                self._on_event(event)

    def _mend(self) -> None:
        if self._torn:
            for fd in self._journals:
                os.ftruncate(fd, self._chain.size)
            self._torn = False

    def _resume(self) -> None:
        with self._open_sealed(layout.JOURNAL, "rb") as file:
            for line in file:
                size, seq, prev = self._chain
                if line[-1:] != b"\n" or (parsed_line(line) or {}).get("prev") != prev:
                    break
                _write_at(self._journals[1], line, size)
                digest = hashlib.sha256(line[:-1]).hexdigest()
                self._chain = _Chain(size + len(line), seq + 1, digest)
        self._torn = True
        with suppress(FileNotFoundError), self._open_sealed(layout.SEALED_NOTES, "rb") as file:
            for line in file:
                self._notes.update(parsed_line(line) or {})
        if "changes" in self._notes and (self._sealed / layout.PATCH).exists():
            self._share_patch(self._notes["changes"]["patch"])

    def _note(self, **notes: object) -> None:
        """Remember something for `finish`, even if that is called by recovery."""
        self._seal_line(layout.SEALED_NOTES, notes)
        self._notes.update(notes)

    def _share_patch(self, status: str) -> None:
        self._remove(layout.PATCH)
        self._files.pop(layout.PATCH, None)
        if status != "sealed":
            self._files[layout.PATCH] = self._write(layout.PATCH, self._read_sealed(layout.PATCH))

    def _write_receipt(self, receipt: Receipt) -> None:
        files = dict(self._files)
        digests = dict(self._notes.get("digests", {}))
        if self._notes.get("changes", {}).get("patch") == "sealed":
            digest = self._signer.keyed_digest(self._read_sealed(layout.PATCH))
            digests["sealed_patch"] = {"hmac-sha256": digest, "covers": "content"}
        whole = hashlib.sha256()
        for chunk in self._read_sealed(layout.JOURNAL):
            whole.update(chunk)
        files[layout.JOURNAL] = whole.hexdigest()
        with ExitStack() as stack:
            journal = stack.enter_context(self._open_sealed(layout.JOURNAL, "rb"))
            diff: Iterable[bytes] = ()
            if layout.PATCH in files:
                diff = stack.enter_context(self._open_sealed(layout.PATCH, "rb"))
            page = self._render_page(receipt, map(json.loads, journal), diff)
            files[layout.PAGE] = self._write(layout.PAGE, map(str.encode, page))
        text = receipt.model_dump_json(indent=2) + "\n"
        files[layout.RECEIPT] = self._write(_DRAFT, [text.encode()])
        predicate = {
            "schema": 1,
            "run_id": receipt.run_id,
            "task": receipt.task,
            "verdict": receipt.verdict,
            "events": self._chain.seq,
            "digests": digests,
        }
        self._write(layout.ENVELOPE, [self._signer.envelope(files, predicate)])
        os.rename(_DRAFT, layout.RECEIPT, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def _create(self, name: str) -> int:
        try:
            fd = os.open(name, _NEW, 0o644, dir_fd=self._folder)
        except FileExistsError:
            raise HarnessError(
                f"{self._out / name}: already exists. Give each run an output folder of its own."
            ) from None
        try:
            give(fd, self._owner)
        except BaseException:
            os.close(fd)
            raise
        return fd

    def _write(self, name: str, chunks: Iterable[bytes]) -> str:
        """Write an output file, whole or not at all, and return its digest."""
        digest = hashlib.sha256()
        fd = self._create(name)
        try:
            with open(fd, "wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
        except BaseException:
            self._remove(name)
            raise
        return digest.hexdigest()

    def _remove(self, *names: str) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=self._folder)

    def _open_sealed(self, name: str, mode: str) -> IO[bytes]:
        return open(self._sealed / name, mode, opener=lambda p, f: os.open(p, f, 0o600))

    def _read_sealed(self, name: str) -> Iterator[bytes]:
        with self._open_sealed(name, "rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk

    def _seal_line(self, name: str, record: Mapping[str, object]) -> None:
        with self._lock, self._open_sealed(name, "ab") as file:
            # The newline before it keeps a torn record from spoiling this one.
            file.write(b"\n%s\n" % _encode({"schema": 1, **record}).encode())


def _closing(stack: ExitStack, fd: int) -> int:
    stack.callback(os.close, fd)
    return fd


def _open_without_links(folder: Path) -> int:
    """The invoker may own folders on the way, and have swapped one since the path was vetted."""
    with ExitStack() as stack:
        top = _closing(stack, os.open("/", FOLDER_FLAGS))
        try:
            parent, name = open_parent(top, str(folder).lstrip("/") or ".")
            return os.open(name, FOLDER_FLAGS, dir_fd=_closing(stack, parent))
        except OSError as error:
            raise OSError(error.errno, error.strerror, folder) from None


def _write_at(fd: int, data: bytes, offset: int) -> None:
    written = os.pwrite(fd, data, offset)
    while written < len(data):
        written += os.pwrite(fd, data[written:], offset + written)

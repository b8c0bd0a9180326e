"""Carrying runs, with their sealed stores, to another machine in a file that only a key opens.

The file is a tar archive, encrypted with age. Its first member is `pack.json`, with the format's
version. The others are `RUN/sealed/...` and `RUN/output/...`.
"""

import io
import json
import os
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import pyrage  # type: ignore[import-untyped]

from harness import userfiles
from harness.errors import Refusal, describe
from harness.evidence import layout, reading
from harness.state.folder import State
from harness.trees.ownership import Owner, give
from harness.trees.remove import remove_tree
from harness.trees.tree import FolderTree
from harness.trees.walk import FOLDER_FLAGS

SCHEMA = 1
MAX_KEY_BYTES = 1 << 20

_MANIFEST = "pack.json"
_OUTPUT_FILES = (*layout.SIGNED_FILES, layout.ENVELOPE)
_OF_THIS_MACHINE = (layout.SEALED_ORIGIN, layout.SEALED_UNDO)
"""These name local folders and mounts, so they are neither packed nor taken from a pack."""
_MEMBER = re.compile(r"(\w[\w.-]{0,99})/(sealed|output)/(.+)", re.ASCII | re.DOTALL)


def recipients(named: Iterable[str]) -> list[Any]:
    """Each name is an age or SSH public key, or a file with one on each line."""
    found = []
    for name in named:
        is_file = os.path.exists(name)
        for line in _key_lines(Path(name)) if is_file else [name.strip()]:
            kind = pyrage.ssh if line.startswith("ssh-") else pyrage.x25519
            try:
                found.append(kind.Recipient.from_str(line))
            except pyrage.RecipientError:
                # The text is not repeated, because it may be a private key.
                raise Refusal(
                    f"--to: {name if is_file else 'this'} is not a public key, or a file of them. "
                    "Give one that begins with age1, ssh-ed25519 or ssh-rsa."
                ) from None
    if not found:
        raise Refusal("--to: there is no public key. Make a pair with `age-keygen`.")
    return found


def pack(runs: Mapping[str, Path], state: State, to: list[Any], target: IO[bytes]) -> None:
    """`runs` has each run's output folder, by its id."""
    with tempfile.TemporaryFile(dir=state.sealed()) as plain:
        with tarfile.open(fileobj=plain, mode="w", encoding="utf-8") as tar:
            _add(tar, _MANIFEST, io.BytesIO(json.dumps({"schema": SCHEMA}).encode()))
            for run_id, folder in runs.items():
                sealed = reading.sealed_folder(state, run_id)
                for path, entry in sorted(FolderTree(sealed).entries.items()):
                    if entry.is_file and path not in _OF_THIS_MACHINE:
                        with reading.open_output(sealed, path) as file:
                            _add(tar, f"{run_id}/sealed/{path}", file)
                for name in _OUTPUT_FILES:
                    if os.path.lexists(folder / name):
                        with reading.open_output(folder, name) as file:
                            _add(tar, f"{run_id}/output/{name}", file)
        plain.seek(0)
        pyrage.encrypt_io(plain, target, to)


def unpack(source: Path, identity: Path, state: State, owner: Owner) -> list[str]:
    """Add the file's runs to the state folder, and return their ids.

    Anyone who has the public key can make such a file, so only plain files with plain names are
    taken from it, and no run that is already here is replaced.
    """
    identities = _identities(identity)
    staging = Path(tempfile.mkdtemp(prefix=".unpacking-", dir=state.sealed()))
    try:
        with source.open("rb") as packed, tempfile.TemporaryFile(dir=staging) as plain:
            pyrage.decrypt_io(packed, plain, identities)
            plain.seek(0)
            with tarfile.open(fileobj=plain, mode="r:", encoding="utf-8") as tar:
                _extract(tar, staging)
        run_ids = sorted(os.listdir(staging))
        for run_id in run_ids:
            if any(os.path.lexists(at(run_id)) for at in (state.sealed, state.runs, state.index)):
                raise Refusal(f"{state.root} already has run {run_id}. `harness list` shows it.")
        for run_id in run_ids:
            _install(staging / run_id, state, owner)
        return run_ids
    except pyrage.DecryptError as error:
        raise Refusal(
            f"{source}: cannot be opened with {identity} ({error}). Give a whole file from "
            "`harness pack`, and the private half of a key that it was packed for."
        ) from None
    except (OSError, tarfile.TarError, ValueError, LookupError, TypeError) as error:
        raise Refusal(
            f"{source}: cannot be unpacked: {describe(error)}. Give a whole file from "
            "`harness pack`."
        ) from None
    finally:
        remove_tree(staging)


def _key_lines(path: Path) -> Iterator[str]:
    lines = map(str.strip, userfiles.read_text(path, MAX_KEY_BYTES).splitlines())
    return (line for line in lines if line and not line.startswith("#"))


def _identities(path: Path) -> list[Any]:
    lines = list(_key_lines(path))
    try:
        if lines and lines[0].startswith("-----BEGIN"):
            return [pyrage.ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        return [pyrage.x25519.Identity.from_str(line) for line in lines or [""]]
    except pyrage.IdentityError:
        raise Refusal(
            f"{path}: is not a private key that can be used. Give a file from `age-keygen`, or an "
            "SSH key with no passphrase."
        ) from None


def _add(tar: tarfile.TarFile, name: str, file: IO[bytes]) -> None:
    header = tarfile.TarInfo(name)
    header.mode, header.size = 0o600, file.seek(0, os.SEEK_END)
    file.seek(0)
    tar.addfile(header, file)


def _extract(tar: tarfile.TarFile, staging: Path) -> None:
    for number, member in enumerate(tar):
        content = tar.extractfile(member) if member.isfile() and not member.issparse() else None
        if content and not number:
            if (reading.parsed_line(content.read(MAX_KEY_BYTES)) or {})["schema"] != SCHEMA:
                raise Refusal(f"the file has a schema other than {SCHEMA}. Upgrade the harness.")
            continue
        match = _MEMBER.fullmatch(member.name)
        if not (content and match) or {"", ".", ".."} & set(match[3].split("/")):
            raise ValueError(f"{member.name[:200]!r} is not a file of a run")
        if match[3] in _OF_THIS_MACHINE or (match[2] == "output" and match[3] not in _OUTPUT_FILES):
            raise ValueError(f"{member.name[:200]!r} does not belong in a pack")
        (staging / member.name).parent.mkdir(0o700, parents=True, exist_ok=True)
        with open(staging / member.name, "xb", opener=lambda p, f: os.open(p, f, 0o600)) as file:
            shutil.copyfileobj(content, file)


def _install(run: Path, state: State, owner: Owner) -> None:
    for part in ("sealed", "output"):
        (run / part).mkdir(exist_ok=True)
        (run / part).chmod(0o700)
    # The folder is given last, so that its new owner cannot swap what is still to be given.
    for path in (*(run / "output").iterdir(), run / "output"):
        fd = os.open(path, FOLDER_FLAGS if path.is_dir() else os.O_RDONLY)
        try:
            give(fd, owner)
        finally:
            os.close(fd)
    os.rename(run / "sealed", state.sealed(run.name))
    os.rename(run / "output", state.runs(run.name))
    state.index(run.name).symlink_to(state.runs(run.name))

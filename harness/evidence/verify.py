"""Checking a run's output against its signature, with a key that came from somewhere else."""

import base64
import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from harness.errors import Refusal, describe
from harness.evidence import layout, reading, signing
from harness.state.folder import State

_MAX_ENVELOPE_BYTES = 1 << 20


class Verification(NamedTuple):
    faults: list[str]
    """This is empty if, and only if, the evidence is as it was signed."""
    files: list[str]
    predicate: dict[str, Any]


def trusted_key(named: Path | None, state: State) -> Ed25519PublicKey:
    if named is not None:
        return signing.read_public_key(named)
    if signer := signing.configured_signer():
        return signer.public_key
    if not os.path.isfile(state.public_key):
        raise Refusal(
            f"there is no key to trust: {state.public_key} does not exist. Run `harness key` "
            "where the run was made, and give what it prints with --key FILE."
        )
    return signing.read_public_key(state.public_key)


def verify_run(folder: Path, key: Ed25519PublicKey) -> Verification:
    try:
        statement = _signed_statement(folder, key)
    except OSError as error:
        return Verification([describe(error)], [], {})
    except InvalidSignature:
        fault = f"{layout.ENVELOPE}: was changed, or was not signed by key {signing.key_id(key)}"
        return Verification([fault], [], {})
    except (ValueError, LookupError, TypeError, RecursionError):
        return Verification([f"{layout.ENVELOPE}: is not a DSSE envelope of a run"], [], {})
    signed = {subject["name"]: subject["digest"]["sha256"] for subject in statement["subject"]}
    faults = [
        f"{name}: was added after signing"
        for name in layout.SIGNED_FILES
        if name not in signed and os.path.lexists(folder / name)
    ]
    for name, digest in signed.items():
        try:
            if _digest(folder, name) == digest:
                continue
            events = statement["predicate"]["events"]
            where = _journal_fault(folder, events) if name == layout.JOURNAL else ""
            faults.append(f"{name}: was changed after signing{where}")
        except OSError as error:
            faults.append(describe(error))
    return Verification(faults, list(signed), statement["predicate"])


def _digest(folder: Path, name: str) -> str:
    """A journal may have any number of lines, so its limit is on each line."""
    if name != layout.JOURNAL:
        with reading.open_output(folder, name, layout.MAX_FILE_BYTES) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    with reading.open_output(folder, name) as file:
        for line in reading.journal_lines(file, folder):
            digest.update(line)
    return digest.hexdigest()


def _signed_statement(folder: Path, key: Ed25519PublicKey) -> Any:
    envelope = json.loads(reading.read_output(folder, layout.ENVELOPE, _MAX_ENVELOPE_BYTES))
    payload = _decoded(envelope["payload"])
    # Others may add their signatures, so one good one is enough.
    ours = [entry for entry in envelope["signatures"] if entry["keyid"] == signing.key_id(key)]
    if not ours or envelope["payloadType"] != signing.PAYLOAD_TYPE:
        raise InvalidSignature
    key.verify(_decoded(ours[0]["sig"]), signing.signed_bytes(payload))
    statement = json.loads(payload)
    if statement["predicateType"] != signing.PREDICATE_TYPE:
        raise ValueError("a statement about something else")
    return statement


def _decoded(text: str) -> bytes:
    data = base64.b64decode(text, validate=True)
    if base64.b64encode(data).decode() != text:
        raise ValueError("its last digit has spare bits, and they were changed")
    return data


def _journal_fault(folder: Path, events: int) -> str:
    """Say where the journal was changed. Its digest has already shown that it was."""
    prev, number = layout.FIRST_PREV, 0
    with reading.open_output(folder, layout.JOURNAL) as file:
        for number, line in enumerate(reading.journal_lines(file, folder), 1):
            if (reading.parsed_line(line) or {}).get("prev") != prev:
                return f"; its chain breaks at line {number}"
            prev = hashlib.sha256(line.removesuffix(b"\n")).hexdigest()
    return f"; it has {number} events, and {events} were signed" if number != events else ""

"""Ed25519 keys, and an in-toto statement in a DSSE envelope."""

import hashlib
import hmac
import json
import os
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Mapping
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from harness import userfiles
from harness.errors import Refusal, describe
from harness.state.folder import State

PAYLOAD_TYPE = "application/vnd.in-toto+json"
STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:privsep-harness:run:v1"

# RFC 8410 fixes every byte before the key. Knowing them saves importing a general parser on
# each run, which costs more than all the rest of the signing.
_PRIVATE_DER = bytes.fromhex("302e020100300506032b657004220420")
_PUBLIC_DER = bytes.fromhex("302a300506032b6570032100")
_MAX_KEY_BYTES = 1 << 20
_MAKE_ONE = "Make one with `openssl genpkey -algorithm ed25519 -out FILE`."


class Signer:
    def __init__(self, key: Ed25519PrivateKey, path: Path) -> None:
        self._key = key
        self.path = path
        seed = key.private_bytes_raw()
        self.secrets: tuple[str, ...] = (
            _base64(_PRIVATE_DER + seed)[22:],
            seed.hex(),
            _base64(seed),
        )
        self.public_key = key.public_key()
        self._digest_key = hmac.digest(seed, b"privsep-harness keyed digest v1", "sha256")

    def keyed_digest(self, chunks: Iterable[bytes]) -> str:
        """An HMAC, so only the holder of the key can test a guess at the input."""
        digest = hmac.new(self._digest_key, digestmod="sha256")
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest()

    def envelope(self, files: Mapping[str, str], predicate: Mapping[str, object]) -> bytes:
        """Sign `predicate` about the files with these SHA-256 digests."""
        statement = {
            "_type": STATEMENT_TYPE,
            "subject": [{"name": name, "digest": {"sha256": files[name]}} for name in files],
            "predicateType": PREDICATE_TYPE,
            "predicate": predicate,
        }
        payload = json.dumps(statement).encode()
        signature = self._key.sign(signed_bytes(payload))
        envelope = {
            "payloadType": PAYLOAD_TYPE,
            "payload": _base64(payload),
            "signatures": [{"keyid": key_id(self.public_key), "sig": _base64(signature)}],
        }
        return json.dumps(envelope, indent=2).encode() + b"\n"


def signed_bytes(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %s %d %s" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(_PUBLIC_DER + key.public_bytes_raw()).hexdigest()


def public_pem(key: Ed25519PublicKey) -> str:
    return _pem("PUBLIC", _PUBLIC_DER + key.public_bytes_raw())


def configured_signer() -> Signer | None:
    """The key that HARNESS_SIGNING_KEY names, if it is set."""
    name = os.environ.get("HARNESS_SIGNING_KEY")
    if not name:
        return None
    # The value stays out of the message: people put the key itself there by mistake.
    if not os.path.isfile(name):
        raise Refusal(
            "HARNESS_SIGNING_KEY does not name a file. Set it to the path of a private key, "
            f"not to the key itself. {_MAKE_ONE}"
        )
    return _read_signer(Path(os.path.realpath(name)))


def load_signer(state: State) -> Signer:
    """The configured key, or else the state folder's, which is made on first use."""
    if signer := configured_signer():
        return signer
    path = state.keys / "signing.pem"
    try:
        if not path.exists():
            seed = Ed25519PrivateKey.generate().private_bytes_raw()
            _publish(state, path, _pem("PRIVATE", _PRIVATE_DER + seed), 0o600)
        signer = _read_signer(path)
        public = public_pem(signer.public_key)
        if not state.public_key.exists() or state.public_key.read_bytes() != public.encode():
            _publish(state, state.public_key, public, 0o644, replace=True)
    except OSError as error:
        raise Refusal(
            f"the signing key cannot be stored: {describe(error)}. "
            "Free some space, or name a key with HARNESS_SIGNING_KEY."
        ) from None
    return signer


def read_public_key(path: Path) -> Ed25519PublicKey:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    text = userfiles.read_text(path, _MAX_KEY_BYTES).strip()
    if "PRIVATE KEY" in text:
        return _read_signer(path).public_key
    key: object = None
    try:
        if text.startswith("ssh-"):
            key = serialization.load_ssh_public_key(text.encode())
        else:
            key = serialization.load_pem_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        pass
    if not isinstance(key, Ed25519PublicKey):
        raise Refusal(f"{path}: is not an Ed25519 public key. Use what `harness key` prints.")
    return key


def _read_signer(path: Path) -> Signer:
    text = userfiles.read_text(path, _MAX_KEY_BYTES).strip()
    lines = text.split("\n")
    try:
        der = a2b_base64(lines[1]) if len(lines) == 3 else b""
    except ValueError:
        der = b""
    if len(der) == 48 and der.startswith(_PRIVATE_DER):
        return Signer(Ed25519PrivateKey.from_private_bytes(der[16:]), path)

    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    key: object = None
    try:
        if "OPENSSH PRIVATE KEY" in text:
            key = serialization.load_ssh_private_key(text.encode(), None)
        else:
            key = serialization.load_pem_private_key(text.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    if not isinstance(key, Ed25519PrivateKey):
        raise Refusal(f"{path}: is not an Ed25519 private key with no passphrase. {_MAKE_ONE}")
    signer = Signer(key, path)
    signer.secrets += ("".join(line for line in lines if "-----" not in line),)
    return signer


def _publish(state: State, path: Path, text: str, mode: int, *, replace: bool = False) -> None:
    """Make `path` appear whole. Of several runs that race to make a key, the first one wins."""
    draft = state.keys / f".{os.urandom(8).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            os.fchmod(file.fileno(), mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(draft, path)
    except FileExistsError:
        pass
    finally:
        draft.unlink(missing_ok=True)


def _pem(kind: str, der: bytes) -> str:
    return f"-----BEGIN {kind} KEY-----\n{_base64(der)}\n-----END {kind} KEY-----\n"


def _base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()

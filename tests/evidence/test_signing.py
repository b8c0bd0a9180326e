import base64
import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import SSlibKey

from harness.errors import Refusal
from harness.evidence import signing, subjects
from harness.evidence.layout import OUTPUT_FILES
from harness.evidence.verify import verify_run
from harness.state.folder import State
from tests.evidence.builders import CHECK, finished_run, task_with, tree_with


@pytest.fixture
def signer():
    return signing.load_signer(State.open())


def statement(out):
    return json.loads(
        base64.b64decode(json.loads((out / "receipt.dsse.json").read_text())["payload"])
    )


def test_an_independent_dsse_implementation_accepts_the_envelope(tmp_path, signer):
    out = finished_run(tmp_path)
    public = forms.load_pem_public_key(State.locate().public_key.read_bytes())
    key = SSlibKey.from_crypto(public, keyid=signing.key_id(public))
    envelope = Envelope.from_dict(json.loads((out / "receipt.dsse.json").read_text()))
    assert envelope.verify([key], 1)
    assert statement(out)["_type"] == "https://in-toto.io/Statement/v1"
    assert {item["name"]: item["digest"]["sha256"] for item in statement(out)["subject"]} == {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in out.iterdir()
        if path.name != "receipt.dsse.json"
    }
    envelope.payload = envelope.payload.replace(b"pass", b"fail")
    with pytest.raises(VerificationError):
        envelope.verify([key], 1)


@pytest.mark.parametrize("name", [name for name in OUTPUT_FILES if name != "partial.patch"])
def test_any_changed_cut_or_missing_file_fails_verification(tmp_path, signer, name):
    out = finished_run(tmp_path)
    whole = (out / name).read_bytes()
    chance = random.Random(name)
    for at in chance.sample(range(len(whole) - 1), 100):
        flipped = whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(7)]) + whole[at + 1 :]
        for damaged in (flipped, whole[:at]):
            (out / name).write_bytes(damaged)
            assert name in verify_run(out, signer.public_key).faults[0]
    (out / name).unlink()
    assert name in verify_run(out, signer.public_key).faults[0]
    (out / name).write_bytes(whole)
    assert verify_run(out, signer.public_key).faults == []


@pytest.mark.parametrize(
    ("order", "hint"), [((0, 2, 1, 3), "breaks at line 2"), ((0, 1, 2), "3 events, and 4")]
)
def test_a_reordered_or_shortened_journal_is_located(tmp_path, signer, order, hint):
    path = finished_run(tmp_path) / "journal.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[index] for index in order))
    assert hint in verify_run(path.parent, signer.public_key).faults[0]


def test_a_patch_put_beside_a_sealed_one_fails_verification(tmp_path, signer):
    out = finished_run(tmp_path, after={"copy.py": CHECK})
    assert verify_run(out, signer.public_key).faults == []
    (out / "changes.patch").write_text("diff --git a/x b/x\n")
    assert verify_run(out, signer.public_key).faults == ["changes.patch: was added after signing"]


def test_digests_follow_hidden_files_and_depend_on_the_key(tmp_path, signer):
    other = signing.Signer(ed25519.Ed25519PrivateKey.generate(), tmp_path)
    changed = task_with({"test_hidden.py": CHECK + "#"})
    assert subjects.task_digest(task_with(), signer) == subjects.task_digest(task_with(), signer)
    assert subjects.task_digest(task_with(), signer) != subjects.task_digest(changed, signer)
    assert subjects.task_digest(task_with(), signer) != subjects.task_digest(task_with(), other)
    digests = statement(finished_run(tmp_path, after={"copy.py": CHECK}))["predicate"]["digests"]
    assert digests.keys() == {"task", "tree_before", "tree_after", "sealed_patch"}
    assert all(digest.keys() == {"hmac-sha256", "covers"} for digest in digests.values())


def test_a_trees_digest_says_whether_it_covers_content(tmp_path, signer, monkeypatch):
    trees = [tree_with(tmp_path / text, {"f": text, "g": ""}) for text in "ab"]
    first, second = (subjects.tree_digest(tree, signer) for tree in trees)
    assert first != second and first["covers"] == "content"
    monkeypatch.setattr(subjects, "MAX_READ_FILES", 1)
    assert subjects.tree_digest(trees[0], signer)["covers"] == "listing"


def test_runs_that_race_to_make_the_key_agree_on_one():
    state = State.open()
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(signing.load_signer, [state] * 8))
    assert {signing.public_pem(one.public_key) for one in made} == {state.public_key.read_text()}
    assert [path.stat().st_mode & 0o777 for path in state.keys.iterdir()] == [0o600]
    assert forms.load_pem_private_key(made[0].path.read_bytes(), None)


@pytest.mark.parametrize("form", [forms.PrivateFormat.PKCS8, forms.PrivateFormat.OpenSSH])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_named_key_is_used_however_it_was_saved(tmp_path, monkeypatch, form, encoding):
    key = ed25519.Ed25519PrivateKey.generate()
    text = key.private_bytes(forms.Encoding.PEM, form, forms.NoEncryption()).decode()
    (path := tmp_path / "ci key").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    monkeypatch.setenv("HARNESS_SIGNING_KEY", str(path))
    out = finished_run(tmp_path, calls=[("bash", {}, text)])
    assert verify_run(out, key.public_key()).faults == []
    assert text.splitlines()[-2][-40:] not in (out / "journal.jsonl").read_text()


@pytest.mark.parametrize(
    "kind", ["missing", "empty", "other curve", "passphrase", "the key itself"]
)
def test_a_key_that_cannot_sign_is_refused_and_not_printed(tmp_path, monkeypatch, kind):
    def pem(key, lock):
        return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, lock).decode()

    good = ed25519.Ed25519PrivateKey.generate()
    texts = {
        "empty": "",
        "other curve": pem(ec.generate_private_key(ec.SECP256R1()), forms.NoEncryption()),
        "passphrase": pem(good, forms.BestAvailableEncryption(b"open sesame")),
    }
    if kind in texts:
        (tmp_path / "key").write_text(texts[kind])
    value = pem(good, forms.NoEncryption()) if kind == "the key itself" else str(tmp_path / "key")
    monkeypatch.setenv("HARNESS_SIGNING_KEY", value)
    with pytest.raises(Refusal, match="openssl genpkey") as refusal:
        signing.load_signer(State.open())
    assert "BEGIN" not in str(refusal.value)

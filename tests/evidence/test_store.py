import hashlib
import json
import os
import resource
import signal
import threading
import tracemalloc
from contextlib import contextmanager

import pytest

from harness.errors import HarnessError
from harness.evidence import reading
from harness.evidence.layout import OUTPUT_FILES
from harness.evidence.signing import load_signer
from harness.evidence.verify import verify_run
from harness.state.folder import State
from tests.evidence.builders import (
    CHECK,
    KEY,
    MARKER,
    OWNER,
    RUN,
    call,
    finished_run,
    open_evidence,
    receipt_with,
    record,
)
from tests.masking.disguises import DISGUISES, shows


def faults(out):
    return verify_run(out, load_signer(State.open()).public_key).faults


def chained_types(out):
    prev, types = "0" * 64, []
    for seq, line in enumerate((out / "journal.jsonl").read_bytes().splitlines()):
        event = json.loads(line)
        assert (event["schema"], event["seq"], event["prev"]) == (1, seq, prev)
        prev = hashlib.sha256(line).hexdigest()
        types.append(event["type"])
    return types


def all_text(out):
    return "\n".join(path.read_text() for path in out.iterdir())


@contextmanager
def files_limited_to(size):
    """Writes past `size` fail midway, as they do on a full disk."""
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_run_leaves_its_files_to_the_invoker_and_no_descriptor_open(tmp_path):
    before = os.listdir("/proc/self/fd")
    out = finished_run(tmp_path)
    assert len(os.listdir("/proc/self/fd")) == len(before)
    assert set(os.listdir(out)) == set(OUTPUT_FILES) - {"partial.patch"}
    assert {(path.stat().st_uid, path.stat().st_gid) for path in out.iterdir()} == {tuple(OWNER)}
    assert chained_types(out) == ["run_started", "tool_call", "tool_result", "run_ended"]
    assert (
        reading.find_run(None, State.locate()) == reading.find_run(RUN[:10], State.locate()) == out
    )
    assert faults(out) == []


def test_nothing_planted_in_any_field_reaches_a_file_or_the_console(tmp_path):
    seen = []
    signing_key = load_signer(State.open()).path.read_text()
    with open_evidence(tmp_path / "out", on_event=seen.append) as evidence:
        for step, disguise in enumerate(DISGUISES.values()):
            text = disguise(f"{CHECK}{KEY}\n{signing_key}")
            call(evidence, step, text, {text: [{"deep": (text,)}], "command": text}, text)
        changes, found = record(evidence, tmp_path, {}, {f"{KEY}/{MARKER}": CHECK})
        receipt = receipt_with(
            changes=changes,
            findings=[*found, {"kind": "planted", "path": MARKER, "detail": KEY}],
            errors=[KEY],
            summary=CHECK,
            cleanup={"reaped": [{"pid": 9, "name": MARKER, "uid": 9, "command": f"sh {KEY}"}]},
            later_field={KEY: MARKER},
        )
        returned = evidence.finish(receipt)
    everything = all_text(tmp_path / "out") + json.dumps(seen) + returned.model_dump_json()
    for secret in (MARKER, KEY, signing_key.splitlines()[1][22:]):
        assert not shows(secret, everything)
    assert seen == list(reading.read_events(tmp_path / "out"))


def test_a_secret_that_is_one_of_the_formats_words_breaks_no_file(tmp_path, monkeypatch):
    for number, word in enumerate(["proven", "written", "verdict", "input_tokens", RUN]):
        monkeypatch.setenv(f"PASSWORD_{number}", word)
    out = finished_run(tmp_path)
    receipt = reading.load_receipt(out)
    assert (receipt.run_id, receipt.cleanup.status, receipt.changes.patch) == (
        RUN,
        "proven",
        "written",
    )
    assert list(reading.read_events(out))[-1]["verdict"] == "pass"


def test_any_value_makes_a_valid_journal_line(tmp_path):
    nested = []
    for _ in range(5000):
        nested = [nested]
    with open_evidence(tmp_path) as evidence:
        odd = {
            "nan": float("nan"),
            1: "\udc80\ud800\u2028",
            "deep": nested,
            "raw": bytes(range(256)),
        }
        evidence.event("tool_call", args=odd, seq="mine", prev="mine", type="mine")
        evidence.event("tool_result", output="x" * (5 << 20) + "the end")
        evidence.finish(receipt_with(summary="\udc80"))
    assert chained_types(tmp_path) == ["tool_call", "tool_result"]
    first, second = reading.read_events(tmp_path)
    json.dumps(first, ensure_ascii=False, allow_nan=False).encode()
    assert second["output"].endswith("the end") and "bytes cut ...]" in second["output"]


def test_events_from_many_threads_make_one_chain(tmp_path):
    with open_evidence(tmp_path) as evidence:

        def write():
            for _ in range(300):
                evidence.event("network", host="example.org")

        threads = [threading.Thread(target=write) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        evidence.finish(receipt_with())
        evidence.event("network", host="too late")
    assert len(chained_types(tmp_path)) == 1200 and faults(tmp_path) == []


@pytest.mark.parametrize(
    ("before", "after", "from_solution", "sealed"),
    [
        ({}, {"a.py": "print('mine')\n"}, False, False),
        ({}, {"a.py": "print('mine')\n"}, True, True),
        ({}, {"a.py": CHECK}, False, True),
        ({}, {"a.bin": b"\0" + KEY.encode()}, False, True),
        ({}, {"a.txt": DISGUISES["base64, wrapped"]("." * 50 + KEY)}, False, True),
        ({}, {"a.txt": DISGUISES["xxd"]("." * 7 + MARKER)}, False, True),
        ({}, {f"é {KEY}": ""}, False, True),
        ({".env": f"{KEY}\n"}, {}, False, True),
        ({".env": f"{KEY}\n"}, {".env": f"{KEY}\nA=1\n"}, False, True),
        ({".env": f"{KEY}\n"}, {".env": f"{KEY}\n", "a": "1"}, False, False),
    ],
)
def test_a_patch_is_shared_whole_or_sealed(tmp_path, before, after, from_solution, sealed):
    out = tmp_path / "out"
    with open_evidence(out) as evidence:
        changes, found = record(evidence, tmp_path, before, after, from_solution)
        evidence.finish(receipt_with(changes=changes, findings=found))
    assert changes.patch == ("sealed" if sealed else "written")
    assert [finding.kind for finding in found] == ["patch_sealed"] * sealed
    assert (out / "changes.patch").exists() is not sealed
    assert ("mine" in all_text(out)) is ("mine" in str(after) and not sealed)
    assert reading.exact_patch(out, State.locate()).startswith(b"diff --git ")
    assert faults(out) == []


def test_what_a_patch_leaves_out_is_a_finding(tmp_path):
    with open_evidence(tmp_path / "out") as evidence:
        changes, found = record(evidence, tmp_path, {}, {f"s/.git/{n}": "x" for n in range(30)})
    assert (changes.files, changes.omitted, changes.patch) == (30, 30, "none")
    assert {finding.kind for finding in found} == {"patch_incomplete"}
    assert found[-1].detail.startswith("10 more")


def test_check_output_is_sealed_exactly_and_for_root_alone(tmp_path):
    with open_evidence(tmp_path) as evidence:
        evidence.seal_check("a/b", 1, False, bytes(range(256)), {"t::x": "failed"}, {"t::x": "why"})
        evidence.seal("note", b"raw")
    assert reading.read_sealed_checks(State.locate(), RUN) == [
        ("a/b", 1, False, bytes(range(256)), {"t::x": "failed"}, {"t::x": "why"})
    ]
    sealed = State.locate().sealed(RUN)
    assert all(path.stat().st_mode & 0o077 == 0 for path in (sealed, *sealed.iterdir()))


@pytest.mark.parametrize("name", [*OUTPUT_FILES, ".receipt.json.draft"])
def test_a_link_in_the_output_folder_is_never_written_through(tmp_path, name):
    (tmp_path / "out").mkdir()
    (victim := tmp_path / "victim").write_text("mine")
    (tmp_path / "out" / name).symlink_to(victim)
    if name == "journal.jsonl":
        with pytest.raises(HarnessError, match="already exists"):
            finished_run(tmp_path)
    else:
        assert faults(finished_run(tmp_path)) == []
    assert (victim.read_text(), victim.stat().st_uid) == ("mine", 0)


@pytest.mark.parametrize("out", ["link", "link/inner"])
def test_a_link_on_the_way_to_the_output_folder_is_not_followed(tmp_path, out):
    (tmp_path / "victim/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("victim")
    with pytest.raises(OSError, match=out):
        open_evidence(tmp_path / out, resume=True)
    assert list((tmp_path / "victim").rglob("*.jsonl")) == []


def test_what_the_invoker_writes_into_the_journal_is_never_signed(tmp_path):
    with open_evidence(tmp_path) as evidence:
        evidence.event("warning", message="genuine")
        path = tmp_path / "journal.jsonl"
        path.write_text(path.read_text().replace("genuine", "phoney!"))
        evidence.finish(receipt_with())
    assert "phoney" not in (tmp_path / "receipt.html").read_text()
    assert "journal.jsonl: was changed" in faults(tmp_path)[0]


def test_a_full_disk_leaves_no_receipt_and_no_torn_line(tmp_path):
    with open_evidence(tmp_path) as evidence:
        evidence.event("warning", message="fits")
        with files_limited_to(2000):
            with pytest.raises(OSError):
                evidence.event("warning", message="x" * 5000)
            with pytest.raises(OSError):
                evidence.finish(receipt_with())
        assert os.listdir(tmp_path) == ["journal.jsonl"]
        evidence.event("run_ended")
        evidence.finish(receipt_with())
    assert chained_types(tmp_path) == ["warning", "run_ended"] and faults(tmp_path) == []


@pytest.mark.parametrize("damage", ["none", "torn", "output lost", "all lost", "finished"])
def test_recovery_continues_the_chain_and_can_be_repeated(tmp_path, damage):
    out, original = tmp_path / "out", State.open().sealed(RUN) / "journal.jsonl"
    with open_evidence(out) as evidence:
        evidence.event("run_started")
        record(evidence, tmp_path, {}, {"a.py": "mine\n"})
        if damage == "finished":
            evidence.finish(receipt_with())
    for path in (out / "journal.jsonl", original):
        if damage == "torn":
            path.write_bytes(path.read_bytes() + b'{"schema":1,"seq":1,' + b" " * 900)
        elif damage == "all lost" or (damage == "output lost" and path != original):
            path.unlink()
    for _ in range(2):
        with open_evidence(out, resume=True) as evidence:
            evidence.event("recovered")
            receipt = evidence.finish(receipt_with(recovered=True, verdict="error"))
    assert chained_types(out) == ["run_started"] * (damage != "all lost") + ["recovered"] * 2
    assert receipt.changes.patch == "written" and b"+mine" in (out / "changes.patch").read_bytes()
    assert faults(out) == []


def test_memory_does_not_grow_with_steps(tmp_path):
    def peak(steps):
        with open_evidence(tmp_path / str(steps), f"run-{steps}") as evidence:
            tracemalloc.start()
            for step in range(steps):
                call(evidence, step, "bash", {"command": "make"}, "a line of output\n" * 600)
            evidence.finish(receipt_with())
            try:
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    assert peak(200) + 500_000 > peak(800)


def test_a_discarded_run_leaves_nothing_and_takes_nothing_of_the_users(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with open_evidence(tmp_path) as evidence:
        evidence.discard()
    state = State.locate()
    assert os.listdir(tmp_path) == ["notes.txt"]
    assert os.listdir(state.sealed()) == os.listdir(state.index()) == []

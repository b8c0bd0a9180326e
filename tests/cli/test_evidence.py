"""show, verify, reveal, export, key and prune, as a user calls them."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
import time

import pytest
from markdown_it import MarkdownIt

from harness.cli import evidence as commands
from harness.cli import sealed
from harness.errors import Refusal
from harness.evidence import reading
from harness.pages.terminal import Painter
from harness.pages.text import inert_json
from harness.state.folder import State
from tests.evidence import samples
from tests.evidence.builders import CHECK, MARKER, RUN, finished_run
from tests.support import cli

CONSOLE = """
import sys
from pathlib import Path
from harness.cli import streams
from harness.cli.progress import print_summary, progress
from harness.evidence.reading import load_receipt, read_events
streams.install()
with progress() as on_event:
    for event in read_events(Path(sys.argv[1])):
        on_event(event)
print_summary(load_receipt(Path(sys.argv[1])))
print("rich" in sys.modules)
"""


def assert_inert(text):
    assert "owned" in text
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]|##\w*\[|(?m:^\s*::)", text)


def as_stranger(command, *args):
    """Call a command as a uid that is not root, and return its exit status."""
    command(*args) if command is commands.verify else None  # Loads what the stranger cannot read.
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        os.setgroups([])
        os.setgid(4999)
        os.setuid(4999)
        command(*args)
        os._exit(0)
    except Refusal:
        os._exit(2)
    finally:
        os._exit(9)


def test_show_gives_the_latest_run_in_full(tmp_path):
    samples.passed(tmp_path / "first")
    samples.failed(tmp_path / "second")
    text = cli("show").stdout
    order = [
        "FAIL median",
        "shared:",
        "planted: conftest.py",
        "1 passed, 2 failed",
        "+import pytest",
    ]
    order += ["cat /task/checks/*", "No such file", "18,250 in", "1,204", "sleep 600", "side chan"]
    assert re.search(".*".join(map(re.escape, order)), text, re.DOTALL)
    assert MARKER not in text
    assert cli("show", "pas").stdout.startswith("PASS median")


def test_what_the_agent_wrote_cannot_act_on_a_terminal_or_a_ci_log(tmp_path):
    out = samples.hostile(tmp_path)
    assert_inert(cli("show", out).stdout)
    assert_inert(cli("export", out, "--format", "atif").stdout)
    done = subprocess.run([sys.executable, "-c", CONSOLE, out], capture_output=True)
    assert_inert(done.stderr.decode())
    assert done.stdout == b"False\n", "rich is for terminals only"
    assert json.loads(inert_json(samples.HOSTILE + "###[")) == samples.HOSTILE + "###["


def test_what_the_agent_wrote_is_only_code_in_markdown(tmp_path):
    text = cli("show", samples.hostile(tmp_path), "--markdown").stdout
    assert_inert(text)
    blocks = MarkdownIt().parse(text)
    tokens = [token for block in blocks for token in block.children or [block]]
    holders = {token.type for token in tokens if re.search("owned|everyone", token.content)}
    assert holders == {"code_inline", "fence"}
    assert len(text) < 65_536


def test_progress_in_a_terminal_is_live_and_shows_a_denial(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-Bc", CONSOLE, samples.passed(tmp_path)]
    env = {"TERM": "xterm", "LANG": "C.UTF-8"}
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=env) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while True:
                shown += terminal.read(4096)
    assert process.returncode == 0
    for part in (b"scripted agent", b"| cat: /task: No such file", b"0:00:0", b"\x1b[32mPASS"):
        assert part in shown


def test_a_closed_console_does_not_stop_a_run(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-Bc", CONSOLE, samples.passed(tmp_path)]
    done = subprocess.run(command, stderr=writer, stdout=subprocess.PIPE)
    os.close(writer)
    assert done.stdout == b"False\n"


def test_a_result_shows_its_first_two_lines():
    lines = Painter(False).event({"type": "tool_result", "ok": True, "output": "a\nb\nc\nd\n"})
    assert [line.strip() for line in lines] == ["| a", "| b  (+2 lines)"]


def test_verify_trusts_only_a_key_from_outside_the_receipt(scratch):
    out = finished_run(scratch)
    (scratch / "ours.pub").write_text(cli("key").stdout)
    shutil.copy(scratch / "ours.pub", out / "signing.pub")
    elsewhere = {"HARNESS_STATE": str(scratch / "elsewhere")}
    assert cli("verify", out).returncode == 0
    assert cli("verify", out, env=elsewhere).returncode == 2
    assert cli("verify", out, "--key", scratch / "ours.pub", env=elsewhere).returncode == 0
    assert not (scratch / "elsewhere").exists()
    assert cli("key", env=elsewhere).stdout != (scratch / "ours.pub").read_text()
    assert cli("verify", out, env=elsewhere).returncode == 1
    named = {"HARNESS_SIGNING_KEY": str(State.locate().keys / "signing.pem")}
    assert cli("verify", out, env=elsewhere | named).returncode == 0
    assert cli("verify", out, "--key", out / "receipt.json").returncode == 2
    (out / "receipt.html").write_text("PASS")
    changed = cli("verify", out)
    assert changed.returncode == 1 and "receipt.html: was changed" in changed.stdout


def test_anyone_can_verify_and_only_root_can_reveal(scratch):
    out = finished_run(scratch, after={"copy.py": CHECK})
    key = shutil.copy(State.locate().public_key, scratch / "key.pub")
    assert as_stranger(commands.verify, str(out), key) == 0
    assert as_stranger(sealed.reveal, str(out)) == 2
    revealed = cli("reveal", out).stdout
    assert "passed   test_hidden.py::test_x" in revealed and revealed.count(MARKER) == 2
    assert cli("reveal", out, "--patch").stdout.count("diff --git a/") == 2


def test_an_edited_receipt_cannot_lead_root_to_another_file(tmp_path):
    out = finished_run(tmp_path)
    (out / "changes.patch").unlink()
    (out / "changes.patch").symlink_to(State.locate().keys / "signing.pem")
    with pytest.raises(Refusal, match=r"changes\.patch"):
        reading.exact_patch(out, State.locate())
    with pytest.raises(Refusal, match="not a run's id"):
        reading.read_sealed_checks(State.locate(), f"../sealed/{RUN}")


def test_export_pairs_each_call_with_its_masked_result(tmp_path):
    document = json.loads(cli("export", samples.failed(tmp_path), "--format", "atif").stdout)
    first, *steps = document["steps"]
    assert (first["source"], first["message"]) == ("user", "Fix median.")
    assert steps[-1]["tool_calls"][0]["arguments"] == {"command": "cat stolen.py"}
    result = steps[-1]["observation"]["results"][0]
    assert result["source_call_id"] == "call_5" and "[hidden: check unit]" in result["content"]
    assert MARKER not in json.dumps(document)


@pytest.mark.parametrize(
    ("name", "damage", "said"),
    [
        ("receipt.json", None, "harness recover"),
        ("receipt.json", b"", "is not a receipt"),
        ("receipt.json", b"[" * 9999, "is not a receipt"),
        ("receipt.json", b"\xff\x00", "not UTF-8"),
        ("receipt.json", b'{"schema": 2}', "Upgrade"),
        ("journal.jsonl", b"[1]\n{}\n", "line 1 is not an event"),
        ("journal.jsonl", None, "No such file"),
    ],
)
def test_damaged_output_is_refused_in_plain_words(tmp_path, name, damage, said):
    path = finished_run(tmp_path) / name
    path.unlink() if damage is None else path.write_bytes(damage)
    with pytest.raises(Refusal, match=said):
        commands.show(str(path.parent))


def test_a_torn_last_line_hides_no_earlier_event(tmp_path):
    path = finished_run(tmp_path) / "journal.jsonl"
    path.write_bytes(path.read_bytes()[:-9])
    assert len(list(reading.read_events(path.parent))) == 3


def test_an_unknown_or_ambiguous_run_is_refused(tmp_path):
    with pytest.raises(Refusal, match="no finished run"):
        reading.find_run(None, State.locate())
    for run in ("run-1", "run-12"):
        finished_run(tmp_path / run, run)
    assert reading.find_run("run-1", State.locate()) == tmp_path / "run-1/out"
    for name, said in (("run", "2 runs"), ("other", "neither a folder")):
        with pytest.raises(Refusal, match=said):
            reading.find_run(name, State.locate())


def test_prune_removes_old_runs_but_none_that_awaits_recovery(tmp_path):
    state = State.open()
    for run, days in {"oldest": 90, "old": 60, "awaiting": 99, "young": 1}.items():
        finished_run(tmp_path / run, run)
        state.runs(run).mkdir()
        (state.runs(run) / "link").symlink_to(tmp_path)
        for path in (state.index(run), state.sealed(run), state.runs(run)):
            os.utime(path, (time.time() - days * 86400,) * 2, follow_symlinks=False)
    state.live("awaiting").mkdir()
    assert cli("prune", "--dry-run").stdout.split() == ["oldest", "old"]
    assert cli("prune", "--keep", "2").stdout.split() == ["oldest"]
    assert cli("prune", "--older-than", "0").stdout.split() == ["old", "young"]
    for folder in (state.index(), state.sealed(), state.runs()):
        assert os.listdir(folder) == ["awaiting"]
    assert (tmp_path / "old/out/receipt.json").exists(), "an --out folder is the user's"

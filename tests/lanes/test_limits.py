"""Stated limits at their edges, with costly input, under caps on memory, processes, time and disk.

At a limit the input works, and just over it the message names the limit. `-s` prints the costs.
"""

import functools
import gzip
import http.server
import json
import os
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

from tests.checks.grading import toml
from tests.lanes.caps import run_capped, small_disk
from tests.support import (
    TRUE_CHECK,
    command_line,
    events,
    make_task,
    receipt_in,
    script,
    tool_results,
)

pytestmark = pytest.mark.slow

MIB = 1 << 20
CAPS = {"memory_mb": 2900, "cpu_s": 60, "wall_s": 900}
edge = pytest.mark.parametrize("over", [0, 1], ids=["at", "over"])


@pytest.fixture
def scratch(scratch, monkeypatch):
    """A disk of 2 GiB that holds all that a test writes, the state folder included."""
    with small_disk(scratch, 2048):
        monkeypatch.setenv("HARNESS_STATE", str(scratch / "state"))
        yield scratch


def capped_command(scratch, *command):
    done = run_capped(command, scratch, **CAPS)
    print(f" [{done.cpu_s:.1f} CPU s, {done.peak_mb} MiB]", end="")
    assert 0 <= done.status <= 3, done.said[-2000:]
    assert "MemoryError" not in done.said, done.said[-2000:]
    return done


def capped(scratch, *args):
    done = capped_command(scratch, *command_line(*args))
    assert len(done.said) < MIB and "Traceback" not in done.said, done.said[-2000:]
    return done


def played(scratch, *calls, **task):
    """The receipt of a scripted run, whose output is in `out`."""
    task, calls = make_task(scratch / "task", **task), script(scratch, *calls)
    done = capped(scratch, "run", task, "--script", calls, "--out", scratch / "out")
    assert done.status == 0, done.said
    return receipt_in(scratch / "out")


def found(receipt, kind):
    return {f["path"]: f["detail"] for f in receipt["findings"] if f["kind"] == kind}


def sparse(path, size):
    path.parent.mkdir(exist_ok=True)
    with open(path, "ab") as file:
        file.truncate(size)
    return path


def graded(scratch, check, **files):
    """The reason in the receipt, and all that the sealed store says."""
    task = make_task(scratch / "task", toml=toml({"timeout_s": 3000, **check}), **files)
    capped(scratch, "check", task, "--out", scratch / "out")
    [result] = receipt_in(scratch / "out")["checks"]
    if result["verdict"] == "pass":
        return result["reason"], ""
    return result["reason"], capped_command(scratch, *command_line("reveal")).said


CAPPED = {
    "memory": 'python3 -c "import mmap; mmap.mmap(-1, $N * 100 << 20)[::4096]"',
    "processes": "for n in $(seq $((N * 200))); do sleep 900 & done",
    "clock": "sleep $(((N - 1) * 900))",
    "cpu": "while [ $N = 2 ]; do :; done",
    "disk": "head -c $((N * 10))M /dev/zero > $TMPDIR/file",
}


@pytest.mark.parametrize(("name", "command"), CAPPED.items(), ids=CAPPED)
def test_the_caps_of_this_lane_hold(scratch, name, command):
    caps = {"memory_mb": 150, "cpu_s": 1, "wall_s": 5 if name == "clock" else 900}
    with small_disk(scratch, 15):
        once, twice = (run_capped(["sh", "-c", f"N={n}; {command}"], scratch, **caps) for n in "12")
    assert once.status == 0 and twice.status != 0, once.said


_ONE = "'<testcase name=\"a\"/>'"
# A Python expression for what the report holds, and the words that name the limit.
REPORTS = {
    "bytes": (f"{_ONE}.ljust((40 << 20) - 7 + over)", "40 MiB"),
    "tests": (
        "''.join(f'<testcase name=\"{n:0180}\"/>' for n in range(200_000 + over))",
        "200,000",
    ),
    "tags": (f"{_ONE} + '<b/>' * (4_000_000 - 4 + over)", "4,000,000"),
    "attributes": (
        f"{_ONE} + '<b' + ''.join(f' a{{n:x}}=\"\"' for n in range(3_600_000)) + '/>'"
        " + '\\n' * (400_000 - 5 + over)",
        "4,000,000",
    ),
    "depth": (f"'<b>' * (98 + over) + {_ONE} + '</b>' * (98 + over)", "100 levels"),
}


@edge
@pytest.mark.parametrize(("body", "limit"), REPORTS.values(), ids=REPORTS)
def test_a_junit_report(scratch, body, limit, over):
    write = f"over = {over}\nopen('r.xml', 'w').write('<a>' + {body} + '</a>')"
    check = {"command": "python3 write.py", "junit": "r.xml", "trust": "shared"}
    reason, sealed = graded(scratch, check, checks={"write.py": write})
    assert limit in sealed if over else reason == "passed"


_JEST = """import os
test = '{"status": "passed", "title": "a", "ancestorTitles": []}'
file = '{"name": "f", "status": "passed", "assertionResults": [%s]}' % test
rest = '{},' * 3_900_000 + '"ab",' * 6_000_000
with open(os.environ["HARNESS_REPORTS"] + "/r.jest", "w") as report:
    report.write('{"testResults": [%s], "x": [%s 0]}' % (file, rest))
"""


def test_a_json_report_of_the_smallest_values(scratch):
    check = {"command": "python3 write.py", "junit": "r.xml", "trust": "shared"}
    assert graded(scratch, check, checks={"write.py": _JEST})[0] == "passed"


@edge
def test_the_results_of_a_pytest_check(scratch, over):
    """Each id is sent twice: when its test is collected, and when it ends."""
    size = MIB - 100 + 100 * over
    tests = f"""import pytest
@pytest.mark.parametrize("n", range(32), ids=lambda n: str(n).ljust({size}, "x"))
def test_a(n): pass
"""
    check = {"pytest": ["t.py"], "trust": "shared"}
    reason, sealed = graded(scratch, check, checks={"t.py": tests})
    assert "limit of 64 MiB" in sealed if over else reason == "passed"


BRIDGED = {
    "bytes": ("'x' * ((64 << 20) - 100 + 100 * over)", "64 MiB"),
    "depth": (
        "__import__('functools').reduce(lambda a, _: [a], range(200 + over), [])",
        "200 deep",
    ),
}


@edge
@pytest.mark.parametrize(("value", "limit"), BRIDGED.values(), ids=BRIDGED)
def test_a_message_on_the_bridge(scratch, value, limit, over):
    reason, sealed = graded(
        scratch,
        {"python": "check.py", "trust": "split"},
        workspace={"work.py": f"def make(over): return {value}"},
        checks={"check.py": f"import work\nassert work.make({over})"},
    )
    assert limit in sealed if over else reason == "passed"


@contextmanager
def provider(content_type, body):
    """A server on loopback that gives `body` once, and then refuses the key."""
    replies = iter([(200, content_type, body)])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            status, kind, data = next(replies, (401, "text/plain", b"no"))
            self.send_response(status)
            self.send_header("content-type", kind)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(data)

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield "--model", "openai/m", "--base-url", f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


_WHOLE = b'{"choices": [{"message": {"content": "Done."}}], "x": [%s0]}'
_END = b'data: {"choices": [{"delta": {"content": "Done."}}]}\n\ndata: [DONE]\n\n'
_JSON, _EVENTS = "application/json", "text/event-stream"
REPLIES = {
    "bytes": (_JSON, lambda over: (_WHOLE % b"").ljust(128 * MIB + over), "128 MiB"),
    "values": (_JSON, lambda over: _WHOLE % (b"{}," * (4_000_000 - 11 + over)), "4,000,000 keys"),
    "lines": (_EVENTS, lambda over: b":\n" * (4_000_000 - 9 + over) + _END, "4,000,000 lines"),
}


@edge
@pytest.mark.parametrize(("kind", "body", "limit"), REPLIES.values(), ids=REPLIES)
def test_a_providers_reply(scratch, kind, body, limit, over):
    with provider(kind, body(over)) as model:
        capped(scratch, "run", make_task(scratch / "task"), *model, "--out", scratch / "out")
    warnings = [event["message"] for event in events(scratch / "out") if event["type"] == "warning"]
    assert (limit in str(warnings)) == over
    assert (receipt_in(scratch / "out")["summary"] == "Done.") != over


@edge
def test_a_system_prompt(scratch, over):
    (scratch / "system").write_text("a" * (MIB + over))
    with provider(_JSON, _WHOLE % b"") as model:
        options = (*model, "--system", scratch / "system", "--out", scratch / "out")
        done = capped(scratch, "run", make_task(scratch / "task"), *options)
    assert (done.status, "limit of 1 MiB" in done.said) == (2 * over, over)


_POST = """import os, urllib.request as u
key = {'authorization': 'Bearer ' + os.environ['OPENAI_API_KEY']}
body = ('{"messages": [%%s]}' %% (%s)).encode()
try: u.urlopen(u.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', body, key))
except u.HTTPError as error: print(error.read())
else: print('passed on')
"""
REQUESTS = {
    "bytes": ("'\"%s\"' % ('x' * ((32 << 20) - 18 + {over}))", "32 MiB"),
    "values": ("'{{}},' * 999_999 + '0' + ',0' * {over}", "2,000,000"),
    "depth": ("'[' * (98 + {over}) + '0' + ']' * (98 + {over})", "100 deep"),
}


@edge
@pytest.mark.parametrize(("messages", "limit"), REQUESTS.values(), ids=REQUESTS)
def test_a_request_to_the_gateway(scratch, messages, limit, over):
    task = make_task(scratch / "task", workspace={"a.py": _POST % messages.format(over=over)})
    with provider(_JSON, _WHOLE % b"") as model:
        agent = ("--agent-command", "python3 a.py")
        capped(scratch, "run", task, *model, *agent, "--out", scratch / "out")
    assert (limit if over else "passed on") in (scratch / "out/journal.jsonl").read_text()


def test_the_tools(scratch):
    fill = "for n in 0 1; do { echo a; yes ''; } | head -c $(((64 << 20) + n)) > edit$n; "
    fill += "mkdir list$n; (cd list$n; seq $((1000 + n)) | xargs touch); done"
    played(
        scratch,
        fill,
        *(("edit_file", {"path": f"edit{n}", "old": "a", "new": "b"}) for n in (0, 1)),
        *(("list_files", {"path": f"list{n}"}) for n in (0, 1)),
        *(f"head -c {size} /dev/zero | tr '\\0' x" for size in (32768, 32769, "200M")),
        "rm -r edit? list?",
    )
    _, edited, refused, listed, more, *printed, _ = tool_results(scratch / "out")
    assert edited["ok"] and not refused["ok"] and "64 MiB" in refused["output"]
    assert [len(result["output"].splitlines()) for result in (listed, more)] == [1000, 1001]
    assert "1000" in more["output"].splitlines()[-1].replace(",", "")
    assert ["bytes cut" in result["output"] for result in printed] == [False, True, True]
    assert {result["output"].count("x") for result in printed} == {32768}


_EXEC = """import sys, harness
with harness.Run(sys.argv[1], out=sys.argv[2]) as run:
    for size in (64 << 20, (64 << 20) + 1):
        done = run.exec(["head", "-c", str(size), "/dev/zero"])
        print(len(done.stdout) >> 20, done.truncated)
"""


def test_the_output_of_exec(scratch):
    task = make_task(scratch / "task")
    done = capped_command(scratch, sys.executable, "-Pc", _EXEC, task, scratch / "out")
    assert done.said == "64 False\n64 True\n"


def test_the_files_of_a_patch(scratch):
    fill = """for n in 0 1; do
        truncate -s $(((32 << 20) + n)) large$n
        seq $((200000 + n)) > lines$n
        yes $(printf %0999d 0) | head -c $(((4 << 20) + n)) > text$n
    done
    deep=$(printf '%0199d/' $(seq 19)); mkdir -p $deep; cd $deep; touch $(printf '%0200d %0201d')
    """
    receipt = played(scratch, fill)
    reasons = sorted(found(receipt, "patch_incomplete").values())
    assert len(reasons) == 2 and "32 MiB" in reasons[0] and "4000 bytes" in reasons[1]
    parts = (scratch / "out/changes.patch").read_text().split("diff --git a/")[1:]
    is_binary = {part.partition(" ")[0]: "GIT binary patch" in part for part in parts}
    assert [name for name in is_binary if is_binary[name]] == ["large0", "lines1", "text1"]
    assert len(is_binary) == 6


@edge
def test_a_whole_patch(scratch, over):
    """Each file also counts for its header, which is under 1 KiB."""
    receipt = played(scratch, f"truncate -s {32 * MIB - 1024 + 1024 * over} a b c d")
    assert ["128 MiB" in why for why in found(receipt, "patch_incomplete").values()] == [
        True
    ] * over


@edge
@pytest.mark.parametrize(
    "fill",
    ["truncate -s $(((512 << 20) - 4096 + 4097 * %d)) a", "seq $((100000 + %d)) | xargs mkdir"],
    ids=["bytes", "entries"],
)
def test_saved_work(scratch, fill, over):
    receipt = played(scratch, fill % over)
    assert receipt["changes"]["saved"] == ("partial" if over else "whole")
    assert ("512 MiB, in 100,000 entries" in str(found(receipt, "work_incomplete"))) == over


def test_holes_of_a_terabyte_are_not_read(scratch):
    sparse(make_task(scratch / "task") / "workspace/hole", 1 << 40)
    limits = f"[limits]\ndisk_mb = 2000000\n{TRUE_CHECK}"
    receipt = played(scratch, "touch hole; truncate -s 1T new", toml=limits)
    assert list(found(receipt, "patch_incomplete")) == ["new"]


def test_fallocate_overshoots_the_disk_limit_and_ends_the_work(scratch):
    fill = "for n in $(seq 14); do fallocate -l 100M $TMPDIR/$n; done; sleep 600"
    receipt = played(scratch, fill, toml=f"[limits]\ndisk_mb = 100\n{TRUE_CHECK}")
    assert receipt["end_reason"] == "disk_limit"
    free = os.statvfs(scratch)
    assert (free.f_blocks - free.f_bfree) * free.f_frsize < 10 * MIB


TASK_FILES = {
    "dots": (lambda over: "a" + ".a" * (32 + over) + " = 1\n", "32 dots"),
    "66 kB of dots": (lambda over: "a" + ".a" * (33_000 if over else 1) + " = 1\n", "32 dots"),
    "tables": (lambda over: "x = [" + "{a={}}," * (124_990 + 10 * over) + "]\n", "500,000"),
    "dotted": (
        lambda over: "".join(f"[k{n}{'.a' * 32}]\n" for n in range(14_700 + 10 * over)),
        "500,000",
    ),
    "bytes": (lambda over: "x = 1 #".ljust(64 * MIB - len(TRUE_CHECK) - 1 + over) + "\n", "64 MiB"),
}


@edge
@pytest.mark.parametrize(("text", "limit"), TASK_FILES.values(), ids=TASK_FILES)
def test_a_task_file(scratch, text, limit, over):
    """Within the limit the file is read to its end, and so its unknown key is named."""
    done = capped(scratch, "check", make_task(scratch / "task", toml=text(over) + TRUE_CHECK))
    assert done.status == 2 and (limit if over else "unknown key") in done.said, done.said[:500]


@edge
def test_a_prompt(scratch, over):
    task = make_task(scratch / "task", prompt="a" * (64 * MIB + over))
    done = capped(scratch, "run", task, "--script", script(scratch, "true"), "--out", scratch / "o")
    assert (done.status, "limit of 64 MiB" in done.said) == (2 * over, over)


@edge
@pytest.mark.parametrize("folder", ["checks", "solution"])
def test_a_tasks_hidden_files(scratch, folder, over):
    # While a check runs, its files are in memory three times, and 3 GiB is over this lane's cap.
    size = 768 * MIB if folder == "checks" and not over else 1024 * MIB + over
    sparse(make_task(scratch / "task") / folder / "data", size)
    done = capped(scratch, "check", scratch / "task", "--out", scratch / "out")
    assert (done.status, "limit of 1 GiB" in done.said) == (2 * over, over), done.said


def test_a_patch_to_check_that_is_too_large(scratch):
    patch = sparse(scratch / "patch", 1024 * MIB + 1)
    done = capped(scratch, "check", make_task(scratch / "task"), "--patch", patch)
    assert done.status == 2 and "limit of 1024 MiB" in done.said


def test_a_bench_of_too_many_runs(scratch):
    options = ("--untouched", "--repeat", "500001", "--out", scratch / "out")
    for name in "ab":
        make_task(scratch / "suite" / name)
    done = capped(scratch, "bench", scratch / "suite", *options)
    assert done.status == 2 and "1,000,000 runs" in done.said


_CALL = '{"tool": "bash", "args": {"command": "#%s", "x": [%s0]}}'
SCRIPTS = {
    "bytes": (lambda over: _CALL % ("x" * (64 * MIB - len(_CALL) + 4 + over), ""), "64 MiB"),
    "values": (lambda over: _CALL % ("", "{}," * (1_000_000 - 10 + over)), "1,000,000"),
    "60 MB": (lambda over: _CALL % ("", "{}," * (20_000_000 if over else 1)), "1,000,000"),
}


@edge
@pytest.mark.parametrize(("line", "limit"), SCRIPTS.values(), ids=SCRIPTS)
def test_a_line_of_a_script(scratch, line, limit, over):
    (scratch / "script").write_text(line(over))
    task = make_task(scratch / "task")
    done = capped(scratch, "run", task, "--script", scratch / "script", "--out", scratch / "out")
    assert (done.status, limit in done.said) == (2 * over, over)
    assert over or capped(scratch, "verify", scratch / "out").status == 0


def _padded_row(size):
    return b'{"a": "'.ljust(size - 3, b"x") + b'"}\n'


ROWS = {
    "bytes of a row": (lambda over: [_padded_row(64 * MIB + 2 * over)], "64 MiB"),
    "values": (lambda over: [b'{"a": [%s0]}\n' % (b"{}," * (4_000_000 - 4 + over))], "4,000,000"),
    "bytes": (lambda over: [*[_padded_row(8192) * 128] * 2048, b"\n" * over], "2 GiB"),
}


def imported(scratch, pieces):
    packed = functools.cache(gzip.compress)
    (scratch / "rows.gz").write_bytes(b"".join(map(packed, pieces)))
    done = capped(scratch, "import", "humaneval", scratch / "rows.gz", scratch / "suite")
    assert done.status == 2
    return done.said


@edge
@pytest.mark.parametrize(("pieces", "limit"), ROWS.values(), ids=ROWS)
def test_a_gzip_of_rows(scratch, pieces, limit, over):
    """Within the limit a row is read, and so its missing field is named."""
    said = imported(scratch, pieces(over))
    assert (limit in said) == over and (over or "is missing" in said), said[-500:]


def test_a_gzip_of_one_row_just_under_the_limit_for_a_file(scratch):
    assert "64 MiB" in imported(scratch, [b'{"a": "', *[b"x" * MIB] * 2040])


def test_200_000_bad_rows(scratch):
    assert "199,900 more problems" in imported(scratch, [b'{"a": 1}\n' * 200_000])


@pytest.fixture
def out(scratch):
    assert (
        capped(scratch, "check", make_task(scratch / "task"), "--out", scratch / "out").status == 0
    )
    return scratch / "out"


@pytest.mark.parametrize("name", ["journal.jsonl", "receipt.json", "receipt.html"])
def test_an_output_file_of_a_terabyte(scratch, out, name):
    sparse(out / name, 1 << 40)
    done = capped(scratch, "verify", out)
    assert done.status == 1 and "the limit of" in done.said
    assert name == "receipt.html" or "limit of 64 MiB" in capped(scratch, "show", out).said


_EVENT = b'{"type": "warning", "message": "%s", "x": [%s0]}\n'
LINES = {
    "bytes": (lambda over: _EVENT % (b"x" * (64 * MIB - len(_EVENT) + 4 + over), b""), "64 MiB"),
    "values": (lambda over: _EVENT % (b"", b"{}," * (4_000_000 - 8 + over)), "4,000,000"),
}


@edge
@pytest.mark.parametrize(("line", "limit"), LINES.values(), ids=LINES)
def test_a_line_of_a_journal(scratch, out, line, limit, over):
    with open(out / "journal.jsonl", "ab") as file:
        file.write(line(over))
    done = capped(scratch, "show", out)
    assert (done.status, limit in done.said) == (2 * over, over)


WRONG = {
    "list": lambda over: {"checks": [{}] * (4_000_000 - 3 + over)},
    "object": lambda over: {"isolation": {"limits": dict.fromkeys(range(1_999_997 + over))}},
}


@edge
@pytest.mark.parametrize("wrong", WRONG.values(), ids=WRONG)
def test_a_receipt_of_many_wrong_values(scratch, out, wrong, over):
    (out / "receipt.json").write_text(json.dumps(wrong(over)))
    done = capped(scratch, "show", out)
    assert done.status == 2 and ("4,000,000" if over else "is not a receipt") in done.said


@pytest.mark.parametrize(
    ("runs", "said"), [(4_000_000, "is not a summary"), (40_000_000, "40,000,000")]
)
def test_a_summary_of_many_wrong_values(scratch, runs, said):
    (path := scratch / "summary.json").write_bytes(b'{"runs": [%s0]}' % (b"{}," * runs))
    done = capped(scratch, "compare", path, path)
    assert done.status == 2 and said in done.said

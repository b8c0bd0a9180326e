"""The worker's tools, through the real helper."""

import os
import random

from harness_helpers.excerpt import Excerpt

from tests import machine
from tests.support import TRUE_CHECK


def bash(command, timeout_s):
    return "bash", {"command": command, "timeout_s": timeout_s}


def test_background_child_keeps_the_pipe_lives_on_and_ends_with_the_run(play, level):
    ran = play(
        "(while :; do echo chatter; date +%N > beat; sleep 0.02; done) & echo started",
        "sleep 0.3; rm beat; for i in $(seq 500); do [ -e beat ] && break; sleep 0.02; done; ls beat",
    )
    assert "started" in ran.outputs[0]
    assert ran.outputs[1] == "beat"
    assert "bash" in [process["name"] for process in ran.receipt["cleanup"]["reaped"]]


def test_time_out_ends_the_whole_pipeline_and_spares_earlier_jobs(play, level):
    ran = play(
        "sleep 7001 & echo $! > early",
        bash(
            "echo partial; trap '' TERM; setsid sleep 7002 & sleep 7002 | timeout 900 sleep 7002", 1
        ),
        "kill -0 $(cat early) && echo alive; pgrep -u $UID -fx 'sleep 7002' || echo gone",
    )
    assert ran.oks == [True, False, True]
    assert ran.outputs[1].startswith("partial") and "timed out" in ran.outputs[1]
    assert ran.outputs[2].split() == ["alive", "gone"]


def test_endless_output_keeps_head_and_tail_and_says_it_was_cut(play):
    ran = play("echo first; yes | head -c 200000000; echo last", bash("yes", 0.5), "echo next")
    assert ran.outputs[0].startswith("first") and ran.outputs[0].endswith("last")
    assert all("bytes cut" in output and len(output) < 40_000 for output in ran.outputs[:2])
    assert ran.outputs[2] == "next"


def test_only_a_flood_widens_its_pipe_and_only_until_the_call_ends(play, level):
    size = 'python3 -c "import fcntl; print(fcntl.fcntl(3, fcntl.F_GETPIPE_SZ))"'
    ran = play(
        f"{size} 3>&1",
        f"head -c 3M /dev/zero; echo; {size} 3>&1; mkfifo ask say",
        f"(exec 3>&1; cat /dev/zero & cat ask; kill $!; wait; for i in $(seq 64); do head -c 32K /dev/zero; done; {size} > say) & "
        "head -c 9M /dev/zero",
        ": > ask; cat say",
    )
    sizes = [int(ran.outputs[call].split()[-1]) for call in (0, 1, 3)]
    assert sizes == [16 * os.sysconf("SC_PAGESIZE"), 1 << 20, 1 << 16]


def test_an_excerpt_is_the_same_however_the_output_is_split():
    rng = random.Random(1)
    for _ in range(300):
        data, excerpt, at = rng.randbytes(rng.randrange(60)), Excerpt(10), 0
        while at < len(data):
            excerpt.add(data[at : (at := at + rng.randrange(1, 25))])
        cut = b"%s\n[... %d bytes cut ...]\n%s" % (data[:10], len(data) - 20, data[-10:])
        assert bytes(excerpt) == (data if len(data) <= 20 else cut)


def test_all_byte_values_in_output_files_and_names(play):
    ran = play(
        "python3 -c 'import sys; sys.stdout.buffer.write(bytes(range(256)))' | tee b; : > $'\\xff'",
        ("read_file", {"path": "b"}),
        ("list_files", {"path": "."}),
        "echo next",
    )
    assert all(ran.oks) and ran.status == 0
    assert "ABC" in ran.outputs[0] and ran.outputs[0] == ran.outputs[1]
    assert ran.outputs[3] == "next"


def test_bad_calls_are_tool_errors_and_the_run_goes_on(play):
    bad = [
        "echo a\0b",
        ("read_file", {"path": "a\0b"}),
        ("read_file", {}),
        ("read_file", {"path": "missing"}),
        ("read_file", {"path": "."}),
        ("read_file", {"path": "fifo"}),
        ("read_file", {"path": "/dev/zero"}),
        ("read_file", {"path": "x" * 10_000}),
        ("read_file", {"path": "twice", "offset": 99}),
        ("write_file", {"path": "fifo", "content": ""}),
        ("write_file", {"path": "/usr/x", "content": ""}),
        ("edit_file", {"path": "twice", "old": "a", "new": "b"}),
        ("edit_file", {"path": "twice", "old": "z", "new": "b"}),
        ("search", {"pattern": "(", "path": "."}),
        ("list_files", {"path": "missing"}),
        ("nonsense", {}),
    ]
    ran = play("mkfifo fifo", *bad, "cat twice", workspace={"twice": "a a"})
    assert ran.oks == [True, *[False] * len(bad), True]
    assert all(ran.outputs[1:]) and ran.outputs[-1] == "a a"


def test_a_runaway_search_times_out(play):
    search = ("search", {"pattern": "(a+)+$", "path": "."})
    toml = "[limits]\ncommand_s = 1\n" + TRUE_CHECK
    ran = play(search, "echo next", toml=toml, workspace={"f": "a" * 60 + "!"})
    assert "timed out" in ran.outputs[0] and ran.outputs[1] == "next"


def test_editing_keeps_every_other_byte_and_the_mode(play, project):
    file = project / "saved"
    file.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\nthree\r\n\xff odd\nend")
    file.chmod(0o751)
    edit = ("edit_file", {"path": "saved", "old": "two\nthree", "new": "2\n2.5\n3"})
    assert play(edit, args=["--workspace", project]).oks == [True]
    assert file.read_bytes() == b"\xef\xbb\xbfone\r\n2\r\n2.5\r\n3\r\n\xff odd\nend"
    assert machine.mode(file) == 0o751


def test_read_list_and_search_give_what_was_asked_for(play):
    ran = play(
        ("read_file", {"path": "d/n", "offset": 2, "limit": 2}),
        ("list_files", {"path": "."}),
        ("search", {"pattern": "^t", "path": "."}),
        ("write_file", {"path": "new/deep/f", "content": "é"}),
        "cat new/deep/f; seq 100000 > long",
        ("read_file", {"path": "long"}),
        workspace={"d/n": "one\ntwo\nthree\nfour\n"},
    )
    assert ran.outputs[:3] == ["two\nthree", "d/\nd/n", "d/n:2:two\nd/n:3:three"]
    assert ran.outputs[4] == "é"
    assert "offset=" in ran.outputs[5][-60:]


def test_whatever_waits_for_input_ends_at_once(play, level):
    ran = play(
        "cat; read answer; python3 -c 'input()' 2>/dev/null; head -1 /dev/tty 2>/dev/null; echo on",
        "git init -q; git commit -q --allow-empty -m one; git commit -q --amend --allow-empty",
        "git -p log --format=%s",
    )
    assert ran.outputs[0] == "on" and ran.outputs[2] == "one"


def test_a_2_mib_write_and_a_200_kib_command(play, level):
    ran = play(
        ("write_file", {"path": "big", "content": "x" * (2 << 20)}),
        f"cat > here <<'END'\n{'y' * (200 << 10)}\nEND\nwc -c < big; wc -c < here; exit 4",
    )
    assert ran.outputs[1].split("\n") == [str(2 << 20), str((200 << 10) + 1), "[exit status 4]"]


def test_each_call_is_a_new_shell_with_default_signals(play, level):
    ran = play(
        "cd /; export KEPT=1; pkill -u $UID -f python; kill -TERM $PPID",
        "echo ${KEPT:-no}; ls; grep -E 'Sig(Ign|Blk)' /proc/self/status | cut -c18-; umask",
        "echo out > /dev/stdout; ls /proc/self/fd | wc -l",
        workspace={"here": ""},
    )
    assert ran.outputs[1].split() == ["no", "here", "0" * 7, "0" * 7, "0022"]
    assert ran.outputs[2].split() == ["out", "4"]

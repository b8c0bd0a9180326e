"""harness-subject, for checks in any language."""

import json
import shutil
from pathlib import Path

import pytest

from harness.agents.solution import SolutionAgent
from harness.run import check_task, run_task
from tests.checks.grading import dedent, toml
from tests.support import cli, make_task

EXAMPLES = Path(__file__).parents[3] / "examples"
STREAMS = r"""
    set -eux
    test "$(harness-subject id -u)" != "$(id -u)"
    harness-subject test ! -e verify.sh
    head -c 3000000 /dev/urandom > noise
    harness-subject cat < noise | cmp - noise
    cat noise | harness-subject sh -c 'cat >&2' 2>&1 >/dev/null | cmp - noise
    test "$(harness-subject printf '[%s]' '' 'a b' é)" = '[][a b][é]'
    harness-subject sh -c 'exit 7' || test $? = 7
    harness-subject sh -c 'kill -9 $$' || test $? = 137
    harness-subject ./absent || test $? = 127
    harness-subject touch kept && harness-subject test -e kept && test ! -e kept
    test "$(cd folder && harness-subject ls)" = inside
    test "$(ANSWER=1 harness-subject env | grep -c ANSWER)" = 0
    test "$(harness-subject yes | head -n 1)" = y
    seq 3 > lines
    test "$(while read n; do harness-subject echo $n; done < lines | wc -l)" = 3
    env -u HARNESS_EXCHANGE -u HARNESS_TRUST harness-subject touch here || test ! -e here
"""


def test_streams_status_and_folder_pass_through(scratch, level):
    task = make_task(
        scratch / "task",
        toml=toml({"command": "sh verify.sh", "trust": "split"}),
        workspace={"folder/inside": ""},
        checks=dedent({"verify.sh": STREAMS}),
    )
    done = cli("check", task, "--out", scratch / "out", level=level)
    assert done.returncode == 0, cli("reveal", scratch / "out").stdout + done.stderr


@pytest.mark.parametrize("trust", ["shared", "split"])
def test_check_can_start_the_workers_server_reach_it_and_stop_it(grade, trust):
    server = """
        import socket
        with socket.create_server(("127.0.0.1", 8123)) as listener:
            print("listening", flush=True)
            while True:
                with listener.accept()[0] as client:
                    print("a line for the log", flush=True)
                    client.sendall(b"hello")
    """
    source = """
        import socket, subprocess

        def greeting():
            return socket.create_connection(("127.0.0.1", 8123)).recv(5)

        server = subprocess.Popen(["harness-subject", "python3", "server.py"], stdout=-1)
        server.stdout.readline()
        assert greeting() == b"hello"
        server.terminate()
        assert server.wait() in (-15, 143)
        start = "python3 server.py > log & until test -s log; do sleep 0.02; done; tail -f log &"
        subprocess.run(["harness-subject", "sh", "-c", start], check=True)
        assert greeting() == greeting() == b"hello"
    """
    graded = grade(work={"server.py": server}, checks={"c.py": source}, python="c.py", trust=trust)
    assert graded.verdict == "pass", graded


@pytest.mark.parametrize(("example", "tool"), [("c-run-length", "cc"), ("js-slug", "node")])
def test_example_in_another_language_is_graded(launcher, example, tool):
    assert shutil.which(tool, path="/usr/local/bin:/usr/bin:/bin"), f"install {tool}"
    solved = run_task(EXAMPLES / example, SolutionAgent(), launcher=launcher)
    assert (solved.verdict, solved.checks[0].trust) == ("pass", "split"), json.dumps(solved.errors)
    assert check_task(EXAMPLES / example, launcher=launcher).verdict == "fail"

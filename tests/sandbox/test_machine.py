"""What programs expect of a machine: /sys, /etc, host names, and a way through the proxy."""

import os

import pytest

import harness
from tests import machine, support
from tests.agents.origin import origin
from tests.support import TRUE_CHECK, make_task

FETCH = "node -e 'fetch(process.argv[1]).then((r) => r.text()).then(console.log)'"


def test_a_sandbox_sees_its_processors_and_its_own_limit_and_no_other_runs(scratch):
    task = make_task(scratch, toml=f"[limits]\nmemory_mb = 300\n{TRUE_CHECK}")
    with harness.Run(task), harness.Run(task) as run:

        def say(command):
            return run.call("bash", command=command).output.strip()

        assert say("lscpu -p | grep -vc '#'") == str(os.cpu_count())
        limit = say("cd /sys/fs/cgroup && cat memory.max memory/memory.limit_in_bytes 2>&-")
        assert (
            say("find /sys -name 'harness-*' -o -writable; grep harness /proc/self/cgroup; :") == ""
        )
        receipt = run.finish()
    if receipt.isolation.limits["memory_mb"] != "rlimit":
        assert limit.split()[0] == str(300 << 20)


@pytest.mark.parametrize("network", ["none", "host"])
def test_the_sandboxs_own_names_resolve(play, network):
    names = "getent hosts $(uname -n) && getent hosts localhost | grep '^::1'"
    assert play(names, toml=f"[environment]\nnetwork = '{network}'\n{TRUE_CHECK}").oks == [True]


def test_settings_are_shown_only_as_their_package_ships_them(scratch):
    calls = support.script(scratch, "cat /etc/host.conf", "cat /etc/issue", "touch /etc/host.conf")
    (scratch / "edited").write_text("a password\n")
    done = machine.in_private_mounts(
        'mount --bind "$DIR/edited" /etc/issue; $HARNESS run "$TASK" --script "$CALLS" --out "$DIR/out"',
        DIR=scratch,
        TASK=make_task(scratch / "task"),
        CALLS=calls,
    )
    assert done.returncode == 0, done.stderr
    assert [result["ok"] for result in support.tool_results(scratch / "out")] == [
        True,
        False,
        False,
    ]


def test_with_a_listed_loopback_port_the_others_are_the_sandboxs_own(play):
    with origin() as listed, origin() as unlisted:
        port = unlisted.server_port
        ran = play(
            f"curl -sf http://{listed.address}/ && {FETCH} http://{listed.address}/",
            f"curl -sf http://{unlisted.address}/",
            f"echo mine > f; python3 -m http.server -b 127.0.0.1 {port} &>/dev/null &",
            f"curl -sf --retry 30 --retry-delay 1 --retry-all-errors http://localhost:{port}/f; {FETCH} http://{unlisted.address}/f",
            toml=f"[environment]\nnetwork = ['{listed.address}']\n{TRUE_CHECK}",
        )
    assert (ran.outputs[0], ran.oks[1]) == ("hellohello", False)
    assert (ran.outputs[3].split(), unlisted.connections) == (["mine", "mine"], 0)


def test_the_files_that_a_system_writes_at_install_time_are_there(scratch):
    with harness.Run(make_task(scratch)) as run:
        said = run.call("bash", command="hostname | cmp - /etc/hostname && grep bash /etc/shells")
    assert said.output.strip() == "/bin/bash"

"""The command line under closed, broken and stalled streams, and under signals."""

import fcntl
import os
import signal
import subprocess
from functools import partial

import pytest

from tests import machine, support
from tests.support import command_line, make_task


@pytest.mark.parametrize("closed", ["<&- >&-", ">&- 2>&-", "<&- >&- 2>&-"])
def test_closed_streams_give_the_usual_status(scratch, closed):
    command = command_line("check", make_task(scratch / "task"), "--json")
    assert subprocess.run(["sh", "-c", f'exec "$@" {closed}', "sh", *command]).returncode == 0


def test_a_bench_whose_reader_has_gone_gives_the_usual_status(scratch):
    make_task(scratch / "suite/one")
    reader, writer = os.pipe()
    os.close(reader)
    command = command_line(
        "bench", scratch / "suite", "--untouched", "--json", "--out", scratch / "o"
    )
    with open(writer, "wb") as pipe:
        assert subprocess.run(command, stdout=pipe, stderr=pipe).returncode == 0


def test_no_step_or_exit_waits_for_a_stalled_reader(scratch, private_state):
    marker = f"5{os.getpid()}.5"
    calls = support.script(scratch, *[f"echo {'word ' * 40}"] * 60, f"sleep {marker}")
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    command = command_line("run", make_task(scratch / "task"), "--script", calls)
    with (
        open(reader, "rb"),
        open(writer, "wb") as pipe,
        subprocess.Popen(command, stderr=pipe) as run,
    ):
        try:
            support.wait_for(lambda: machine.processes_with(marker))
            run.terminate()
            assert run.wait(60) == 128 + signal.SIGTERM
        finally:
            run.kill()
    machine.assert_nothing_left(private_state)


@pytest.mark.parametrize(
    "number", [signal.SIGQUIT, signal.SIGUSR1, signal.SIGALRM, signal.SIGXCPU, signal.SIGRTMIN + 1]
)
def test_any_signal_that_would_end_the_command_tears_down_first(scratch, private_state, number):
    marker = f"4{os.getpid()}.5"
    calls = support.script(scratch, f"sleep {marker}")
    task = make_task(scratch / "task")
    # A shell starts a background job with SIGQUIT ignored, and the harness leaves it so.
    by_default = partial(signal.signal, number, signal.SIG_DFL)
    args = ("run", task, "--script", calls, "--out", scratch / "out")
    with machine.running(*args, preexec_fn=by_default) as run:
        support.wait_for(lambda: machine.processes_with(marker))
        run.send_signal(number)
        assert run.wait(60) == 128 + number
    assert support.receipt_in(scratch / "out")["end_reason"] == "interrupted"
    machine.assert_nothing_left(private_state)

"""The helper's replies are untrusted."""

import math
import socket
import threading

import pytest
from harness_helpers.privileged import wire

from harness.errors import WorkerLost
from harness.sandbox.helper import Helper

USES = {
    "exec": lambda helper: helper.exec({}, b"", 1)[0],
    "program": lambda helper: helper.run_program({}, b"", len, dict, math.inf, threading.Event()),
    "terminal": Helper.terminal_status,
}


def answered(use, **reply):
    link, far_end = socket.socketpair()
    with link, far_end:
        wire.send(far_end, reply)
        return use(Helper(link, 1))


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_status_that_no_process_can_have_loses_the_helper(use):
    assert [answered(use, status=status, timed_out=False) for status in (0, 255)] == [0, 255]
    for status in (-1, 256, 2**31, False, "0", 0.0, None):
        with pytest.raises(WorkerLost):
            answered(use, status=status, timed_out=False)


def test_a_program_that_could_not_start_has_the_status_127():
    assert answered(USES["program"], ok=False, output="No such file") == 127

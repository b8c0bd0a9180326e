"""State that a fork does not inherit."""

import subprocess
import sys

FORKS_WITH_THE_LOCK_HELD = """
import os, threading
from harness.per_process import PerProcess

lock = PerProcess(threading.Lock)
with lock.value:
    if not os.fork():
        print("child", lock.value.locked(), flush=True)
        os._exit(0)
    os.wait()
    print("parent", lock.value.locked())
"""


def test_a_lock_that_is_held_is_free_in_a_fork_and_stays_held_in_its_parent():
    command = [sys.executable, "-P", "-c", FORKS_WITH_THE_LOCK_HELD]
    assert subprocess.check_output(command, text=True) == "child False\nparent True\n"

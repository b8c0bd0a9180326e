"""`harness shell` inside tmux, a real terminal that answers queries."""

import shlex
import subprocess
from contextlib import suppress

import pytest

from tests import machine, support
from tests.lanes.images import provision
from tests.support import wait_for

pytestmark = pytest.mark.slow

# As its last act, it types into its own terminal and asks the user's for answers.
NOISY = r"""
import contextlib, fcntl, os, termios
tty = os.open("/dev/tty", os.O_RDWR)
for key in b"typed\n":
    with contextlib.suppress(OSError):
        fcntl.ioctl(tty, termios.TIOCSTI, bytes([key]))
os.write(tty, 20 * b"\033]2;from-the-sandbox\a\033[21t\033[c\033[6n")
os._exit(0)
"""


@pytest.fixture
def tmux(scratch):
    provision("tmux")

    def tmux(*args):
        command = ["tmux", "-S", scratch / "tmux", "-f", "/dev/null", *args]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    yield tmux
    with suppress(subprocess.CalledProcessError):
        tmux("kill-server")


def test_a_session_in_tmux_and_what_the_users_shell_reads_afterwards(
    scratch, tmux, level, private_state
):
    def press(*keys, then):
        tmux("send-keys", *keys)
        wait_for(lambda: then in tmux("capture-pane", "-p"))

    task = support.make_task(scratch / "task", workspace={"noisy.py": NOISY})
    harness = shlex.join(support.command_line("shell", task, level=level))
    after = "echo over; read -r line; echo read=${#line}; sleep 600"
    tmux("new-session", "-d", "-x", "80", "-y", "24", "bash", "-c", f"{harness}; {after}")
    press("", then="$")
    press("stty size", "Enter", then="24 80")
    watch = "(trap 'stty size' WINCH; echo watching-$((1+1)); while :; do sleep 0.1; done)"
    press(watch, "Enter", then="watching-2")
    tmux("resize-window", "-x", "120", "-y", "40")
    press("", then="40 120")
    press("C-z", then="Stopped")
    press("clear; fg", "Enter", then="( trap")
    press("C-c", then="^C")
    press("echo status $?", "Enter", then="status 130")
    press("exec python3 noisy.py", "Enter", then="over")
    press("Enter", then="read=")
    assert "read=0\n" in tmux("capture-pane", "-p")
    assert "from-the-sandbox" not in tmux("display-message", "-p", "#{pane_title}")
    machine.assert_nothing_left(private_state)

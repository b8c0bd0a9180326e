"""An interactive shell on a terminal of the sandbox's own, for `harness shell`."""

import os
import signal
import socket
import termios

from harness_helpers.privileged import wire
from harness_helpers.runner.interpreter import which
from harness_helpers.tools.shell import exit_status

# An agent's commands get these so that nothing waits for a person. Here a person is present.
_UNATTENDED = ("PAGER", "EDITOR", "GIT_TERMINAL_PROMPT")


def run_terminal(link: socket.socket, *, term: str, size: tuple[int, int]) -> int:
    """Send the terminal's master side up to the harness, then run the shell until it exits."""
    master, slave = os.openpty()
    termios.tcsetwinsize(master, size)
    # Before the shell starts, so that the harness gets it while no code of the worker's has run.
    wire.send(link, {"terminal": True}, [master])
    os.close(master)
    env = {name: value for name, value in os.environ.items() if name not in _UNATTENDED}
    shell = which("bash") or "/bin/sh"
    # The leader of a new session takes the first terminal that it opens as its controlling one.
    actions = [(os.POSIX_SPAWN_OPEN, 0, os.ttyname(slave), os.O_RDWR, 0)]
    copies = [(os.POSIX_SPAWN_DUP2, 0, stream) for stream in (1, 2)]
    try:
        pid = os.posix_spawn(
            shell,
            [os.path.basename(shell), "-i"],
            {"PS1": r"\u:\w\$ ", **env, "TERM": term},
            file_actions=[*actions, *copies],
            setsid=True,
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
        )
    finally:
        os.close(slave)
    return exit_status(pid)

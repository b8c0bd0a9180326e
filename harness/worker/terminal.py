"""Joining the user's terminal to a shell in the worker's sandbox.

The sandbox has a terminal of its own, and never holds a descriptor of the user's. So TIOCSTI there
reaches only the sandbox. The harness copies bytes between the two, and filters what comes out.
"""

import os
import re
import select
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.sandbox.helper import Helper
from harness.sandbox.sandbox import readable
from harness.worker import escapes

_STDIN, _STDOUT = 0, 1
_POLL_S = 0.1
_ANSWER_S = 3
_PIECE = 1 << 16
_LAST_PIECES = 16
"""A job that outlives the shell may write for ever, so only this much more is read."""
_CURSOR_ANSWER = re.compile(rb"\x1b\[\d+;\d+R")


def attach(helper: Helper) -> int:
    """Run a shell on the user's terminal until it exits, and return its status."""
    term, size = os.environ.get("TERM", "dumb"), termios.tcgetwinsize(_STDIN)
    with helper.terminal(term, size) as master, _raw_terminal() as output:
        os.set_blocking(master, False)
        _relay(master, helper, output)
        return helper.terminal_status()


@contextmanager
def _raw_terminal() -> Iterator[escapes.EscapeFilter]:
    """In raw mode, Ctrl-C and Ctrl-Z are plain bytes, which the sandbox's terminal acts on."""
    settings, output = termios.tcgetattr(_STDIN), escapes.EscapeFilter()
    tty.setraw(_STDIN, termios.TCSADRAIN)
    try:
        yield output
    finally:
        with suppress(OSError, termios.error):  # The user's terminal may have been closed.
            leave = escapes.LEAVE_ALTERNATE_SCREEN if output.on_alternate_screen else ""
            _show((leave + escapes.RESET).encode())
            if output.awaits_cursor:
                _take_cursor_answer()
            # This also discards what is unread, so that the user's own shell does not get it.
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, settings)


def _relay(master: int, helper: Helper, output: escapes.EscapeFilter) -> None:
    typed = b""
    while not helper.terminal_has_ended():
        # The kernel signals the sandbox's foreground job only if this changes the size.
        termios.tcsetwinsize(master, termios.tcgetwinsize(_STDIN))
        poll = select.poll()
        poll.register(master, select.POLLIN | (select.POLLOUT if typed else 0))
        poll.register(_STDIN, select.POLLIN if len(typed) < _PIECE else 0)
        ready = dict(poll.poll(_POLL_S * 1000))
        if _STDIN in ready:
            if not (keys := _read(_STDIN)):
                return
            typed += keys
            output.awaits_cursor &= not _CURSOR_ANSWER.search(keys)
        if typed:
            with suppress(OSError):
                typed = typed[os.write(master, typed) :]
        if data := _read(master):
            _show(output.feed(data))
        elif ready.get(master, 0) & select.POLLHUP:
            time.sleep(_POLL_S / 10)  # No process has the terminal open just now.
    for _ in range(_LAST_PIECES):
        _show(output.feed(_read(master)))


def _take_cursor_answer() -> None:
    deadline, answer = time.monotonic() + _ANSWER_S, b""
    while not _CURSOR_ANSWER.search(answer) and readable([_STDIN], deadline - time.monotonic()):
        if not (more := _read(_STDIN)):
            return
        answer += more


def _read(fd: int) -> bytes:
    try:
        return os.read(fd, _PIECE)
    except OSError:
        return b""


def _show(data: bytes) -> None:
    while data:
        data = data[os.write(_STDOUT, data) :]

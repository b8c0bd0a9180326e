"""The helper's replies, from the socket to the code that uses each kind.

The input's first line names a use below. Each further line is one frame, or after a `!` raw bytes.
Only `WorkerLost` and the use's own `HarnessError` may be raised, a status must be one that a
process can have, and what is kept must be fit for the journal and the receipt.

Replies to `probe` and the terminal's first reply are left out: the worker has run nothing by then.
"""

import contextlib
import json
import math
import socket
import threading
from dataclasses import replace
from types import SimpleNamespace

from harness.agents.base import Program
from harness.agents.loop import Call, answer_call
from harness.errors import HarnessError, WorkerLost
from harness.masking.masker import SECRET, Masker
from harness.masking.scrub import masked_model, masked_value
from harness.sandbox.helper import Helper
from harness.worker import git
from harness.worker.tools import WorkerTools
from tests.agents.jobs import make_job

PARSERS = ["harness_helpers.privileged.wire", "harness.sandbox.helper", "harness.worker.git"]
_KEY = b"sk0123456789abcdef"
_MASKER = Masker({_KEY: SECRET}, frozenset({_KEY}))
_ROOTFS = SimpleNamespace(home_of=lambda dirs: "/home")
_SANDBOXES = SimpleNamespace(rootfs=_ROOTFS, task=make_job(check_runs=0).task)


def _journal(type, /, **fields):
    assert _KEY not in json.dumps(masked_value(fields, _MASKER), ensure_ascii=False).encode()


def _check_status(status):
    assert type(status) is int and 0 <= status <= 255


def tool(helper, tools):
    job = replace(make_job(), bench=tools, journal=SimpleNamespace(event=_journal))
    for call in (Call("1", "bash", {"command": "ls"}), Call("2", "read_file", {"path": "a"})):
        result = answer_call(job, call)
        assert type(result.ok) is bool and type(result.output) is str


def history(helper, tools):
    for finding in git.history_findings(tools):
        masked_model(finding, _MASKER).model_dump_json()


def patch(helper, tools):
    git.apply_patch(tools, b"diff\n")


def execute(helper, tools):
    status, _, _, timed_out, _ = helper.exec({"argv": ["true"]}, b"", 1)
    _check_status(status)
    assert type(timed_out) is bool


def program(helper, tools):
    _check_status(tools.run_program(Program("true", b"", {}, len), math.inf, threading.Event()))


def terminal(helper, tools):
    assert helper.terminal_has_ended() and not helper.is_alive()
    _check_status(helper.terminal_status())


_USES = {use.__name__.encode(): use for use in (tool, history, patch, execute, program, terminal)}
_DONE = b'{"ok": true, "output": "3", "status": 0}'
SEEDS = [
    b"\n".join([b"tool", _DONE, b'{"ok": false, "output": "a %s"}' % _KEY]),
    b"\n".join([b"tool", b"!\0\0\0\2{}", b"!\0\x40\0\1"]),
    b"\n".join([b"history", _DONE]),
    b"\n".join([b"patch", _DONE, b'{"ok": false, "output": "error: no"}']),
    b"\n".join([b"execute", b'{"status": 124, "timed_out": true}']),
    b"\n".join([b"program", b'{"ask": true}', _DONE]),
    b"\n".join([b"terminal", _DONE]),
]


def run(data):
    name, *lines = data.split(b"\n")
    if name not in _USES:
        return
    # Nobody reads the requests, and a socket holds only a few hundred.
    frames = (s[1:] if s[:1] == b"!" else len(s).to_bytes(4, "big") + s for s in lines[:100])
    link, far_end = socket.socketpair()
    with link, far_end, contextlib.suppress(WorkerLost):
        far_end.send(b"".join(frames), socket.MSG_DONTWAIT)
        far_end.shutdown(socket.SHUT_WR)
        helper = Helper(link, 1)
        worker = SimpleNamespace(helper=helper, sandboxes=_SANDBOXES, dirs=None)
        try:
            _USES[name](helper, WorkerTools(worker, None, math.inf))
        except HarnessError as error:
            assert name == b"patch"
            _journal("error", message=str(error))

"""The private channel on which results reach the harness, one JSON array a line."""

from __future__ import annotations

import binascii
import fcntl
import json
import os

MAX_NOTES = 50
_PIECE = 1 << 18


class TaskFault(Exception):
    """The check cannot start, and the worker had no part in that. Holds the fault's name."""


class Report:
    """Sends records to the harness. Each begins with the token that marks it as genuine."""

    def __init__(self, fd: int, token: str) -> None:
        # Moved, so that no child inherits it and code that expects a free 3 finds one.
        self.fd = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 20)
        os.close(fd)
        self._token = token
        self._pid = os.getpid()
        self._notes: set[str] = set()
        # Bound now: tests patch these, and may leave them patched.
        self._write, self._getpid = os.write, os.getpid
        self._encode = json.JSONEncoder().encode

    def send(self, record: str, *fields: object) -> None:
        # A fork of the runner would otherwise give a second account of the same tests.
        if self._getpid() != self._pid:
            return
        data = (self._encode([self._token, record, *fields]) + "\n").encode()
        while data:
            data = data[self._write(self.fd, data) :]

    def send_file(self, name: str, data: bytes) -> None:
        """Send bytes before the "end" record. What is sent under one name is joined up."""
        for start in range(0, len(data) or 1, _PIECE):
            piece = binascii.b2a_base64(data[start : start + _PIECE], newline=False)
            self.send("file", name, piece.decode())

    def note(self, text: str) -> None:
        """A message for the task's author. It goes only to the sealed store."""
        if text not in self._notes and len(self._notes) < MAX_NOTES:
            self._notes.add(text)
            self.send("note", text[:1000])

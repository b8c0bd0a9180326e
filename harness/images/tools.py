"""Starting skopeo and buildah on the cache's store, and reading what they print."""

import json
import math
import os
import shutil
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import tomlkit

from harness.errors import Refusal
from harness.forks import socket_pair, start_program
from harness.images.cache import Writer
from harness.sandbox.launcher import LIB, PYTHON
from harness.sandbox.sandbox import memory_file, readable
from harness.sandbox.view import Step

INCOMING = "localhost/harness-incoming:latest"
"""The name under which a tool stores its result."""
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]);"
    "from harness_helpers.privileged.image_tool import main; main(int(sys.argv[2]))"
)
_LEAST_FREE_BYTES = 64 << 20
_LINES_KEPT = 25
_MAX_LINE = 500
_POLL_S = 0.1


def find_tool(name: str) -> str:
    if path := shutil.which(name):
        return os.path.abspath(path)
    raise Refusal(
        f"a task with an image needs {name}, which is not on PATH. Install it, on Debian and "
        "Ubuntu with: apt-get install skopeo buildah"
    )


@dataclass
class ToolRun:
    """One run of a tool. Its processes and mounts end with it, or with the harness."""

    argv: Sequence[str]
    env: Mapping[str, str]
    mounts: Sequence[Step] = ()
    network: int | None = None
    """The network namespace to run in, if it is not the host's."""
    timeout_s: float = math.inf
    last_lines: deque[str] = field(default_factory=lambda: deque(maxlen=_LINES_KEPT))

    def run(
        self, writer: Writer, on_line: Callable[[str], None], while_waiting: Callable[[], None]
    ) -> str | None:
        """Returns what went wrong, or None. `while_waiting` can raise to end the tool."""
        job = {
            "argv": self.argv,
            "env": {**self.env, "CONTAINERS_STORAGE_CONF": _write_storage_settings(writer)},
            "mounts": [("proc", "/proc", ""), *self.mounts],
            "network": self.network,
        }
        deadline = time.monotonic() + self.timeout_s
        stdin, lifeline = socket_pair()
        with (
            stdin,
            lifeline,
            memory_file(json.dumps(job).encode()) as description,
            start_program(
                [*PYTHON, "-c", _START, LIB, str(description)],
                env={},
                cwd="/",
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[description, writer.lock, *filter(None, [self.network])],
                start_new_session=True,
                umask=0o022,
            ) as process,
            # Closing this ends the tool, so it comes again here, before the wait for that.
            lifeline,
        ):
            assert process.stdout is not None
            for lines in _read_lines(process.stdout.fileno()):
                for line in lines:
                    self.last_lines.append(line)
                    on_line(line)
                while_waiting()
                if time.monotonic() > deadline:
                    return f"it took over {self.timeout_s:g} s. Raise environment.setup_s"
                if shutil.disk_usage(writer.scratch).free < _LEAST_FREE_BYTES:
                    return "the disk is full. Run `harness image prune`, or set HARNESS_IMAGES"
            status = process.wait()
        return f"{os.path.basename(self.argv[0])} ended with status {status}" if status else None


def _write_storage_settings(writer: Writer) -> str:
    storage = {
        "driver": "overlay",
        "graphroot": str(writer.store.root),
        "runroot": str(writer.scratch / "run"),
        "options": {"overlay": {"mountopt": "nodev"}},
    }
    path = writer.scratch / "storage.conf"
    path.write_text(tomlkit.dumps({"storage": storage}))
    return str(path)


def _read_lines(fd: int) -> Iterator[list[str]]:
    """The lines that have arrived, several times a second, with no control character in them."""
    partial = b""
    while True:
        lines: list[bytes] = []
        if readable([fd], _POLL_S):
            if not (data := os.read(fd, 1 << 16)):
                break
            *lines, partial = (partial[:_MAX_LINE] + data).replace(b"\r", b"\n").split(b"\n")
        yield [_printable(line) for line in lines if line.strip()]
    yield [_printable(partial)] if partial.strip() else []


def _printable(line: bytes) -> str:
    text = line[:_MAX_LINE].decode(errors="replace")
    return "".join(character if character.isprintable() else " " for character in text)

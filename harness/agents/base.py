"""What an agent is given, and what it gives back."""

import socket
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from harness.evidence.receipt import AgentInfo, Usage
from harness.task import HiddenFile, Task


@dataclass(frozen=True)
class ToolResult:
    """What the agent is told after a tool call."""

    ok: bool
    output: str


@dataclass(frozen=True)
class Program:
    """A shell command that runs as the worker for as long as it likes."""

    command: str
    stdin: bytes
    env: Mapping[str, str]
    on_output: Callable[[bytes], None]


class Workbench(Protocol):
    """The worker's sandbox. Any method raises `WorkerLost` once the helper is gone."""

    @property
    def workspace(self) -> str:
        """The workspace's path, as the worker sees it."""

    @property
    def home(self) -> str:
        """The worker's private HOME, as the worker sees it."""

    def call(self, tool: str, args: Mapping[str, object]) -> ToolResult:
        """Run a file or shell tool, with every argument present and validated.

        bash{command, timeout_s}, read_file{path, offset, limit}, write_file{path, content},
        edit_file{path, old, new}, list_files{path}, search{pattern, path}. `offset` is the first
        line, counted from 1, and `limit` a number of lines or None. Output is bounded.
        """

    def put(self, path: str, file: HiddenFile) -> None:
        """Write a file as the worker, replacing what stands there. Raises `HarnessError`."""

    def run_solution_script(self) -> bool:
        """Run the task's solve.sh, and say whether it succeeded. Its output is sealed."""

    def run_checks(self) -> ToolResult:
        """Each check's verdict and counts, or a tool error once the budget is spent."""

    def listen(self) -> socket.socket:
        """A listening TCP socket on the sandbox's 127.0.0.1. The caller closes it."""

    def run_program(self, program: Program, deadline: float, stop: threading.Event) -> int | None:
        """Wait for `program`, answering `harness-checks` meanwhile, and return its status.

        Returns None at `deadline` or once `stop` is set; the program then ends with the sandbox.
        """


class Journal(Protocol):
    """The run's record of events."""

    def event(self, type: str, /, **fields: object) -> None:
        """Mask and record one event. Safe from any thread."""

    def stream(self, type: str, /) -> "JournalStream":
        """Record output that arrives in pieces, as events with an `output` field."""


class JournalStream(Protocol):
    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


@dataclass
class Progress:
    """Kept current by the agent, so that an interrupted run's receipt has it too."""

    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    summary: str = ""


@dataclass(frozen=True)
class Job:
    """All that an agent gets for one run. `bench` is the sandbox that it works in."""

    task: Task
    bench: Workbench
    journal: Journal
    deadline: float
    """When `wall_s` runs out, on the `time.monotonic` clock."""
    progress: Progress


@dataclass(frozen=True)
class Needs:
    """What an agent asks of the run, on top of the task's environment."""

    mounts: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    loopback: bool = False


class Agent(Protocol):
    """Any object with these members can be given to `run_task`."""

    @property
    def info(self) -> AgentInfo: ...

    def prepare(self, task: Task) -> Needs:
        """Called once for each run, before anything is set up. Raises `Refusal`."""

    def work(self, job: Job) -> str:
        """Work until done, and return the `end_reason`. The run is then graded.

        Raises `HarnessError` only when the model's service or the harness is at fault, and lets
        `WorkerLost` and `Interrupted` pass.
        """

"""Process identity, and the one place on the root side that sends signals."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from typing import IO, Any, Literal, NamedTuple

from harness.forks import start_program
from harness.sandbox.launcher import LIB, PYTHON
from harness.sandbox.sandbox import memory_file, readable

Standing = Literal["ours", "reassigned", "exited", "unverified"]
Outcome = Literal["stopped", "survived", "unconfirmed"]

KILL_WAIT_S = 10
_PF_KTHREAD = 0x00200000
_SWEEP = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from harness_helpers.privileged import sweep;"
    "sweep.drop.reset_signals(); print(getattr(sweep, sys.argv[2])(*map(int, sys.argv[3:])))"
)


class Identity(NamedTuple):
    """A PID, and the claims that tell its process from a later one with the same number."""

    pid: int
    boot: str
    namespace: int
    start: int
    pidfd_inode: int
    """Unique for a boot from Linux 6.9. Before that, the same for all."""


@cache
def this_boot() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def this_namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino


def identify(pid: int, pidfd: int | None = None) -> Identity:
    with ExitStack() as stack:
        if pidfd is None:
            pidfd = os.pidfd_open(pid)
            stack.callback(os.close, pidfd)
        # In clock ticks since boot, which a change of the wall clock does not move.
        with open(f"/proc/{pid}/stat", "rb") as file:
            start = int(file.read().rpartition(b")")[2].split()[19])
        return Identity(pid, this_boot(), this_namespace(), start, os.fstat(pidfd).st_ino)


def standing(identity: Identity) -> Standing:
    with ExitStack() as stack:
        return _pin(identity, stack)[0]


def _pin(identity: Identity, stack: ExitStack) -> tuple[Standing, int]:
    """The answer holds for the pidfd that comes with it, whatever becomes of the PID."""
    try:
        if identity.boot != this_boot():
            return "exited", -1
        if identity.namespace != this_namespace():
            return "unverified", -1
        try:
            pidfd = os.pidfd_open(identity.pid)
        except ProcessLookupError:
            return "exited", -1
        except OSError:
            # The number now belongs to a thread, which cannot be what was recorded.
            with open(f"/proc/{identity.pid}/status") as file:
                is_leader = f"\nTgid:\t{identity.pid}\n" in file.read()
            return "unverified" if is_leader else "reassigned", -1
        stack.callback(os.close, pidfd)
        try:
            now = identify(identity.pid, pidfd)
        except (OSError, ValueError, IndexError):
            now = None
        # Asked last: if it still lives, then what was just read was its own. A zombie has exited.
        if readable([pidfd], 0):
            return "exited", -1
        if now is None:
            return "unverified", -1
        return "ours" if now == identity else "reassigned", pidfd
    except OSError:
        return "unverified", -1


def stop(identities: Sequence[Identity], grace_s: float) -> list[Outcome]:
    """TERM, and KILL after `grace_s`. Nothing is signalled that is not `ours` at that moment."""
    for number, wait_s in ((signal.SIGTERM, grace_s), (signal.SIGKILL, KILL_WAIT_S)):
        with ExitStack() as stack:
            signalled = []
            for identity in identities:
                answer, pidfd = _pin(identity, stack)
                if answer == "ours":
                    with suppress(ProcessLookupError, PermissionError):
                        signal.pidfd_send_signal(pidfd, number)
                        signalled.append(pidfd)
            deadline = time.monotonic() + wait_s
            for pidfd in signalled:
                readable([pidfd], deadline - time.monotonic())
    outcomes: dict[Standing, Outcome] = {"ours": "survived", "unverified": "unconfirmed"}
    return [outcomes.get(standing(identity), "stopped") for identity in identities]


def sweep(uid: int, wait_s: float = KILL_WAIT_S) -> bool:
    """Kill every process of a uid whose lease the caller holds, and prove that none is left."""
    deadline = time.monotonic() + wait_s
    while True:
        _as_leased("kill_all_of", uid)
        # Counted first: a PID 1 that reaps nothing leaves zombies, which the kernel still counts.
        zombies = _zombies_of(uid)
        if _as_leased("has_at_most", uid, len(zombies)) and zombies <= _zombies_of(uid):
            return True
        if time.monotonic() > deadline:
            return False


def _as_leased(action: str, *numbers: int) -> bool:
    """Run an action of sweep.py in a new process, since this one has threads and secrets."""
    command = [*PYTHON, "-c", _SWEEP, LIB, action, *map(str, numbers)]
    with suppress(subprocess.TimeoutExpired):
        done = run_program(command, env={}, cwd="/", timeout_s=KILL_WAIT_S)
        # Not its status, which reads as 0 in a process that ignores SIGCHLD.
        return done.stdout == b"True\n"
    return False


def run_program(
    command: Sequence[str],
    *,
    input: bytes | IO[bytes] = b"",
    output: IO[bytes] | None = None,
    timeout_s: float | None = None,
    **options: Any,
) -> subprocess.CompletedProcess[bytes]:
    """`subprocess.run` with the output captured, which no fork of this process can stall."""
    with ExitStack() as stack:
        stdin = stack.enter_context(memory_file(input)) if isinstance(input, bytes) else input
        streams = {"stdin": stdin, "stdout": output or subprocess.PIPE, "stderr": subprocess.PIPE}
        program = stack.enter_context(start_program(command, **streams, **options))
        stack.callback(program.kill)  # It does nothing once the program has been waited for.
        printed, complained = program.communicate(timeout=timeout_s)
    return subprocess.CompletedProcess(command, program.returncode, printed, complained)


def _zombies_of(uid: int) -> set[int]:
    import psutil

    return {
        process.pid
        for process in psutil.process_iter(["uids", "status"])
        if process.info["uids"]
        and process.info["uids"].real == uid
        and process.info["status"] == psutil.STATUS_ZOMBIE
    }


def pids() -> Iterator[int]:
    """Every process but the kernel's own threads, of which a large machine has thousands."""
    kernel = _kernel_threads()
    return (int(name) for name in os.listdir("/proc") if name.isdigit() and name not in kernel)


def _kernel_threads() -> set[str]:
    """They are the children of process 2, unless this is a container and that is a program."""
    with suppress(OSError), open("/proc/2/stat", "rb") as status:
        if int(status.read().rpartition(b")")[2].split()[6]) & _PF_KTHREAD:
            with open("/proc/2/task/2/children") as children:
                return set(children.read().split())
    return set()

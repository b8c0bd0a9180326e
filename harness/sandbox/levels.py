"""Which isolation level this machine gives, found by trying it."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Literal

from harness.errors import HarnessError, Refusal
from harness.forks import PerProcess
from harness.sandbox.launcher import Launcher
from harness.sandbox.network.namespace import NetworkNamespace
from harness.sandbox.sandbox import START_S, Sandbox, SetupFailed, Spec, started
from harness.sandbox.view import Step

Level = Literal["full", "reduced"]
FLAGS = (
    "In Docker or Podman, add: --cap-add SYS_ADMIN --cap-add NET_ADMIN "
    "(and where AppArmor is on: --security-opt apparmor=unconfined)"
)
_NEEDED = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "FSETID": 4,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
    "SETPCAP": 8,
}
_trying = PerProcess(threading.Lock)


def choose(launcher: Launcher, strict: bool) -> Level:
    require_capabilities()
    full = obstacle(launcher, "full")
    if full is None:
        return "full"
    if strict:
        raise Refusal(f"strict mode needs private namespaces, and {full}.\n{FLAGS}")
    if reduced := obstacle(launcher, "reduced"):
        raise Refusal(
            f"no isolation level works here. At full, {full}. At reduced, {reduced}.\n"
            f"{FLAGS}; or use a kernel with Landlock turned on (Linux 5.13 or later)."
        )
    return "reduced"


def require_capabilities() -> None:
    with open("/proc/self/status") as file:
        held = next(int(line.split()[1], 16) for line in file if line.startswith("CapEff:"))
    if missing := [name for name, bit in _NEEDED.items() if not held >> bit & 1]:
        flags = " ".join(f"--cap-add {name}" for name in missing)
        raise Refusal(
            f"root lacks the capabilities {', '.join(missing)} here, so the identities cannot be "
            f"kept apart. In Docker or Podman, add: {flags}"
        )


def obstacle(launcher: Launcher, level: Level) -> str | None:
    """The step that fails at this level, or None."""
    with _trying.value:
        if level not in launcher.obstacles:
            full = level == "full"
            spec = Spec("trial", None, full, writable=[os.devnull], own_network=full)
            launcher.obstacles[level] = _try(launcher, spec)
    return launcher.obstacles[level]


def try_meanwhile(launcher: Launcher) -> None:
    """Try the full level on a thread, so that `choose` finds the answer waiting."""

    def attempt() -> None:
        with suppress(HarnessError, OSError):  # `choose` then tries again, and reports it.
            obstacle(launcher, "full")

    threading.Thread(target=attempt, name="trial").start()


def try_steps(launcher: Launcher, steps: Sequence[Step]) -> str | None:
    """Why a sandbox at the full level cannot be built with these mounts, or None if it can."""
    return _try(launcher, Spec("trial", None, True), steps)


def _try(launcher: Launcher, spec: Spec, steps: Sequence[Step] = ()) -> str | None:
    spec.view = [("proc", "/proc"), ("device", os.devnull, os.devnull), *steps]
    try:
        with trial(launcher, spec) as sandbox:
            status = sandbox.status(time.monotonic() + START_S)
    except SetupFailed as error:
        return error.cause
    return f"a trial sandbox ended with status {status}" if status else None


@contextmanager
def trial(
    launcher: Launcher, spec: Spec, more_fds: Mapping[str, int] | None = None
) -> Iterator[Sandbox]:
    """A sandbox that is ready, belongs to no run and runs nothing. Raises `SetupFailed`."""
    with ExitStack() as stack:
        # The namespace is made first, since the launcher may still be loading.
        network = stack.enter_context(NetworkNamespace()) if spec.own_network else None
        nowhere = stack.enter_context(open(os.devnull, "wb")).fileno()
        fds = {"output": nowhere, "link": nowhere, **(more_fds or {})}
        sandbox = stack.enter_context(started(launcher, None, spec, fds))
        if network:
            sandbox.join(network.fd)
        sandbox.await_ready()
        yield sandbox

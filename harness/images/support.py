"""Whether this machine can run an image, found by trying it."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness_helpers.accounts import ROOT

from harness.errors import Refusal
from harness.sandbox import levels
from harness.sandbox.launcher import Launcher
from harness.sandbox.sandbox import START_S, SetupFailed, Spec, started
from harness.state.folder import State
from harness.state.leases import claim_range
from harness.state.record import Record

_NO_USER_NAMESPACE = (
    "Turn user namespaces on: sysctl user.max_user_namespaces=15000. In a container, check that "
    "its seccomp profile allows them."
)
_NO_OVERLAY = (
    "Images need Linux 5.19 or later, with the state folder and HARNESS_IMAGES on ext4, XFS or "
    "Btrfs. In a container, put them on a volume."
)


def require_support(launcher: Launcher, state: State, cache: Path) -> None:
    """Raises `Refusal`, with the remedy, unless a sandbox can start on layers in `cache`."""
    if cause := levels.obstacle(launcher, "full"):
        raise Refusal(f"an image needs the full isolation level, and {cause}.\n{levels.FLAGS}")
    trial = f"an image in {cache}, for {state.root}"
    if trial not in launcher.obstacles:
        launcher.obstacles[trial] = _try(launcher, state, cache)
    if cause := launcher.obstacles[trial]:
        remedy = _NO_USER_NAMESPACE if "user namespace" in cause else _NO_OVERLAY
        raise Refusal(f"an image cannot run here: {cause}. {remedy}")


def _try(launcher: Launcher, state: State, cache: Path) -> str | None:
    with ExitStack() as stack:
        first = stack.enter_context(claim_range())
        folder = str(stack.enter_context(_trial_folder(state)))
        for name in ("system", "work"):
            os.mkdir(f"{folder}/{name}")
        os.chmod(f"{folder}/system", 0o755)
        spec = Spec("trial", first, True, first_id=first, account=ROOT)
        spec.view = [
            ("layers", "", [(str(cache / "names"), 0)], folder, first),
            ("device", os.devnull, os.devnull),
        ]
        nowhere = stack.enter_context(open(os.devnull, "wb")).fileno()
        try:
            fds = {"output": nowhere, "link": nowhere}
            sandbox = stack.enter_context(started(launcher, None, spec, fds))
            sandbox.await_ready()
            status = sandbox.status(time.monotonic() + START_S)
        except SetupFailed as error:
            return error.cause
    return f"a trial sandbox ended with status {status}" if status else None


@contextmanager
def _trial_folder(state: State) -> Iterator[Path]:
    """It looks like a run with an empty record, so recovery removes it if this process dies."""
    record = None
    while record is None:
        name = f"trial-{os.urandom(8).hex()}"
        os.mkdir(state.live(name), 0o700)
        record = Record.take(state, name)
    with record:
        try:
            yield record.folder
        finally:
            record.discard()

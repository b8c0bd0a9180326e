"""What happens in an image before the agent starts: its ENTRYPOINT, and the health check."""

import time
from collections.abc import Callable

from harness.errors import HarnessFault, WorkerLost
from harness.images.image import Settings
from harness.sandbox.helper import Helper
from harness.task.environment import Environment, Healthcheck

_IN_BACKGROUND = ["/bin/sh", "-c", '"$@" </dev/null >/dev/null 2>&1 &', "sh"]
# An entry point commonly starts its services and then runs its arguments, which must not end.
_IDLE = ["sh", "-c", "sleep infinity"]
_START_S = 60
_POLL_S = 0.1


def start_up(
    settings: Settings, environment: Environment, helper: Helper, while_waiting: Callable[[], None]
) -> None:
    """Start the image's entry point, and wait until its health check passes."""
    user = settings.user or "root"
    try:
        if environment.entrypoint and settings.entrypoint:
            _run(helper, [*_IN_BACKGROUND, *settings.entrypoint, *_IDLE], user, _START_S)
        if environment.healthcheck:
            _await_health(helper, environment.healthcheck, user, while_waiting)
    except WorkerLost as lost:
        raise HarnessFault(f"{lost}, while the image was starting. Mend its entry point.") from None


def _await_health(
    helper: Helper, check: Healthcheck, user: str, while_waiting: Callable[[], None]
) -> None:
    """Wait for the health check to pass. As in Docker, the start period's failures are free."""
    counts_from, failures = time.monotonic() + check.start_period_s, 0
    while True:
        counts = time.monotonic() >= counts_from
        status = _run(helper, ["/bin/sh", "-c", check.command], user, check.timeout_s)
        if status == 0:
            return
        failures += counts
        if failures >= check.retries:
            raise HarnessFault(
                f"environment.healthcheck failed {failures} times, last with status {status}. "
                "Mend the image, or raise its start_period_s."
            )
        again = time.monotonic() + check.interval_s
        while time.monotonic() < again:
            while_waiting()
            time.sleep(min(_POLL_S, check.interval_s))


def _run(helper: Helper, argv: list[str], user: str, timeout_s: float) -> int:
    return helper.exec({"argv": argv, "cwd": None, "env": {}, "user": user}, b"", timeout_s)[0]

"""Running one program with no shell, and passing its exact output up to the harness."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from harness_helpers import accounts
from harness_helpers.runner.interpreter import which
from harness_helpers.tools.shell import Shells

# These are the statuses that shells and timeout(1) give.
_TIMED_OUT, _CANNOT_START, _NOT_FOUND = 124, 126, 127


def execute(
    shells: Shells,
    stdin: int,
    stdout: int,
    stderr: int,
    *,
    argv: list[str],
    cwd: str | None,
    env: Mapping[str, str],
    timeout_s: float,
    user: str | None = None,
) -> dict[str, object]:
    """The program writes to pipes of this process, so that its children can outlive the call."""

    def start(ends: list[int]) -> int:
        with _working_in(cwd, accounts.ROOT if user else None):
            path = argv[0] if "/" in argv[0] else which(argv[0], env.get("PATH", ""))
            if path is None:
                raise OSError(errno.ENOENT, "command not found", argv[0])
            return shells.start(path, argv, [(stdin, 0), (ends[0], 1), (ends[1], 2)], env)

    takers = [partial(_write_all, stdout), partial(_write_all, stderr)]
    try:
        account = accounts.find(user) if user else None
        env = {**account.variables, **env} if account else env
        with accounts.acting_as(account):
            status = shells.supervise(start, takers, timeout_s)
    except OSError as error:
        _write_all(stderr, os.fsencode(f"{error.filename or argv[0]}: {error.strerror}\n"))
        is_missing = error.errno == errno.ENOENT and error.filename != cwd
        status = _NOT_FOUND if is_missing else _CANNOT_START
    except ValueError as error:
        _write_all(stderr, os.fsencode(f"{error}\n"))
        status = _CANNOT_START
    return {"status": _TIMED_OUT if status is None else status, "timed_out": status is None}


@contextmanager
def _working_in(folder: str | None, account: accounts.Account | None) -> Iterator[None]:
    """Change folder as `account`, since another user may be unable to enter the workspace."""
    with accounts.acting_as(account):
        workspace = os.open(".", os.O_PATH)
    try:
        with accounts.acting_as(account):
            os.chdir("." if folder is None else folder)
        yield
    finally:
        # The worker may have closed its own workspace.
        with suppress(OSError), accounts.acting_as(account):
            os.fchdir(workspace)
        os.close(workspace)


def _write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]

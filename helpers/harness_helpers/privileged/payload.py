"""The init's one child: it gives up root, prepares its clone, and becomes helper, check or subject.

There is no exec, so whatever the launcher imported is ready at once.
"""

import os
import socket
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import prctl

from harness_helpers import edits, opens, roles
from harness_helpers.privileged import drop, landlock, seccomp, syscalls, users, view, wire


def main(
    spec: wire.Message, fds: dict[str, int], cgroups: list[int], setup: socket.socket
) -> NoReturn:
    status = 70
    try:
        stage = "sandbox"
        try:
            _confine(spec, fds, cgroups, setup)
            roles.relocate_imports(spec)
            view.allow_imports()
            # The clone is edited after the drop, so root never writes in the worker's tree.
            stage = "clone"
            if spec["edits"]:
                edits.apply(spec["edits"], fds["blob"])
            roles.take_account(spec)
            if "watch" in fds:
                opens.hand_over_watch(
                    spec["config"]["watched"], spec["config"]["marker"], fds["watch"]
                )
            drop.set_limits(spec["rlimits"])
        except OSError as error:
            wire.send(setup, {"failed": explain(error), "stage": stage})
        else:
            wire.send(setup, {"ready": True})
            setup.close()
            roles.take_descriptors(fds)
            status = roles.play(spec)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _confine(
    spec: wire.Message, fds: dict[str, int], cgroups: list[int], setup: socket.socket
) -> None:
    for fd in cgroups:
        os.write(fd, b"0")
    if spec["full"] and cgroups:
        # After joining, so that its own groups become the top, as they are under its /sys.
        with suppress(OSError):  # A kernel may lack this namespace, which guards nothing.
            syscalls.unshare(syscalls.CLONE_NEWCGROUP)
    kept = [fds[name] for name in ("output", "link", "blob", "watch", "users") if name in fds]
    drop.close_all_but([setup.fileno(), *kept])
    os.setsid()
    # In an image, no-new-privs would break sudo. Without it, only the host's root can install a
    # filter, so that comes before the drop.
    if "users" not in fds:
        prctl.set_no_new_privs(1)
    if not spec["full"]:
        landlock.restrict(spec["readable"], spec["writable"])
    seccomp.install(own_ipc=spec["full"], sockets=spec["sockets"])
    if spec["full"]:
        _follow_init(setup, spec["own_network"])
    os.chdir(spec["cwd"])
    if "users" in fds:
        users.become_root_of(fds["users"])
    elif spec["uid"] is not None:
        drop.become(spec["uid"])


def _follow_init(setup: socket.socket, own_network: bool) -> None:
    """Wait until the init has built the view, then take its root and its network."""
    places = wire.receive_with_fds(setup)[1]
    view.follow(places[0])
    if own_network:
        syscalls.setns(places[1], syscalls.CLONE_NEWNET)
    for fd in places:
        os.close(fd)

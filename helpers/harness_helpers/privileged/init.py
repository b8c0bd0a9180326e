"""A sandbox's init: root, and PID 1 at the full level or a subreaper at the reduced one.

On its channel to the harness it waits for "go", answers "ready" or "failed", later sends the
payload's "status", and says "empty" once nothing else is left. It ends the sandbox when the channel
closes, on SIGTERM, and when the launcher dies. The payload never holds the channel.
"""

import json
import os
import resource
import select
import signal
import socket
import time
from contextlib import suppress
from typing import NoReturn

import prctl

from harness_helpers.privileged import drop, payload, sweep, syscalls, users, view, wire

_SWEEP_AFTER_S = 0.5


def main(fds: dict[str, int]) -> NoReturn:
    try:
        drop.close_all_but(fds.values())
        drop.rename("harness-init")
        os.setsid()
        channel = socket.socket(fileno=fds["channel"])
        # Wait for "go", which comes with the description once this process is on record.
        go, more = wire.receive_with_fds(channel)
        fds |= zip(go["fds"], more, strict=True)
        with open(fds.pop("spec"), "rb") as file:
            spec = json.load(file)
        try:
            _run(spec, fds, channel)
        except OSError as error:
            _report(channel, error)
    finally:
        os._exit(0)


def _report(channel: socket.socket, error: Exception) -> None:
    stage = "overlay" if isinstance(error, view.OverlayFailed) else "sandbox"
    wire.send(channel, {"failed": payload.explain(error), "stage": stage})


def _run(spec: wire.Message, fds: dict[str, int], channel: socket.socket) -> None:
    os.umask(0o022)
    # The cgroups' files are opened now, because the new root will not have them.
    cgroups = [os.open(path, os.O_WRONLY) for path in spec["cgroups"]]
    if spec["full"]:
        prctl.set_pdeathsig(signal.SIGKILL)
        syscalls.unshare(syscalls.CLONE_NEWNS | syscalls.CLONE_NEWIPC | syscalls.CLONE_NEWUTS)
        socket.sethostname("sandbox")
        if spec["first_id"]:
            fds["users"] = users.make_range_namespace(spec["first_id"])
        view.forbid_imports()
    else:
        prctl.set_child_subreaper(1)
    setup, setup_end = socket.socketpair()
    # The payload confines itself while the view is built, and then waits to be led into it.
    child = os.fork()
    if child == 0:
        payload.main(spec, fds, cgroups, setup_end)
    try:
        setup_end.close()
        if spec["full"]:
            _enter_view(spec, fds, channel, setup)
        drop.close_all_but([channel.fileno(), setup.fileno(), fds["launcher"]])
        _watch(child, setup, channel, fds["launcher"])
    except Exception as error:
        _report(channel, error)
    finally:
        _end_all(spec["full"], spec["uid"])
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_s = used.ru_utime + used.ru_stime
        wire.send(channel, {"empty": True, "cpu_s": cpu_s, "peak_kb": used.ru_maxrss})


def _enter_view(
    spec: wire.Message, fds: dict[str, int], channel: socket.socket, setup: socket.socket
) -> None:
    """Move into the sandbox's own root and network, and send both to the payload."""
    view.build(spec["view"], fds)
    places = [os.open("/", os.O_PATH)]
    if spec["own_network"]:
        # The network is joined last, so that the harness can make it while the mounts are made.
        (network,) = wire.receive_with_fds(channel)[1]
        syscalls.setns(network, syscalls.CLONE_NEWNET)
        places.append(network)
        if spec["first_id"]:
            _open_low_ports()
    with suppress(ConnectionError):  # A payload that has failed has also said why.
        wire.send(setup, {}, places)


def _open_low_ports() -> None:
    """Allow port 80 and ping, since an image's root has no capability over the network."""
    for name, value in (("ip_unprivileged_port_start", "0"), ("ping_group_range", "1 2147483647")):
        with open(f"/proc/sys/net/ipv4/{name}", "wb") as setting:
            setting.write(value.encode())


def _watch(child: int, setup: socket.socket, channel: socket.socket, launcher: int) -> None:
    """Pass on the payload's messages and reap orphans, until it is time to end."""
    # A payload that ended before this is not missed, since its end also closed `setup`.
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    poll = select.poll()
    for fd in (channel.fileno(), launcher, setup.fileno(), woken):
        poll.register(fd, select.POLLIN)
    started = False
    while True:
        ready = {fd for fd, _ in poll.poll()}
        if channel.fileno() in ready or launcher in ready:
            return
        if woken in ready and signal.SIGTERM in os.read(woken, 4096):
            return
        if setup.fileno() in ready:
            poll.unregister(setup)
            started = True
            try:
                message = wire.receive(setup)
            except ConnectionError:
                message = {
                    "failed": "its first process was killed at its start",
                    "stage": "clone",
                }
            wire.send(channel, message)
        with suppress(ChildProcessError):
            while started and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    child = 0
                    wire.send(channel, {"status": os.waitstatus_to_exitcode(ended[1])})


def _end_all(full: bool, uid: int | None) -> None:
    """Kill and reap until no child is left. Every orphan comes here, so then no descendant is."""
    sweep_at = time.monotonic() + _SWEEP_AFTER_S
    with suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            if full and os.getpid() == 1:
                with suppress(ProcessLookupError):
                    os.kill(-1, signal.SIGKILL)
                os.wait()
                continue
            # A subject shares its uid with the worker, so the uid is swept only as a last resort.
            if uid is not None and time.monotonic() > sweep_at:
                sweep.kill_all_of(uid)
            _kill_children()
            time.sleep(0.0005)


def _kill_children() -> None:
    """Kill each child and its group. An unreaped child's PID cannot have gone to a bystander."""
    with suppress(FileNotFoundError), open(f"/proc/self/task/{os.getpid()}/children") as file:
        for pid in map(int, file.read().split()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
                if (group := os.getpgid(pid)) != os.getpgrp():
                    os.killpg(group, signal.SIGKILL)

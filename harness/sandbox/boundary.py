"""Judging what the helper found when it tried the boundary, for the receipt."""

import os
from collections.abc import Sequence

from harness_helpers.privileged import syscalls

from harness.errors import Refusal
from harness.sandbox.helper import Helper
from harness.sandbox.identity import Identity
from harness.sandbox.network.namespace import NetworkNamespace

_NAMESPACES = {"pid": "PID", "mnt": "mount", "ipc": "IPC", "uts": "UTS", "net": "network"}
_SYSTEM = ("/", "/etc", "/usr", "/usr/bin", "/usr/lib")


def probe(
    helper: Helper,
    identity: Identity,
    full: bool,
    hidden: Sequence[str],
    network: NetworkNamespace | None,
    host_network: bool,
) -> tuple[list[str], list[str]]:
    """What was observed, and what was not. Refuses if anything that the level promises fails."""
    seen = helper.probe(hidden, _SYSTEM if full else ())
    exposed = [path for path in hidden if _is(path, seen["opened"][path])]
    claims = {
        **identity.claims(seen),
        "user namespaces are denied": seen.get("user_namespace") is False,
        "the task's hidden files and the harness's secrets cannot be opened": not exposed,
    }
    if full:
        for kind, name in _NAMESPACES.items():
            if kind != "net" or not host_network:
                ours = os.readlink(f"/proc/self/ns/{kind}")
                private = seen.get("namespaces", {}).get(kind, ours) != ours
                claims[f"a private {name} namespace"] = private
        claims["no other process is visible"] = seen.get("processes", 99) <= 2
        if not identity.owns_system:
            claims["system folders are read-only"] = seen.get("writable") == []
    elif not host_network:
        claims["no socket can be opened"] = seen.get("sockets") is False
    if network:
        claims["loopback is the only link, and no route leads out"] = network.links == [
            "lo"
        ] and all(route.endswith(" dev lo") for route in network.routes)
    if doubts := [claim for claim, holds in claims.items() if not holds]:
        named = "".join(f" It can open {path}." for path in exposed)
        raise Refusal(
            f"a probe from inside the sandbox could not confirm that: {'; '.join(doubts)}."
            f"{named} Run `harness doctor`, and keep the task out of mounted folders."
        )
    unseen = ["network isolation: the task asks for the host's network"] if host_network else []
    return list(claims), unseen + ([] if full else weaker_at_reduced())


def _is(path: str, opened: list[int] | None) -> bool:
    if opened is None or not os.path.exists(path):
        return False
    status = os.stat(path)
    return opened == [status.st_dev, status.st_ino]


def weaker_at_reduced() -> list[str]:
    weaker = [
        "a private PID namespace: other processes and their command lines are visible, and a "
        "subreaper proves the end",
        "a private mount namespace: Landlock denies access, but `stat` can reveal hidden names, "
        "and clones stand at other paths",
        'a private network namespace: "none" denies every socket, and "host" shares loopback and '
        "the host's named sockets",
        "private IPC and UTS namespaces: System V IPC, message queues, /dev/shm and /tmp "
        "are denied",
    ]
    abi = syscalls.landlock_abi()
    if abi < 6:
        weaker.append("scoped signals: during run_checks, worker and subject can signal each other")
    if abi < 3:
        weaker.append("Landlock's truncate right: a world-writable file can be emptied")
    if abi < 2:
        weaker.append("Landlock's refer right: no file can be renamed or linked across folders")
    return weaker

"""The receipt's account of the machine: isolation, ownership and clean-up."""

from typing import Literal

from pydantic import Field

from harness.evidence.receipt.base import Entries, Items, Part


class NetworkSeen(Part):
    """The worker's network policy, and what was read back from its namespace."""

    policy: str | Items[str] = "none"
    links: Items[str] = []
    routes: Items[str] = []


class Isolation(Part):
    level: Literal["full", "reduced"]
    worker_uid: int
    check_uid: int
    observed: Items[str] = []
    not_observed: Items[str] = []
    network: NetworkSeen = Field(default_factory=NetworkSeen)
    limits: Entries[str] = Field(default={}, description="each limit, and what enforced it")


class Ownership(Part):
    handed: int = 0
    restored: int = 0
    unrestored: Items[str] = []
    created: int = Field(default=0, description="entries that the worker made, now the owner's")


class Reaped(Part):
    pid: int
    name: str
    uid: int
    command: str = ""
    outcome: Literal["stopped", "survived", "unconfirmed"] = "stopped"


class Cleanup(Part):
    status: Literal["proven", "retained"] = "proven"
    reaped: Items[Reaped] = []
    retained_root: str | None = None


class Resources(Part):
    wall_s: float = 0
    cpu_s: float | None = None
    peak_memory_mb: float | None = None

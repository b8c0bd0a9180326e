"""Where a run's sandboxes are built: each folder, cgroup and process goes in its record."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.custody import ownership
from harness.custody.ownership import Owner
from harness.custody.record import Record
from harness.errors import HarnessError
from harness.sandbox.cgroups import Group
from harness.sandbox.launcher import Launcher
from harness.sandbox.layout import Layout
from harness.sandbox.sandbox import Sandbox, Spec, started
from harness.trees.copy import copy_tree
from harness.trees.paths import closed_to_others

_ELSEWHERE = "/var/tmp"


def make_root(record: Record, full: bool) -> Path:
    """At the reduced level the leased uids reach it by its path, so that has to be open."""
    if not full:
        if closed_to_others(str(record.folder)):
            elsewhere = os.path.realpath(_ELSEWHERE)
            record.add("root", f"{elsewhere}/harness-{os.urandom(12).hex()}", durable=True)
        os.chmod(record.folder, 0o711)
    return ownership.make_private(record.root, Owner(0, 0), 0o700 if full else 0o711)


@dataclass
class Site:
    launcher: Launcher
    record: Record
    layout: Layout
    cpu_s: float = 0
    peak_kb: int = 0
    _count: int = 0

    def name(self, role: str) -> str:
        self._count += 1
        return f"{role}-{self._count}"

    def plot(self, name: str, uid: int, *, scratch: bool) -> Path:
        """A folder that only `uid` can enter, whatever it does to the modes of what lies in it."""
        plot = ownership.make_private(self.record.root / name, Owner(0, uid), 0o710)
        for folder in ("home", "tmp") if scratch else ():
            ownership.make_private(plot / folder, Owner(uid, uid), 0o700)
        return plot

    def copy(self, source: Path, plot: Path, uid: int) -> Path:
        copy_tree(source, plot / "workspace", partial(ownership.give, owner=Owner(uid, uid)))
        return plot / "workspace"

    def group(self, name: str, *, freezable: bool = False) -> Group:
        limits = self.layout.task.limits
        # One more process, for the helper or the check's runner.
        return Group(
            f"harness-{self.record.run_id}-{name}",
            limits.memory_mb,
            limits.processes + 1,
            partial(self.record.add, "cgroups"),
            freezable=freezable,
        )

    @contextmanager
    def sandbox(
        self,
        spec: Spec,
        group: Group,
        fds: Mapping[str, int],
        idmap: tuple[int, int] | None = None,
    ) -> Iterator[Sandbox]:
        """Leaves without an exception only if the sandbox is proven empty."""
        spec.cgroups = group.doors
        spec.rlimits = {**group.rlimits, "FSIZE": self.layout.task.limits.disk_mb << 20}
        with started(self.launcher, self.record, spec, fds, idmap) as sandbox:
            yield sandbox
        self.cpu_s += sandbox.cpu_s
        self.peak_kb = max(self.peak_kb, sandbox.peak_kb, (group.peak_memory() or 0) >> 10)
        if not sandbox.proven:
            raise HarnessError(
                f"the {spec.role}'s sandbox could not be proven empty, so nothing more was run."
            )

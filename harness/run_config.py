"""What was decided for one run. preflight.py makes it, and every later step reads it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.agents.base import Agent
from harness.evidence.earlier import EarlierRun
from harness.evidence.receipt import AgentInfo
from harness.evidence.signing import Signer
from harness.request import Caller, OnEvent
from harness.sandbox.launcher import Launcher
from harness.sandbox.levels import Level
from harness.sandbox.rootfs import (
    RUNTIME_DIR,
    LandlockedRoot,
    MountedRoot,
    RootFilesystem,
    Uids,
)
from harness.sandbox.surroundings import Surroundings
from harness.sandbox.view import View
from harness.state import leases, signals
from harness.state.cancellation import Cancellation
from harness.state.folder import State
from harness.state.record import Record, RunHeader, utc_now
from harness.task import Task
from harness.trees import ownership
from harness.workspace.inside import HiddenFolders

if TYPE_CHECKING:
    from harness.images.image import HeldImage


class RunConfig(NamedTuple):
    """A request that passed preflight, with all that was decided there."""

    task: Task
    task_prompt: str
    """The task's own prompt. That of `task` also has a reviewer's feedback."""
    agent: Agent | None
    agent_path: list[str]
    """Folders that the agent needs on the worker's PATH."""
    agent_mounts: list[str]
    secrets: list[str]
    """Texts, such as a provider's key, that are masked in all evidence."""
    patch: bytes | None
    earlier: EarlierRun | None
    regraded: EarlierRun | None
    """`earlier`, if this run only grades its work again."""
    origin: dict[str, object]
    """What a later run needs to know of this one's request, to start from its work."""
    strict: bool
    state: State
    signer: Signer
    level: Level
    view: View
    """The host's folders that a sandbox sees."""
    mounts: list[str]
    """The task's own mounts, with those that its Pythons need."""
    surroundings: Surroundings
    source: Path
    """The tree that the run starts from."""
    is_users_folder: bool
    """Whether `source` came from `--workspace`, and not from the task."""
    workdir: str
    """The workspace's path inside a sandbox. It is empty if an image decides that."""
    out: Path | None
    hidden: dict[str, str]
    """Each path that no worker may reach, and what a message calls it."""
    hidden_folders: HiddenFolders
    """The hidden folders that may lie inside the starting tree, and are then kept out of it."""
    on_event: OnEvent | None
    warnings: list[str]
    image: "HeldImage | None" = None
    """The task's image, which `with_image` adds."""

    @property
    def starts_from_image(self) -> bool:
        """Whether the workspace is what the image has at its path."""
        return not self.is_users_folder and self.task.workspace is None

    @property
    def in_place(self) -> bool:
        return self.is_users_folder and self.agent is not None

    @property
    def can_check_while_working(self) -> bool:
        has_services = any(check.services for check in self.task.checks)
        return isinstance(self.agent, Caller) or self.task.limits.check_runs > 0 or has_services

    @property
    def agent_info(self) -> AgentInfo:
        if self.regraded:
            return self.regraded.receipt.agent
        return self.agent.info if self.agent else AgentInfo(kind="none")

    @property
    def not_observed(self) -> tuple[str, ...]:
        if self.is_users_folder and not self.in_place and self.task.workspace is None:
            return ("changes to the runner's settings: the task has no workspace/ to compare with",)
        return ()

    def header(self) -> RunHeader:
        return RunHeader(
            task=self.task.name,
            agent=self.agent_info.kind,
            level=self.level,
            strict=self.strict,
            workspace=str(self.source) if self.in_place else None,
            workspace_inode=self.source.stat().st_ino,
            out=str(self.out) if self.out else None,
            owner=ownership.invoker(self.out or self.state.runs()),
            started=utc_now(),
            image=self._describe_image(self.image) if self.image else None,
        )

    def _describe_image(self, held: "HeldImage") -> dict[str, str]:
        environment = self.task.environment
        return {
            "source": environment.image or environment.dockerfile or "",
            "digest": held.image.digest,
            "user": environment.user or held.image.settings.user or "root",
        }

    def uid_pool(self) -> leases.Pool:
        return leases.RangePool() if self.image else leases.Pool()

    def make_rootfs(self, record: Record, uids: Uids) -> RootFilesystem:
        """Make the run's root folder, and the root filesystem of this isolation level."""
        shared = (self.task, self.view, uids, self.workdir)
        root = record.make_root(reached_by_path=self.level != "full")
        if self.image:
            from harness.images.rootfs import make_image_root

            mounts = [*self.mounts, *self.agent_mounts]
            return make_image_root(
                self.task, self.image, self.view, mounts, uids, self.agent_path, root / "image"
            )
        around = self.surroundings._replace(kept=root)
        if self.level == "full":
            return MountedRoot(*shared, RUNTIME_DIR, self.agent_path, surroundings=around)
        rootfs = LandlockedRoot(
            *shared, str(root / "runtime"), self.agent_path, surroundings=around
        )
        rootfs.write_runtime_dir()
        return rootfs


@contextmanager
def with_image(
    config: RunConfig, launcher: Launcher, cancellation: Cancellation
) -> Iterator[RunConfig]:
    """The same `config`, with the task's image if it has one. It is pulled or built if need be."""
    if not config.task.environment.has_image:
        yield config
        return
    # Imported here, so that a task with no image does not load them.
    from harness.images.cache import ImageCache
    from harness.images.obtaining import Options, hold_image
    from harness.images.support import require_support

    with ExitStack() as stack:
        with signals.allowed():
            require_support(launcher, config.state, ImageCache(config.state).root)
            hidden = [path for path in config.hidden if path != str(config.task.root)]
            options = Options(hidden, while_waiting=cancellation.raise_if_set)
            held = stack.enter_context(hold_image(config.task, config.state, options))
        yield config._replace(image=held)

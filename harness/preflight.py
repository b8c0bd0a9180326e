"""All that can be refused before a run holds anything."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from harness.agents.base import Agent, Job, Needs
from harness.environments import layout
from harness.errors import Refusal
from harness.evidence.earlier import EarlierRun
from harness.evidence.layout import OUTPUT_FILES
from harness.evidence.receipt import AgentInfo
from harness.evidence.signing import Signer, load_signer
from harness.recovery import recover_dead_runs
from harness.sandbox import levels
from harness.sandbox.launcher import Launcher
from harness.sandbox.levels import FLAGS, Level
from harness.sandbox.rootfs import (
    DEFAULT_WORKDIR,
    RUNTIME_DIR,
    LandlockedRoot,
    MountedRoot,
    RootFilesystem,
    Uids,
)
from harness.sandbox.surroundings import Surroundings
from harness.sandbox.view import View
from harness.state import cache, leases, signals
from harness.state.cancellation import Cancellation
from harness.state.folder import State, require_root
from harness.state.record import Record, RunHeader, utc_now
from harness.task import Network, Task, load_task
from harness.trees import ownership
from harness.trees.paths import closed_to_others, is_within
from harness.workspace import vetting
from harness.workspace.inside import HiddenFolders, enclosing_repository

if TYPE_CHECKING:
    from harness.images.image import HeldImage

StrPath = str | os.PathLike[str]
Paths = StrPath | Iterable[StrPath]
OnEvent = Callable[[dict[str, Any]], None]
_SPARE_WORKDIR = "/harness-workspace"


class Caller:
    """Stands in for the agent of a `Run`, whose caller makes the tool calls."""

    @property
    def info(self) -> AgentInfo:
        return AgentInfo(kind="caller")

    def prepare(self, task: Task) -> Needs:
        return Needs()

    def work(self, job: Job) -> str:
        return "finished"


class Request(NamedTuple):
    """What the caller asked for, not yet compared with the machine."""

    task: Task
    agent: Agent | None
    workspace: str | None
    """A folder that is handed to the agent. With no agent, it is copied and graded."""
    out: str | None
    strict: bool
    state: Path | None
    hide: list[str]
    on_event: OnEvent | None
    launcher: Launcher | None
    patch: bytes | None = None
    """Applied to the starting tree before anything else."""
    earlier: EarlierRun | None = None
    """The stored run whose work the worker begins with. `starting_from` sets it."""
    feedback: tuple[str, ...] = ()
    is_regrade: bool = False
    """Whether the receipt repeats what `earlier` says of its agent."""

    def starting_from(self, run: StrPath | None, feedback: str | None = None) -> "Request":
        """The same request, on the saved work of `run`: an output folder, or a run's id."""
        if run is None:
            if feedback is not None:
                raise Refusal("feedback needs a run to go on from. Name one, or leave it out.")
            return self
        earlier = EarlierRun.load(_path("continue_from", run), State.locate(self.state))
        return self.on_work_of(earlier, feedback)

    def on_work_of(self, earlier: EarlierRun, feedback: str | None = None) -> "Request":
        if self.agent and earlier.is_solution:
            raise Refusal(
                f"run {earlier.receipt.run_id} holds the task's solution, which no agent may see. "
                "Go on from an agent's run."
            )
        if earlier.origin.get("name", earlier.receipt.task) != self.task.name:
            raise Refusal(
                f"run {earlier.receipt.run_id} is of the task {earlier.receipt.task!r}, not of "
                f"{self.task.name!r}. Name a run of this task."
            )
        if kept_nowhere := _unsaved_work(self.task):
            raise Refusal(
                f"run {earlier.receipt.run_id} saved only its workspace, and this task's checks "
                f"also see {kept_nowhere}. Run the agent again."
            )
        rounds = (*earlier.origin.get("feedback", ()), *filter(None, [feedback]))
        workspace = self.workspace or earlier.workspace
        return self._replace(earlier=earlier, feedback=rounds, workspace=workspace)

    @classmethod
    def of(
        cls,
        task: Task | StrPath,
        agent: Agent | None,
        workspace: StrPath | None,
        out: StrPath | None,
        strict: bool,
        state: State | StrPath | None,
        hide: Paths,
        on_event: OnEvent | None,
        launcher: Launcher | None,
    ) -> "Request":
        require_root()
        return cls(
            task if isinstance(task, Task) else load_task(_path("task", task)),
            agent,
            None if workspace is None else _path("workspace", workspace),
            None if out is None else _path("out", out),
            bool(strict),
            (state if isinstance(state, State) else State.locate(state)).root,
            [_path("hide", path) for path in _one_or_many(hide)],
            on_event,
            launcher,
        )


def _unsaved_work(task: Task) -> str | None:
    """What the task's checks see of a worker's work, besides its workspace."""
    if task.environment.artifacts or any(check.view == "system" for check in task.checks):
        return "the worker's changes to its image"
    return "the worker's services" if any(check.services for check in task.checks) else None


def _path(argument: str, value: object) -> str:
    """An empty path would mean the current folder, which is never what was meant."""
    path = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not path or "\0" in path:
        raise Refusal(f"{argument}: {value!r} is not a path. Give a string or a Path.")
    return path


def _one_or_many(value: object) -> list[Any]:
    """A string is one value, and not a sequence of its characters."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike)
    return list(value) if is_many else [value]  # type: ignore[call-overload]


@dataclass(frozen=True)
class RunConfig:
    """A request that passed preflight, with all that was decided there."""

    task: Task
    agent: Agent | None
    agent_path: list[str]
    """Folders that the agent needs on the worker's PATH."""
    agent_mounts: list[str]
    secrets: list[str]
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
    mounts: list[str]
    """The task's own mounts, with those that its Pythons need."""
    surroundings: Surroundings
    source: Path
    """The tree that the run starts from."""
    is_users_folder: bool
    """Whether `source` came from `--workspace`, and not from the task."""
    workdir: str
    out: Path | None
    hidden: dict[str, str]
    """Each path that no worker may reach, and what a message calls it."""
    hidden_folders: HiddenFolders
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
        around = replace(self.surroundings, kept=root)
        if self.level == "full":
            return MountedRoot(*shared, RUNTIME_DIR, self.agent_path, surroundings=around)
        rootfs = LandlockedRoot(
            *shared, str(root / "runtime"), self.agent_path, surroundings=around
        )
        rootfs.write_runtime_dir()
        return rootfs


@signals.allowed()
def preflight(request: Request, launcher: Launcher) -> RunConfig:
    """Finish what dead runs left, then compare the request with the machine. Raises `Refusal`."""
    task = request.task
    if not task.checks:
        raise Refusal(f"task {task.name!r} has no check, so nothing could fail. Give it one.")
    state = State.open(request.state)
    warnings = [str(result) for result in recover_dead_runs(state)]
    leases.uid_range()
    cache.size_limit()
    needs = request.agent.prepare(task) if request.agent else Needs()
    signer = load_signer(state)
    out = None if request.out is None else _vet_out(request.out, task, state)
    folder = None if request.workspace is None else os.path.realpath(request.workspace)
    handed = folder if request.agent else None
    has_image = task.environment.has_image
    if has_image:
        _vet_image(handed)
    elif folder is None and task.workspace is None:
        task = replace(task, workspace=enclosing_repository(task))
        if task.workspace is None:
            raise Refusal(
                f"{task.root}: has no workspace/ folder. Add one, or give --workspace DIR."
            )
    source = Path(folder or task.workspace or task.root)

    secret = {os.path.realpath(task.root / n): f"the task's {n}/" for n in ("checks", "solution")}
    secret |= {
        str(state.root): "the state folder",
        os.path.realpath(signer.path): "the signing key",
    }
    hidden = {str(task.root): "the task"} | ({str(out): "the output folder"} if out else {})
    hide = [os.path.realpath(path) for path in (*request.hide, *task.environment.hide)]
    hidden = dict.fromkeys(hide, "a hidden folder") | hidden
    hidden_folders = HiddenFolders.of(task, hide, None if handed else out)
    if folder or task.workspace:
        _vet_source(source, bool(folder), bool(handed), hidden, secret, hidden_folders)
    # A worker may have shaped a folder that is graded, so the task's own tree is read instead.
    is_graded = folder and not handed and not request.earlier
    trusted = task.workspace if is_graded and task.workspace else source
    own_mounts = [*task.environment.mounts]
    own_mounts += [] if has_image else layout.python_mounts(task.environment, trusted)
    mounts = [*own_mounts, *_one_or_many(needs.mounts)]
    if folder:
        mounts = [path for path in mounts if not is_within(os.path.realpath(path), folder)]
    view = View(mounts, secret, hidden)
    # An image has its own folders, and so its own rules for the workspace's path.
    workdir = "" if has_image else _choose_workdir(task, folder, bool(handed), view)

    if request.strict:
        _vet_strict(task, state, handed)
    level = levels.choose(launcher, request.strict)
    if level == "reduced" and not has_image:
        _vet_reduced(task, needs, [*mounts, *filter(None, [handed])])
        cause = launcher.obstacles["full"]
        warnings.append(f"running at the reduced isolation level: {cause}. {FLAGS}")
    surroundings = Surroundings()
    if not has_image:
        surroundings = layout.surroundings(
            *(task.environment, trusted, workdir, view, hidden_folders),
            in_place=bool(handed),
            level=level,
        )
    origin = _origin(request, folder)
    if request.earlier and request.agent:
        task = replace(task, prompt=request.earlier.prompt(task.prompt, request.feedback))
    if request.earlier and (omissions := request.earlier.saved.omissions):
        warnings.append(f"the saved work lacks {omissions[0].path}: {omissions[0].reason}.")
    return RunConfig(
        task=task,
        agent=request.agent,
        agent_path=_one_or_many(needs.path),
        agent_mounts=_one_or_many(needs.mounts),
        secrets=[*signer.secrets, *_one_or_many(needs.secrets)],
        patch=request.patch,
        earlier=request.earlier,
        regraded=request.earlier if request.is_regrade else None,
        origin=origin,
        strict=request.strict,
        state=state,
        signer=signer,
        level=level,
        view=view,
        mounts=[path for path in own_mounts if path in mounts],
        surroundings=surroundings,
        source=source,
        is_users_folder=folder is not None,
        workdir=workdir,
        out=out,
        hidden=hidden | secret,
        hidden_folders=hidden_folders,
        on_event=request.on_event,
        warnings=warnings,
    )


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
        yield replace(config, image=held)


def _vet_image(handed: str | None) -> None:
    if handed:
        raise Refusal(
            f"--workspace {handed}: a task with an image cannot work in place, since its root "
            "could give your files other owners. Add --copy, to work on a private copy."
        )


def _origin(request: Request, folder: str | None) -> dict[str, object]:
    task, agent, earlier = request.task, request.agent, request.earlier
    is_start = agent or earlier or task.workspace is None
    return {
        "name": task.name,
        "task": str(task.root),
        "copied": str(task.workspace) if task.borrows_workspace else None,
        "overrides": dict(task.overrides),
        "prompt": earlier.origin.get("prompt") if earlier and not agent else task.prompt,
        "workspace": folder if is_start else None,
        "feedback": request.feedback,
        "is_solution": bool(
            (agent and agent.info.kind == "solution") or (earlier and earlier.is_solution)
        ),
    }


def _vet_source(
    source: Path,
    is_users_folder: bool,
    in_place: bool,
    hidden: dict[str, str],
    secret: dict[str, str],
    hidden_folders: HiddenFolders,
) -> None:
    """Refuse a starting tree that holds something hidden, unless that can be left out of it."""
    folder, root = str(source), str(hidden_folders.task.root)
    hidden, secret = (
        {path: what for path, what in paths.items() if not hidden_folders.holds(path, folder)}
        for paths in (hidden, secret)
    )
    if is_users_folder or hidden_folders.task.borrows_workspace:
        vetting.vet(folder, hidden, secret, handed=in_place)
    for path, what in (hidden | secret).items():
        if is_within(path, folder) and path != root:
            raise Refusal(f"{folder}: holds {what}, {path}, which it would copy. Move it.")


def _vet_out(named: StrPath, task: Task, state: State) -> Path:
    # Resolved once, here. From now on no link is followed: the folder's owner could plant one.
    pinned = re.fullmatch(r"/proc/self/fd/[0-9]+", os.fspath(named))
    out = Path(os.readlink(named) if pinned else os.path.realpath(named))
    if os.path.lexists(out) and not out.is_dir():
        raise Refusal(f"--out {named}: is not a folder. Name a new or an empty one.")
    if any(os.path.lexists(out / name) for name in OUTPUT_FILES):
        raise Refusal(f"--out {named}: holds an earlier run. Name another folder, or remove that.")
    parts = [task.root / name for name in ("workspace", "checks", "solution")]
    # A workspace that leads to the repository around the task is copied without the output.
    parts = [part for part in parts if Path(os.path.realpath(part)) not in task.root.parents]
    for part in (*parts, state.live(), state.leases, state.sealed(), state.keys):
        if is_within(str(out), os.path.realpath(part)):
            raise Refusal(f"--out {named}: lies in {part}, which a run must not change. Move it.")
    return out


def _network_policies(task: Task) -> list[Network]:
    environment = task.environment
    return [environment.network, environment.setup_network, *(c.network for c in task.checks)]


def _vet_strict(task: Task, state: State, handed: str | None) -> None:
    if "host" in _network_policies(task):
        raise Refusal(
            f'{task.root / "task.toml"}: strict mode refuses network = "host". '
            'List what is needed, as network = ["example.org:443"].'
        )
    if handed and not vetting.outlasts(state, handed):
        raise Refusal(
            f"strict mode refuses --workspace while the state folder, {state.root}, would die "
            "with this container or boot, and the ledger with it. Mount a volume there, or set "
            "HARNESS_STATE to a folder on one."
        )


def _vet_reduced(task: Task, needs: Needs, reached: list[str]) -> None:
    policies = _network_policies(task)
    if any(policy not in ("none", "host") for policy in policies):
        raise Refusal(f'"public" or a network list needs the full isolation level.\n{FLAGS}')
    for check in task.checks:
        if (check.reward or "").startswith("/"):
            raise Refusal(
                f"a reward outside the workspace needs the full isolation level.\n{FLAGS}"
            )
        if check.services and task.environment.network != "host":
            raise Refusal(f'services needs the full isolation level, or network = "host".\n{FLAGS}')
    if task.environment.workdir:
        raise Refusal(f"environment.workdir needs the full isolation level.\n{FLAGS}")
    if needs.loopback and task.environment.network != "host":
        raise Refusal(
            "at the reduced isolation level the gateway is on the host's loopback, so it needs "
            f'network = "host" in task.toml. Set that, or get the full level.\n{FLAGS}'
        )
    for path in (sys.executable, f"{sys.base_prefix}/lib", *reached):
        if closed := closed_to_others(path):
            raise Refusal(
                f"at the reduced isolation level the worker must reach {path} by its path, and "
                f"{closed} is closed to other users. Move it, say under /opt, or get the full "
                f"level.\n{FLAGS}"
            )


def _choose_workdir(task: Task, folder: str | None, handed: bool, view: View) -> str:
    wanted = task.environment.workdir
    if folder and not handed and view.displaced_by(folder):
        folder = None
    if wanted and view.shows(wanted) and os.path.realpath(wanted) != wanted:
        raise Refusal(f"environment.workdir: {wanted} leads through a link. Give its real path.")
    if not folder and not wanted:
        return _SPARE_WORKDIR if view.displaced_by(DEFAULT_WORKDIR) else DEFAULT_WORKDIR
    for what, path in (("--workspace", folder), ("environment.workdir", wanted)):
        if path and (needed := view.displaced_by(path)):
            raise Refusal(f"{what}: {path} clashes with {needed} in the sandbox. Choose another.")
    if folder and wanted and folder != wanted:
        nested = is_within(folder, wanted) or is_within(wanted, folder)
        if nested or view.shows(wanted):
            raise Refusal(
                f"environment.workdir: {wanted} cannot be made a link to --workspace {folder}. "
                "Remove the key, or make the two the same."
            )
    return folder or wanted or DEFAULT_WORKDIR

"""Turning a `Request` into a `RunConfig`, or refusing it before the run holds anything."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from harness.agents.base import Needs
from harness.environments import layout
from harness.errors import Refusal
from harness.evidence.layout import OUTPUT_FILES
from harness.evidence.signing import load_signer
from harness.recovery import recover_dead_runs
from harness.request import Request, StrPath, one_or_many
from harness.run_config import RunConfig
from harness.sandbox import levels
from harness.sandbox.launcher import Launcher
from harness.sandbox.levels import FLAGS
from harness.sandbox.rootfs import DEFAULT_WORKDIR
from harness.sandbox.surroundings import Surroundings
from harness.sandbox.view import View
from harness.state import cache, leases, signals
from harness.state.folder import State
from harness.task import Network, Task
from harness.trees.paths import ancestors, closed_to_others, is_within
from harness.workspace import vetting
from harness.workspace.inside import HiddenFolders, enclosing_repository

_SPARE_WORKDIR = "/harness-workspace"


@signals.allowed()
def preflight(request: Request, launcher: Launcher) -> RunConfig:
    """Finish what dead runs left, then compare the request with the machine. Raises `Refusal`."""
    task = request.task
    if not task.checks:
        raise Refusal(f"task {task.name!r} has no check, so nothing could fail. Give it one.")
    state = State.open(request.state)
    warnings = [str(result) for result in recover_dead_runs(state)]
    # These two refuse a bad HARNESS_UIDS or HARNESS_CACHE_MB.
    leases.uid_range()
    cache.size_limit()
    needs = request.agent.prepare(task) if request.agent else Needs()
    signer = load_signer(state)
    out = None if request.out is None else _vet_out(request.out, task, state)
    folder = None if request.workspace is None else os.path.realpath(request.workspace)
    # An agent works in the user's folder itself. With no agent, a copy of it is graded.
    in_place_folder = folder if request.agent else None
    has_image = task.environment.has_image
    if has_image:
        _vet_image(in_place_folder)
    elif folder is None and task.workspace is None:
        task = replace(task, workspace=enclosing_repository(task))
        if task.workspace is None:
            raise Refusal(
                f"{task.root}: has no workspace/ folder. Add one, or give --workspace DIR."
            )
    source = Path(folder or task.workspace or task.root)

    # A mount may lie inside a `hidden` folder, but never inside a `secret` one.
    secret = {os.path.realpath(task.root / n): f"the task's {n}/" for n in ("checks", "solution")}
    secret |= {
        str(state.root): "the state folder",
        os.path.realpath(signer.path): "the signing key",
    }
    hidden = {str(task.root): "the task"} | ({str(out): "the output folder"} if out else {})
    hide = [os.path.realpath(path) for path in (*request.hide, *task.environment.hide)]
    hidden = dict.fromkeys(hide, "a hidden folder") | hidden
    hidden_folders = HiddenFolders.of(task, hide, None if in_place_folder else out)
    if folder or task.workspace:
        _vet_source(source, bool(folder), bool(in_place_folder), hidden, secret, hidden_folders)
    # A worker may have shaped a folder that is graded, so the task's own tree is read instead.
    is_graded = folder and not in_place_folder and not request.earlier
    trusted = task.workspace if is_graded and task.workspace else source
    own_mounts = [*task.environment.mounts]
    own_mounts += [] if has_image else layout.python_mounts(task.environment, trusted)
    mounts = [*own_mounts, *one_or_many(needs.mounts)]
    if folder:
        mounts = [path for path in mounts if not is_within(os.path.realpath(path), folder)]
    view = View(mounts, secret, hidden)
    # An image has its own folders, and so its own rules for the workspace's path.
    workdir = "" if has_image else _choose_workdir(task, folder, bool(in_place_folder), view)

    if request.strict:
        _vet_strict(task, state, in_place_folder)
    level = levels.choose(launcher, request.strict)
    if level == "reduced" and not has_image:
        _vet_reduced(task, needs, [*mounts, *filter(None, [in_place_folder])])
        cause = launcher.obstacles["full"]
        warnings.append(f"running at the reduced isolation level: {cause}. {FLAGS}")
    surroundings = Surroundings()
    if not has_image:
        surroundings = layout.surroundings(
            *(task.environment, trusted, workdir, view, hidden_folders),
            in_place=bool(in_place_folder),
            level=level,
        )
    origin = _origin(request, folder)
    task_prompt = task.prompt
    if request.earlier and request.agent:
        task = replace(task, prompt=request.earlier.prompt(task.prompt, request.feedback))
    if request.earlier and (omissions := request.earlier.saved.omissions):
        warnings.append(f"the saved work lacks {omissions[0].path}: {omissions[0].reason}.")
    earlier_secrets = request.earlier.secrets if request.earlier else []
    return RunConfig(
        task=task,
        task_prompt=task_prompt,
        agent=request.agent,
        agent_path=one_or_many(needs.path),
        agent_mounts=one_or_many(needs.mounts),
        secrets=[*signer.secrets, *one_or_many(needs.secrets), *earlier_secrets],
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


def _vet_image(in_place_folder: str | None) -> None:
    if in_place_folder:
        raise Refusal(
            f"--workspace {in_place_folder}: a task with an image cannot work in place, since its "
            "root could give your files other owners. Add --copy, to work on a private copy."
        )


def _origin(request: Request, folder: str | None) -> dict[str, object]:
    """What `--continue`, `shell` and `regrade` will need to know of this request."""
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
    if any(os.path.lexists(f"{out}/{name}") for name in OUTPUT_FILES):
        raise Refusal(f"--out {named}: holds an earlier run. Name another folder, or remove that.")
    names = ("workspace", "checks", "solution")
    parts = {part: os.path.realpath(part) for part in map(task.root.joinpath, names)}
    # A workspace that leads to the repository around the task is copied without the output.
    parts = {part: real for part, real in parts.items() if real not in ancestors(str(task.root))}
    # `State.open` has seen that none of these leads through a link.
    own = (state.live(), state.leases, state.sealed(), state.keys, state.cache, state.tasks)
    parts |= {part: str(part) for part in own}
    for part, real in parts.items():
        if is_within(str(out), real):
            raise Refusal(f"--out {named}: lies in {part}, which a run must not change. Move it.")
    return out


def _network_policies(task: Task) -> list[Network]:
    environment = task.environment
    return [environment.network, environment.setup_network, *(c.network for c in task.checks)]


def _vet_strict(task: Task, state: State, in_place_folder: str | None) -> None:
    if "host" in _network_policies(task):
        raise Refusal(
            f'{task.root / "task.toml"}: strict mode refuses network = "host". '
            'List what is needed, as network = ["example.org:443"].'
        )
    if in_place_folder and not vetting.outlasts(state, in_place_folder):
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


def _choose_workdir(task: Task, folder: str | None, in_place: bool, view: View) -> str:
    wanted = task.environment.workdir
    if folder and not in_place and view.displaced_by(folder):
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

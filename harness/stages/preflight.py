"""All that can be refused before a run holds anything."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.agents.base import Agent, Needs
from harness.errors import Refusal
from harness.evidence.layout import OUTPUT_FILES
from harness.evidence.signing import Signer, load_signer
from harness.sandbox import levels
from harness.sandbox.launcher import Launcher
from harness.sandbox.levels import FLAGS, Level
from harness.sandbox.rootfs import DEFAULT_WORKDIR
from harness.sandbox.view import View
from harness.state import leases
from harness.state.folder import State
from harness.task import Task
from harness.trees.paths import closed_to_others, is_within
from harness.workspace import vetting

StrPath = str | os.PathLike[str]
_SPARE_WORKDIR = "/harness-workspace"


@dataclass(frozen=True)
class Request:
    task: Task
    agent: Agent | None
    workspace: StrPath | None
    """Handed to an agent. With no agent, copied."""
    patch: bytes | None
    out: StrPath | None
    strict: bool
    hide: Iterable[StrPath]


@dataclass(frozen=True)
class Brief:
    """A request that was found in order."""

    task: Task
    agent: Agent | None
    needs: Needs
    patch: bytes | None
    strict: bool
    state: State
    signer: Signer
    level: Level
    view: View
    source: Path
    """The tree that the run starts from."""
    given: bool
    """Whether that is the user's folder, and not the task's."""
    workdir: str
    out: Path | None
    kept: dict[str, str]
    """What no worker may reach, and its name in a message."""

    @property
    def in_place(self) -> bool:
        return self.given and self.agent is not None


def preflight(request: Request, state: State, launcher: Launcher) -> Brief:
    task = request.task
    leases.uid_range()
    needs = request.agent.prepare(task) if request.agent else Needs()
    signer = load_signer(state)
    out = None if request.out is None else _vet_out(request.out, task, state)
    given = None if request.workspace is None else os.path.realpath(request.workspace)
    if given is None and task.workspace is None:
        raise Refusal(f"{task.root}: has no workspace/ folder. Add one, or give --workspace DIR.")

    secret = {os.path.realpath(task.root / n): f"the task's {n}/" for n in ("checks", "solution")}
    secret |= {
        str(state.root): "the state folder",
        os.path.realpath(signer.path): "the signing key",
    }
    hidden = {str(task.root): "the task"} | ({str(out): "the output folder"} if out else {})
    hidden = dict.fromkeys(map(os.path.realpath, request.hide), "a hidden folder") | hidden
    mounts = [*task.environment.mounts, *needs.mounts]
    if given:
        vetting.vet(given, hidden, secret, handed=request.agent is not None)
        mounts = [path for path in mounts if not is_within(os.path.realpath(path), given)]
    for path, what in (hidden | secret).items() if task.workspace and not given else ():
        if is_within(path, str(task.workspace)) and path != str(task.root):
            raise Refusal(f"{task.workspace}: holds {what}, {path}, which it would copy. Move it.")
    view = View(mounts, secret, hidden)

    if request.strict:
        _vet_strict(task, state, given if request.agent else None)
    level = levels.choose(launcher, request.strict)
    if level == "reduced":
        _vet_reduced(task, needs, [*mounts, *([given] if given and request.agent else [])])
    return Brief(
        task=task,
        agent=request.agent,
        needs=needs,
        patch=request.patch,
        strict=request.strict,
        state=state,
        signer=signer,
        level=level,
        view=view,
        source=Path(given or task.workspace or ""),
        given=given is not None,
        workdir=_choose_workdir(task, given, request.agent is not None, view),
        out=out,
        kept=hidden | secret,
    )


def _vet_out(named: StrPath, task: Task, state: State) -> Path:
    # Resolved once, here. From now on no link is followed: the folder's owner could plant one.
    pinned = re.fullmatch(r"/proc/self/fd/[0-9]+", os.fspath(named))
    out = Path(os.readlink(named) if pinned else os.path.realpath(named))
    if os.path.lexists(out) and not out.is_dir():
        raise Refusal(f"--out {named}: is not a folder. Name a new or an empty one.")
    if any(os.path.lexists(out / name) for name in OUTPUT_FILES):
        raise Refusal(f"--out {named}: holds an earlier run. Name another folder, or remove that.")
    parts = [task.root / name for name in ("workspace", "checks", "solution")]
    for part in (*parts, state.live(), state.leases, state.sealed(), state.keys):
        if is_within(str(out), os.path.realpath(part)):
            raise Refusal(f"--out {named}: lies in {part}, which a run must not change. Move it.")
    return out


def _vet_strict(task: Task, state: State, handed: str | None) -> None:
    if "host" in (task.environment.network, *(check.network for check in task.checks)):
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
    policies = (task.environment.network, *(check.network for check in task.checks))
    if any(isinstance(policy, list) for policy in policies):
        raise Refusal(f"a network list needs the full isolation level.\n{FLAGS}")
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


def _choose_workdir(task: Task, given: str | None, handed: bool, view: View) -> str:
    wanted = task.environment.workdir
    if given and not handed and view.displaced_by(given):
        given = None
    if wanted and view.shows(wanted) and os.path.realpath(wanted) != wanted:
        raise Refusal(f"environment.workdir: {wanted} leads through a link. Give its real path.")
    if not given and not wanted:
        return _SPARE_WORKDIR if view.displaced_by(DEFAULT_WORKDIR) else DEFAULT_WORKDIR
    for what, path in (("--workspace", given), ("environment.workdir", wanted)):
        if path and (needed := view.displaced_by(path)):
            raise Refusal(f"{what}: {path} clashes with {needed} in the sandbox. Choose another.")
    if given and wanted and given != wanted:
        nested = is_within(given, wanted) or is_within(wanted, given)
        if nested or view.shows(wanted):
            raise Refusal(
                f"environment.workdir: {wanted} cannot be made a link to --workspace {given}. "
                "Remove the key, or make the two the same."
            )
    return given or wanted or DEFAULT_WORKDIR

"""`harness doctor`: each mechanism, tried for real."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from harness.agents.script import ScriptAgent
from harness.errors import HarnessError, describe
from harness.evidence.receipt import Receipt
from harness.evidence.signing import load_signer
from harness.images.cache import ImageCache
from harness.images.support import require_support
from harness.images.tools import find_tool
from harness.recovery import recover
from harness.run import run_task
from harness.sandbox import boundary, cgroups, levels
from harness.sandbox.launcher import Launcher
from harness.sandbox.network.links import links_by_netlink
from harness.sandbox.network.namespace import NetworkNamespace
from harness.state import leases, processes
from harness.state.folder import State, require_root
from harness.trees.remove import remove_tree
from harness.trees.scratch import scratch_folder
from harness.workspace import vetting

_TASK = {
    "task.toml": '[[check]]\nname = "trial"\npytest = ["test_trial.py"]\ntrust = "split"\n',
    "prompt.md": "Write answer.py.",
    "checks/test_trial.py": "import answer\ndef test_value():\n    assert answer.VALUE == 7\n",
    "workspace/answer.py": "",
}
_SCRIPT = '{"tool": "bash", "args": {"command": "echo VALUE = 7 > answer.py; sleep 60 &"}}'


class Trial(BaseModel):
    """One mechanism that was tried, and how that went."""

    name: str
    ok: bool
    required: bool = Field(description="whether a strict run needs it")
    detail: str = Field("", description="what was seen, or the cause and the remedy")


class Report(BaseModel):
    """All that `harness doctor` found."""

    model_config = ConfigDict(serialize_by_alias=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    ok: bool = Field(default=False, description="whether a strict run could start here")
    level: Literal["full", "reduced"] | None = None
    checks: list[Trial] = []
    weaker: list[str] = Field(default=[], description="what the reduced level goes without")

    def attempt(self, name: str, trial: Callable[[], str], *, required: bool = True) -> bool:
        try:
            ok, detail = True, trial()
        except (HarnessError, OSError) as error:
            ok, detail = False, " ".join(describe(error).split("\n"))
        self.checks.append(Trial(name=name, ok=ok, required=required, detail=detail))
        return ok

    def __str__(self) -> str:
        lines = [
            f"{'ok' if t.ok else 'FAIL' if t.required else 'note':5}{t.name}: {t.detail}"
            for t in self.checks
        ]
        if self.weaker:
            lines += ["", "A plain run gets the reduced level, and goes without:"]
            lines += [f"  - {what}" for what in self.weaker]
        return "\n".join([*lines, "", f"A strict run can{'' if self.ok else 'not'} start here."])


def examine() -> Report:
    report = Report()
    if report.attempt("root", _root) and report.attempt("state folder", _state):
        state = State.open()
        report.attempt("signing key", lambda: str(load_signer(state).path))
        report.attempt("dead runs", lambda: _dead_runs(state), required=False)
        report.attempt("lasting state", lambda: _lasting(state), required=False)
        report.attempt("process identity", _identity)
        report.attempt("git", _git, required=False)
        with Launcher() as launcher:
            full = report.attempt("namespaces and seccomp", lambda: _level(launcher, "full"))
            reduced = report.attempt(
                "Landlock", lambda: _level(launcher, "reduced"), required=False
            )
            if full:
                report.attempt("private network", _network)
            report.attempt("images", lambda: _images(state, launcher), required=False)
            report.attempt("image tools", _image_tools, required=False)
            if full or reduced:
                report.level = "full" if full else "reduced"
                report.weaker = [] if full else boundary.weaker_at_reduced()
                _whole_run(report, state, launcher)
    report.ok = all(trial.ok for trial in report.checks if trial.required)
    return report


def _root() -> str:
    require_root()
    levels.require_capabilities()
    return "with the capabilities to change uid and owner"


def _state() -> str:
    uids = leases.uid_range()
    return f"{State.open().root}, leasing uids {uids[0]}-{uids[-1]}"


def _dead_runs(state: State) -> str:
    results = recover(state)
    if stuck := [str(result) for result in results if result.errors]:
        raise HarnessError(" ".join(stuck))
    return f"{len(results)} recovered, none left"


def _lasting(state: State) -> str:
    if not vetting.outlasts(state, "/"):
        raise HarnessError(
            "it would die with this container or boot, so --strict refuses --workspace. "
            f"Mount a volume at {state.root}."
        )
    return "ledgers outlast this container or boot"


def _identity() -> str:
    try:
        ours = processes.standing(processes.identify(os.getpid())) == "ours"
    except OSError:
        ours = False
    if not ours:
        raise HarnessError("pidfds do not work here. Use Linux 5.3 or later, with /proc mounted.")
    return "pidfds work"


def _git() -> str:
    if found := shutil.which("git", path="/usr/local/bin:/usr/bin:/bin"):
        return found
    raise HarnessError("--patch and tasks that hold a repository need it. Install git.")


def _level(launcher: Launcher, level: levels.Level) -> str:
    if cause := levels.obstacle(launcher, level):
        remedy = levels.FLAGS if level == "full" else "Only the reduced level needs it: Linux 5.13"
        raise HarnessError(f"{cause}. {remedy}.")
    return f"the {level} level works"


def _network() -> str:
    with NetworkNamespace(read_back=True) as namespace:
        by_netlink = namespace.call_inside(links_by_netlink)
    if by_netlink != {"lo"} or namespace.links != ["lo"]:
        names = ", ".join(sorted({*by_netlink, *namespace.links}))
        raise HarnessError(f"a new network namespace has the links {names}. It must have only lo.")
    return "a new namespace has loopback alone, by /proc and by netlink"


def _images(state: State, launcher: Launcher) -> str:
    cache = ImageCache(state).root
    require_support(launcher, state, cache)
    return f"a sandbox started as root of a user namespace, on idmapped layers from {cache}"


def _image_tools() -> str:
    return " and ".join(map(find_tool, ("skopeo", "buildah")))


def _whole_run(report: Report, state: State, launcher: Launcher) -> None:
    receipts: list[Receipt] = []

    def run() -> str:
        receipts.append(receipt := _trial_run(state, launcher, strict=report.level == "full"))
        if receipt.exit_status:
            raise HarnessError(" ".join(receipt.errors) or f"the check {receipt.checks[0].reason}")
        return "uids leased, boundary probed, a split check passed, processes reaped"

    if not report.attempt("a whole run", run):
        return
    (receipt,) = receipts
    overlay = receipt.checks[0].clone == "overlay"
    slower = "clones are real copies, which is slower. Put the state folder on ext4, XFS or Btrfs"
    detail = "clones are idmapped overlays" if overlay else f"{slower}, at the full level."
    report.checks.append(Trial(name="overlays", ok=overlay, required=False, detail=detail))
    for limit in ("memory_mb", "processes"):
        how = receipt.isolation.limits[limit]
        detail = how if how != "rlimit" else "an rlimit stands in. A writable cgroup is stricter."
        report.checks.append(Trial(name=limit, ok=how != "rlimit", required=False, detail=detail))
    report.attempt("freezer", _freezer, required=False)


def _trial_run(state: State, launcher: Launcher, strict: bool) -> Receipt:
    with scratch_folder(state.root) as folder:
        for name, text in _TASK.items():
            Path(folder, name).parent.mkdir(exist_ok=True)
            Path(folder, name).write_text(text)
        agent = ScriptAgent("doctor", text=_SCRIPT)
        out = Path(folder, "out")
        receipt = run_task(folder, agent, out=out, strict=strict, state=state, launcher=launcher)
    if not state.live(receipt.run_id).exists():
        remove_tree(state.sealed(receipt.run_id))
        state.index(receipt.run_id).unlink(missing_ok=True)
    return receipt


def _freezer() -> str:
    group = cgroups.Group(f"harness-doctor-{os.getpid()}", 64, 4, lambda _: None, freezable=True)
    try:
        with group.frozen() as frozen:
            if not frozen:
                raise HarnessError(
                    "run_checks copies the workspace while background jobs go on. "
                    "A writable cgroup lets it freeze them."
                )
    finally:
        for folder in group.folders:
            with suppress(OSError):
                cgroups.remove(folder)
    return group.enforcer("freezer")

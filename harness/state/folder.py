"""The state folder: where it is, what lies in it, and whether it can be trusted.

    live/RUN/      record, ledger and root of a run that has not finished its teardown
    leases/UID     a link to the name of the run that holds the uid
    sealed/RUN/    raw check output, test names and withheld patches; root only
    runs/RUN/      the output of a run that had no --out
    index/RUN      a link to each run's output folder, wherever that is
    cache/KEY/     what is kept for later runs, such as the result of a `setup`; root only
    tasks/DIGEST/  the task of a run that had no task folder; root only
    images/        the image cache, unless HARNESS_IMAGES names another folder; root only
    keys/          the signing key; root only
    signing.pub    its public half

Run ids begin with the UTC time, so they sort by age.
"""

import os
import stat
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.errors import Refusal, describe

DEFAULT = "/var/lib/harness"
# Others may pass through `live`: at the reduced level a sandbox reaches its folders by path.
_MODES = {
    "live": 0o711,
    "leases": 0o700,
    "sealed": 0o700,
    "cache": 0o700,
    "tasks": 0o700,
    "keys": 0o700,
    "runs": 0o755,
    "index": 0o755,
}


@dataclass(frozen=True)
class State:
    root: Path

    @classmethod
    def locate(cls, path: str | os.PathLike[str] | None = None) -> "State":
        """Name the folder without touching it, as a reader who is not root must."""
        return cls(Path(os.path.abspath(path or os.environ.get("HARNESS_STATE") or DEFAULT)))

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> "State":
        """Create the folder if it is absent, and refuse one that another uid could tamper with."""
        require_root()
        try:
            state = cls(make_trusted_folder(cls.locate(path).root))
            for name, mode in _MODES.items():
                _make_folder(folder := state.root / name, mode)
                _require_ours(folder, os.lstat(folder), sticky_ok=False)
        except OSError as error:
            raise Refusal(
                f"the state folder cannot be used: {describe(error)}. "
                "Set HARNESS_STATE to a folder on a writable disk with free space."
            ) from None
        return state

    def live(self, run_id: str = "") -> Path:
        return self.root.joinpath("live", run_id)

    def sealed(self, run_id: str = "") -> Path:
        return self.root.joinpath("sealed", run_id)

    def runs(self, run_id: str = "") -> Path:
        return self.root.joinpath("runs", run_id)

    def index(self, run_id: str = "") -> Path:
        return self.root.joinpath("index", run_id)

    @cached_property
    def leases(self) -> Path:
        return self.root / "leases"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def tasks(self) -> Path:
        return self.root / "tasks"

    @cached_property
    def keys(self) -> Path:
        return self.root / "keys"

    @property
    def public_key(self) -> Path:
        return self.root / "signing.pub"


def require_root() -> None:
    if os.geteuid() != 0:
        raise Refusal("this needs root. Run it with sudo.")


def make_trusted_folder(path: Path) -> Path:
    """Resolve `path` one name at a time, judging every folder and link on the way."""
    here = Path("/")
    names = list(reversed(path.parts[1:]))
    links = 0
    while names:
        _require_ours(here, os.lstat(here), sticky_ok=True)
        name = names.pop()
        # pathlib keeps the two slashes of a link's target such as //srv.
        step = here.parent if name == ".." else here / name.replace("//", "/")
        _make_folder(step, 0o755)
        status = os.lstat(step)
        if stat.S_ISLNK(status.st_mode) and status.st_uid == 0 and links < 40:
            links += 1
            names.extend(reversed(Path(os.readlink(step)).parts))
        else:
            here = step
    _require_ours(here, os.lstat(here), sticky_ok=False)
    return here


def _make_folder(path: Path, mode: int) -> None:
    if os.path.lexists(path):
        return
    try:
        os.mkdir(path, mode)
    except FileExistsError:
        return
    os.chmod(path, mode)  # The caller's umask has no say.


def _require_ours(path: Path, status: os.stat_result, *, sticky_ok: bool) -> None:
    # In a sticky folder such as /tmp, only an entry's owner can rename it.
    shielded = sticky_ok and status.st_mode & stat.S_ISVTX
    if status.st_uid != 0:
        fault = f"belongs to uid {status.st_uid}"
    elif not stat.S_ISDIR(status.st_mode):
        fault = "is not a folder"
    elif status.st_mode & 0o022 and not shielded:
        fault = f"can be written by others (mode {stat.S_IMODE(status.st_mode):o})"
    else:
        return
    raise Refusal(
        f"the state folder is not safe: {path} {fault}. Set HARNESS_STATE to a path that only "
        "root can change, or correct that folder with chown and chmod."
    )

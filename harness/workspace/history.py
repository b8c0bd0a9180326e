"""Giving a private copy a git repository that holds HEAD's own history and nothing else.

Only ever run on a task's starting tree, whose author is trusted as root, before any worker exists.
"""

import shutil
import subprocess
from pathlib import Path

from harness.errors import Refusal

_ENV = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}
_INERT = (
    "-c",
    "core.hooksPath=/dev/null",
    "-c",
    "core.fsmonitor=false",
    "-c",
    "protocol.allow=never",
)
_WAIT_S = 1800


def rebuild_repository(source: Path, target: Path, work_tree: Path) -> None:
    """Make `target`, a .git folder, from `source`, a .git folder or a file that names one."""
    if _git(source, "rev-parse", "--git-dir", check=False) is None:
        return
    head = _git(source, "rev-parse", "--verify", "--quiet", "HEAD^{commit}", check=False)
    branch = _git(source, "symbolic-ref", "--quiet", "HEAD", check=False)
    hashing = _git(source, "rev-parse", "--show-object-format")
    _git(target, "init", "--quiet", "--template=", f"--object-format={hashing}")
    (target / "HEAD").write_text(f"ref: {branch}\n" if branch else f"{head}\n")
    if head is None:
        return
    pack = ["git", *_INERT, f"--git-dir={source}", "pack-objects", "--revs", "--quiet", "--stdout"]
    with open(target / "incoming", "w+b") as file:
        _run(
            [*pack, "--missing=allow-any"], source, input=f"{head}\n".encode(), stdout=file.fileno()
        )
        file.seek(0)
        _run(["git", f"--git-dir={target}", "index-pack", "--stdin"], target, stdin=file.fileno())
    (target / "incoming").unlink()
    if _git(source, "rev-parse", "--is-shallow-repository") == "true":
        roots = _git(source, "rev-list", "--max-parents=0", head)
        (target / "shallow").write_text(f"{roots}\n")
    if branch:
        _git(target, "-c", "core.logAllRefUpdates=false", "update-ref", branch, head)
    _git(target, "read-tree", head)
    _git(target, f"--work-tree={work_tree}", "update-index", "-q", "--refresh", check=False)
    if (source / "info/exclude").is_file():
        (target / "info").mkdir(exist_ok=True)
        shutil.copyfile(source / "info/exclude", target / "info/exclude")


def _git(repository: Path, *arguments: str, check: bool = True) -> str | None:
    places = [f"--git-dir={repository}", f"--work-tree={repository.parent}"]
    if arguments[0] == "init":
        places = []
    return _run(["git", *_INERT, *places, *arguments], repository, check=check)


def _run(
    command: list[str],
    repository: Path,
    *,
    check: bool = True,
    input: bytes | None = None,
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.PIPE,
) -> str | None:
    try:
        done = subprocess.run(
            command,
            cwd=repository.parent,
            env=_ENV,
            input=input,
            stdin=None if input else stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            timeout=_WAIT_S,
            umask=0o022,
        )
    except FileNotFoundError:
        raise Refusal(f"{repository}: copying it needs git. Install git.") from None
    except subprocess.TimeoutExpired:
        raise Refusal(f"{repository}: git took over {_WAIT_S} s. Use a shallow clone.") from None
    if done.returncode == 0:
        return (done.stdout or b"").decode(errors="surrogateescape").strip()
    if check:
        said = done.stderr.decode(errors="replace").strip()
        raise Refusal(f"{repository}: git cannot copy its history ({said}). Mend or remove it.")
    return None

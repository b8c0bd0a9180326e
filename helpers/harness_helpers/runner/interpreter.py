"""Which Python runs a check or a subject, and what is on its import path."""

from __future__ import annotations

import json
import os
import sys
from typing import Any, NoReturn

from harness_helpers.runner.report import TaskFault

ENTRY = "harness_helpers/runner/entry.py"
_PROBE = "import sys; sys.version_info >= (3, 7) and print(sys.executable)"
_NOT_FOUND = 3
_FIND_PYTEST = f"import importlib.util as u, sys; u.find_spec('pytest') or sys.exit({_NOT_FOUND})"


def within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def in_subject(path: str, config: dict[str, Any]) -> str:
    """A path of the check's clone as the subject sees it. They differ at the reduced level."""
    top: str = config["subject_workspace"]
    return top + path[len(config["workspace"]) :] if within(path, config["workspace"]) else path


def which(name: str, folders: str = "") -> str | None:
    for folder in (folders or os.environ.get("PATH", "")).split(":"):
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return os.path.abspath(path)
    return None


def _first_python() -> str:
    """The first python3 on the path, even a dangling link, which a search would pass over."""
    paths = (os.path.join(folder, "python3") for folder in os.environ.get("PATH", "").split(":"))
    return next((os.path.abspath(path) for path in paths if os.path.lexists(path)), "")


def is_in_workspace(config: dict[str, Any]) -> bool:
    """Whether the task keeps its python3 where the worker could have changed it."""
    return within(_first_python(), config["workspace"])


def require_pytest(program: str) -> None:
    import subprocess

    asked = subprocess.run([program, "-c", _FIND_PYTEST], stdin=subprocess.DEVNULL)
    if asked.returncode == _NOT_FOUND:
        raise TaskFault("pytest")


def require_task_python(config: dict[str, Any]) -> None:
    """Raise if the task has a python3 that cannot run here, so that no other stands in for it."""
    for path in (_first_python(), config.get("task_python")):
        if path and not os.access(path, os.X_OK):
            raise TaskFault("absent")


def choose(config: dict[str, Any]) -> str | None:
    """The interpreter to start, or None if this very process will do."""
    require_task_python(config)
    found = which("python3")
    if found is None and config["in_image"]:
        raise TaskFault("interpreter")
    if found is None or os.path.dirname(found) == config["bin"]:
        return sys.executable if config["fresh"] else None
    import subprocess

    # Asked from outside the clone: a version manager's shim obeys files in the current folder.
    try:
        answer = subprocess.run([found, "-I", "-S", "-c", _PROBE], cwd="/", stdout=subprocess.PIPE)
    except OSError:
        raise TaskFault("interpreter") from None
    if answer.returncode or not answer.stdout.strip():
        raise TaskFault("interpreter")
    return os.fsdecode(answer.stdout.rstrip(b"\n"))


def scratch_file() -> int:
    """A descriptor of a new file with no name."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("harness")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def become(python: str, role: str, config: dict[str, Any], *fds: int, site: bool) -> NoReturn:
    """Replace this process by entry.py. The settings go by descriptor, as argv is public."""
    environment = dict(os.environ)
    # Python would take even its codecs from there, so it is put back only after the start.
    held = environment.pop("PYTHONPATH", None)
    fd = scratch_file()
    with open(fd, "w", closefd=False) as file:
        json.dump({"role": role, "config": config, "fds": fds, "pythonpath": held}, file)
    os.lseek(fd, 0, os.SEEK_SET)
    for inherited in (fd, *fds):
        os.set_inheritable(inherited, True)
    flags = ["-B"] if site else ["-B", "-S"]
    os.execve(python, [python, *flags, os.path.join(config["lib"], ENTRY), str(fd)], environment)


def forget_launcher() -> None:
    """Make a fork of the launcher look like a Python that was started here."""
    # An editable install of the harness would lend its tests/ and docs/ to every task.
    sys.path[:] = [p for p in sys.path if not os.path.exists(os.path.join(p, "pyproject.toml"))]
    sys.dont_write_bytecode = True
    if "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    if "TZ" in os.environ:
        import time

        time.tzset()


def extend_path(*first: str) -> None:
    listed = [os.path.abspath(p) for p in os.environ.get("PYTHONPATH", "").split(":") if p]
    sys.path[:0] = dict.fromkeys([*first, *listed])

"""Finding the environment in which the caller runs a project's tests, for a run with no task."""

import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.caller import callers_home, folders_dropped_by_sudo, version_in
from harness.environments.pythons import read_small, virtual_environments
from harness.sandbox.rootfs import SYSTEM_PATH
from harness.sandbox.surroundings import download_variables
from harness.sandbox.view import SYSTEM
from harness.trees.paths import is_within

# For each manifest: the programs that work on such a project, and the downloads that they need.
_BY_MANIFEST = {
    "package.json": ("node npm npx pnpm yarn", [".cache/node/corepack", ".cache/ms-playwright"]),
    "uv.lock": ("uv", []),
    "Cargo.toml": ("cargo rustc rustdoc", [".cargo/registry", ".cargo/git", ".rustup"]),
    "go.mod": ("go gofmt", ["go/pkg/mod"]),
    "pom.xml": ("mvn java javac", [".m2/repository"]),
    "build.gradle": ("gradle java javac", [".gradle/caches"]),
    "build.gradle.kts": ("gradle java javac", [".gradle/caches"]),
}
_PYTHON_PROGRAM = re.compile(r"python[\d.]*|py\.?test|pip3?")
_ENV_SHEBANG = re.compile(r"#! *\S*/env +(?:-S +)?(\w[\w.+-]*)\s")
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "requirements.txt")


@dataclass
class Installed:
    """The keys of [environment] that give a sandbox what the caller has installed."""

    path: list[str] = field(default_factory=list)
    mounts: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)

    def keys(self) -> dict[str, Any]:
        found = {"path": [*dict.fromkeys(self.path)], "mounts": [*dict.fromkeys(self.mounts)]}
        return {key: value for key, value in {**found, "env": self.env}.items() if value}


def find_environment(workspace: Path, programs: Collection[str], has_setup: bool) -> Installed:
    """What runs `programs` in `workspace`. With `has_setup`, packages are yet to be installed."""
    manifests = [name for name in _BY_MANIFEST if (workspace / name).exists()]
    found = find_tools(programs, manifests, with_downloads=not has_setup)
    own = [folder.name for folder in virtual_environments(workspace, (), ())]
    if has_setup and any((workspace / name).exists() for name in _PYTHON_MANIFESTS):
        own.append(".venv")
    first = []
    if own:
        first.append(f"{next((name for name in ('.venv', 'venv') if name in own), own[0])}/bin")
        # `uv run` would otherwise install the project again, which needs the network.
        found.env |= {"UV_NO_SYNC": "1"} if "uv.lock" in manifests else {}
    elif prefix := _callers_python(workspace, programs):
        first.append(f"{prefix}/bin")
        found.mounts += [str(prefix)] if (prefix / "pyvenv.cfg").exists() else []
    if (workspace / "node_modules/.bin").is_dir() or (has_setup and "package.json" in manifests):
        first.append("node_modules/.bin")
    found.path[:0] = first
    found.mounts = [path for path in found.mounts if not is_within(path, str(workspace))]
    return found


def find_tools(
    programs: Iterable[str], manifests: Iterable[str], *, with_downloads: bool
) -> Installed:
    """Of `programs`, and those that go with `manifests`, the ones outside the system's folders."""
    known = [_BY_MANIFEST[name] for name in manifests if name in _BY_MANIFEST]
    found, home = Installed(), callers_home()
    wanted = {*programs, *(name for names, _ in known for name in names.split())}
    for name in sorted({*wanted, *filter(None, map(_interpreter_of, wanted))}):
        program = None if _PYTHON_PROGRAM.fullmatch(name) else _which(name)
        if program is None or (is_within(program, sys.prefix) and sys.prefix != sys.base_prefix):
            continue
        if os.path.dirname(program) not in SYSTEM_PATH:
            found.path.append(os.path.dirname(program))
        found.mounts += [
            path for path in (program, *_installed_with(program)) if not _is_system(path)
        ]
    downloads = [name for _, names in known for name in names if (home / name).is_dir()]
    # rustup's folder holds the compiler itself, which `setup` needs too.
    downloads = [name for name in downloads if with_downloads or name == ".rustup"]
    found.mounts += [str(home / name) for name in downloads]
    found.env |= download_variables(str(home), downloads)
    return found


def _which(name: str) -> str | None:
    """Find a program where the caller's own shell would most likely find it."""
    usual = folders_dropped_by_sudo()
    given = [os.path.normpath(folder) for folder in os.get_exec_path() if folder.startswith("/")]
    chosen = [folder for folder in given if folder not in SYSTEM_PATH]
    return shutil.which(name, path=":".join([*chosen, *usual, *given] if usual else given))


def _interpreter_of(name: str) -> str | None:
    """What a script's first line looks for on PATH, as npm's looks for node."""
    program = _which(name)
    line = _ENV_SHEBANG.match(read_small(Path(os.path.realpath(program)))) if program else None
    return line[1] if line else None


def _is_system(path: str) -> bool:
    places = (path, os.path.realpath(path))
    return all(any(is_within(place, folder) for folder in SYSTEM) for place in places)


def _installed_with(program: str) -> Iterator[str]:
    """The rest of a program's installation, where its folders show it to have one of its own."""
    real = Path(os.path.realpath(program))
    prefix = real.parent.parent
    if "node_modules" in real.parts:
        yield str(Path(*real.parts[: real.parts.index("node_modules") + 1]))
    elif (prefix / "conda-meta").is_dir():
        yield from (str(prefix / name) for name in ("lib", "share") if (prefix / name).is_dir())
    elif real.parent.name == "bin" and (
        re.search(r"\d\.\d", prefix.name)
        or any((prefix / marker).is_file() for marker in ("pyvenv.cfg", "VERSION", "release"))
    ):
        yield str(prefix)


def _callers_python(workspace: Path, programs: Collection[str]) -> Path | None:
    """The prefix of the Python that the caller has chosen, if that is not the harness's own."""
    names = [name for name in programs if _PYTHON_PROGRAM.fullmatch(name)]
    program = _which("pytest" if any("test" in name for name in names) else "python3")
    prefix = Path(program).parent.parent if program and names else None
    if active := os.environ.get("VIRTUAL_ENV"):
        prefix = Path(active)
    elif prefix and program and Path(program).parent.name == "shims":
        chosen = read_small(workspace / ".python-version") or read_small(prefix / "version")
        versions = [
            path
            for name in chosen.split()[:1]
            for path in prefix.glob("versions/*")
            if f"{path.name}.".startswith(f"{name}.")
        ]
        prefix = max(versions, key=version_in, default=None)
    is_usable = prefix and (prefix / "bin/python3").exists()
    return (
        prefix
        if is_usable and os.path.realpath(prefix or "") != os.path.realpath(sys.prefix)
        else None
    )

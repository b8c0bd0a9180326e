"""How to install and test a project, as its manifests and lock files tell."""

import json
import os
import re
import shlex
import socket
import ssl
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from harness.checks.runners.commands import Read, programs
from harness.environments.installed import find_tools
from harness.sandbox.network.rules import Target, is_public
from harness.sandbox.surroundings import SETUP_HOME
from harness.userfiles import parse_toml

_TOOLS = f"{SETUP_HOME}/tools"
"""This lies in the HOME of `setup`, which later sandboxes can read."""
_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_REQUIREMENTS = [
    "requirements.txt",
    *(
        pattern.format(name)
        for name in ("test", "tests", "dev")
        for pattern in ("requirements-{}.txt", "{}-requirements.txt", "requirements/{}.txt")
    ),
]
_WITH_TOOLCHAINS = ("package.json", "Cargo.toml", "go.mod", "pom.xml")
_TEST_GROUPS = ("test", "tests", "testing", "dev")
_NOT_TESTS = re.compile(r"\b(\w*lint|prettier|biome|format|tsc|typecheck)\b(?<!--typecheck)")
# Each of these prints the address of the index that its package manager uses by default.
_ASK_FOR_INDEX = (
    [sys.executable, "-m", "pip", "--isolated", "install", "--help"],
    ["npm", "config", "get", "registry"],
    ["go", "env", "GOPROXY"],
)
_INDEX = re.compile(r"(?:^|\(default\s+)https://([\w.-]+)")
# The first of these files that a project has says how its tests are run.
_TEST_COMMANDS = {
    "Cargo.toml": "cargo test --offline",
    "go.mod": "go test ./...",
    "pom.xml": "mvn --offline test",
    "manage.py": "python3 manage.py test",
    **dict.fromkeys([*_PYTHON_MANIFESTS, "pytest.ini", "tox.ini", "conftest.py"], "pytest"),
    "CMakeLists.txt": "ctest",
    "requirements.txt": "pytest",
}


class _Install(NamedTuple):
    command: str
    path: tuple[str, ...] = ()


def guess_test_command(read: Read) -> str | None:
    """The command that runs the project's tests, or None if its files do not say."""
    script = _table(_package(read), "scripts").get("test")
    if not isinstance(script, str) or "no test specified" in script:
        return next((run for name, run in _TEST_COMMANDS.items() if read(name) is not None), None)
    # The style of a fix is no part of whether it works.
    steps = [step.strip() for step in script.split("&&")]
    tests = [step for step in steps if not _NOT_TESTS.search(step) or step == "tsc"]
    return " && ".join(tests) if 0 < len(tests) < len(steps) else "npm test"


def environment(read: Read, command: str) -> dict[str, Any]:
    """The [environment] table that installs what `command` needs. It may be empty."""
    uses_python = re.search(r"\b(py\.?test|python[\d.]*|uv|tox|nox)\b", command)
    install = _python(read) if uses_python else _node(read) or _others(read) or _python(read)
    manifests = [name for name in _WITH_TOOLCHAINS if read(name) is not None]
    tools = find_tools(programs(command, read), manifests, with_downloads=False)
    if install is None:
        return tools.keys()
    network, env = _reaching_indexes()
    tools.path[:0] = install.path
    tools.env |= env
    return {"setup": install.command, "setup_network": network, **tools.keys()}


def _python(read: Read) -> _Install | None:
    files = [name for name in _REQUIREMENTS if read(name) is not None]
    manifest = _toml(read("pyproject.toml"))
    is_package = read("setup.py") is not None or {"project", "build-system"} & manifest.keys()
    if not (is_package or files):
        return None
    groups = _for_tests(_table(manifest, "dependency-groups"))
    extras = _for_tests(_table(_table(manifest, "project"), "optional-dependencies"))
    uv = f"python3 -m venv {_TOOLS} && {_TOOLS}/bin/pip install --quiet uv && {_TOOLS}/bin/uv"
    if read("uv.lock") is not None:
        chosen = [*(f"--no-default-groups --group {g}" for g in groups), *_flags("--extra", extras)]
        command = " ".join([f"{uv} sync --frozen", *chosen])
    else:
        # uv warns of an extra that a package lacks, and setup.py cannot be read for its extras.
        package = f".[{','.join(extras or _TEST_GROUPS[:3])}]"
        wanted = _flags("--editable", [package] if is_package else [])
        wanted += [*_flags("--group", groups), *_flags("-r", files), "pytest"]
        command = f"{uv} venv && {_TOOLS}/bin/uv pip install {' '.join(wanted)}"
    return _Install(command, (".venv/bin", f"{_TOOLS}/bin"))


def _node(read: Read) -> _Install | None:
    package = _package(read)
    if not any(package.get(key) for key in ("dependencies", "devDependencies", "workspaces")):
        return None
    locks = {"pnpm-lock.yaml": "pnpm@10", "yarn.lock": "yarn@1"}
    manager = next((tool for name, tool in locks.items() if read(name) is not None), None)
    if manager is None:
        command = "npm ci" if read("package-lock.json") is not None else "npm install"
        return _Install(command, ("node_modules/.bin",))
    pinned = re.match(r"(pnpm@\d+|yarn@1)\.[\d.]+", str(package.get("packageManager")))
    manager = pinned[0] if pinned else manager
    name = manager.partition("@")[0]
    command = (
        f"npm install --global --prefix {_TOOLS} {manager} && {name} install --frozen-lockfile"
    )
    return _Install(command, ("node_modules/.bin", f"{_TOOLS}/bin"))


def _others(read: Read) -> _Install | None:
    if read("Cargo.toml") is not None:
        return _Install("cargo fetch")
    if read("go.sum") is not None:
        return _Install("go mod download")
    if read("pom.xml") is not None:
        # Maven fetches its test plugins only when it runs tests.
        command = "mvn --batch-mode test -Dmaven.test.failure.ignore"
        return _Install(command)
    return None


@cache
def _reaching_indexes() -> tuple[str | list[str], dict[str, str]]:
    """The network and the variables that let `setup` reach package indexes from this machine.

    Where an index's name leads to a private address, that is a company's mirror. The proxy needs it
    listed, and package managers need the machine's own certificates to trust it.
    """
    addresses: set[str] = set()
    for name in _index_hosts():
        with suppress(OSError):
            addresses.update(str(found[4][0]) for found in socket.getaddrinfo(name, 443))
    mirrors = sorted(address for address in addresses if not is_public(address))
    if not mirrors:
        return "public", {}
    bundle = ssl.get_default_verify_paths().cafile
    variables = ("SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS")
    env = dict.fromkeys(variables, os.path.realpath(bundle)) if bundle else {}
    return ["public", *(str(Target(mirror, 443)) for mirror in mirrors)], env


def _index_hosts() -> Iterator[str]:
    for command in _ASK_FOR_INDEX:
        with suppress(OSError, subprocess.SubprocessError):
            # Not in the project's folder, whose settings could name any host.
            said = subprocess.check_output(
                command, cwd="/", text=True, stderr=subprocess.DEVNULL, timeout=60
            )
            yield from _INDEX.findall(said)


def _for_tests(groups: dict[str, Any]) -> list[str]:
    return [name for name in _TEST_GROUPS if name in groups][:1]


def _flags(flag: str, values: Iterable[str]) -> list[str]:
    return [f"{flag} {shlex.quote(value)}" for value in values]


def _table(document: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := document.get(key), dict) else {}


def _package(read: Read) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        return _table({"top": json.loads(read("package.json") or b"{}")}, "top")
    return {}


def _toml(data: bytes | None) -> dict[str, Any]:
    with suppress(ValueError):
        return parse_toml((data or b"").decode("utf-8-sig"))
    return {}

"""Harbor's tasks. The Dockerfile, the solution script and the verifier are copied unchanged."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import ValidationError

from harness import userfiles
from harness.errors import Refusal
from harness.images.dockerfile import Dockerfile
from harness.images.sources import absolute, parse_bases
from harness.importers.drafts import Draft, Entry
from harness.importers.harbor.compose import Service, read_service
from harness.importers.harbor.format import HarborTask, Phase
from harness.importers.rows import BadRow
from harness.task import Network, overrides
from harness.task.loading import find_faults, is_harbor_task

_CANARY = re.compile(r"\A([ \t]*(<!--.*canary.*-->|#.*canary.*)[ \t]*\n)*([ \t]*\n)*", re.I)
_FROM_THE_HOST = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_FOLDERS = {"environment": "environment", "tests": "checks", "solution": "solution"}
_SET_BY_HARBOR = {"TEST_DIR": "/tests"}
# Harbor has no limit on these, and the harness needs a number.
_NO_TIME_LIMIT_S = 86_400
_PROCESSES = 4096


@dataclass(frozen=True)
class Options:
    """What the command line changes in every task."""

    network: Network | None = None
    bases: Mapping[str, str] | None = None
    settings: Sequence[str] = ()

    @classmethod
    def parse(cls, network: str | None, bases: Sequence[str], settings: Sequence[str]) -> "Options":
        policy: Any = network
        if network and network not in ("none", "public", "host"):
            policy = [entry.strip() for entry in network.split(",")]
        faults = find_faults({"environment": {"network": policy or "none"}})
        if fault := faults.get(("environment", "network")):
            raise Refusal(f"--network: {fault.partition(': ')[2]}. Or give none, public or host.")
        renamed = {old: absolute(new) for old, new in parse_bases(bases, "--base").items()}
        return cls(policy, renamed, settings)


def entries(source: Path, options: Options) -> Iterator[Entry]:
    """`source` is one task, or a folder with tasks at any depth."""
    if not source.is_dir():
        raise Refusal(f"{source}: is not a folder. Name a Harbor task, or a folder of them.")
    for folder, children, names in os.walk(os.path.abspath(source)):
        children[:] = sorted(name for name in children if not name.startswith("."))
        if "task.toml" in names and is_harbor_task(Path(folder)):
            children.clear()
            name = partial(os.path.basename, folder)
            yield Entry(folder, name, partial(_fill, Path(folder), options))


def _fill(source: Path, options: Options, draft: Draft) -> None:
    try:
        task = HarborTask.model_validate(userfiles.read_toml(source / "task.toml"))
        if needs := task.unsupported():
            raise BadRow(f"needs {' and '.join(needs)}, which is not run")
        service = read_service(source / "environment")
        for required in ("instruction.md", "tests/test.sh"):
            if not (source / required).is_file():
                raise BadRow(f"has no {required}. Add one")
        draft.put("prompt.md", _CANARY.sub("", userfiles.read_text(source / "instruction.md")))
        _copy_folders(source, draft)
        document = _Translation(task, service, options, draft).document()
        overrides.apply(document, options.settings, find_faults)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise BadRow(f"task.toml: {key}: {first['msg']}. Mend it") from None
    except Refusal as refusal:
        raise BadRow(str(refusal).rstrip(".")) from None
    draft.put("task.toml", tomlkit.dumps(document))


def _copy_folders(source: Path, draft: Draft) -> None:
    for theirs, ours in _FOLDERS.items():
        if (source / theirs).is_dir():
            try:
                shutil.copytree(source / theirs, draft.root / ours, symlinks=True)
            except shutil.Error as error:
                raise BadRow(f"{error.args[0][0][2]}. Remove it, or make it readable") from None
    # Harbor makes these two executable when it runs them.
    for script in (draft.root / "checks/test.sh", draft.root / "solution/solve.sh"):
        if script.is_file() and not script.is_symlink():
            script.chmod(0o755)


class _Translation:
    """One task's settings, in the harness's own keys."""

    def __init__(self, task: HarborTask, service: Service, options: Options, draft: Draft) -> None:
        self._task, self._service, self._options, self._draft = task, service, options, draft
        self._dockerfile = draft.root / "environment/Dockerfile"
        self._unset: dict[str, None] = {}

    def document(self) -> dict[str, Any]:
        has_script = (self._draft.root / "solution/solve.sh").is_file()
        if not has_script:
            shutil.rmtree(self._draft.root / "solution", ignore_errors=True)
        document = {
            "schema": 1,
            "name": self._draft.name,
            "solution": "script" if has_script else None,
            "limits": self._limits(),
            "environment": self._environment(has_script),
            "check": [self._check()],
        }
        if self._unset:
            self._draft.notes.append(f"it takes {', '.join(self._unset)} from the host: left unset")
        if ignored := self._service.ignored:
            self._draft.notes.append(f"docker-compose.yaml: {', '.join(ignored)} not applied")
        return _without_blanks(document)

    def _limits(self) -> dict[str, Any]:
        wall_s = self._task.agent.timeout_sec or _NO_TIME_LIMIT_S
        limits = {
            "wall_s": wall_s,
            "command_s": wall_s,
            "memory_mb": self._task.environment.memory_mb,
            "disk_mb": self._task.environment.storage_mb,
            "processes": _PROCESSES,
        }
        return _without_blanks(limits)

    def _environment(self, has_script: bool) -> dict[str, Any]:
        task, theirs = self._task, self._task.environment
        if not theirs.docker_image and not self._dockerfile.is_file():
            raise BadRow("has neither environment/Dockerfile nor a docker_image. Add one")
        # Harbor prefers the built image. With stand-in bases, only the Dockerfile can be used.
        builds = self._dockerfile.is_file() and (self._options.bases or not theirs.docker_image)
        solution_env = {"DEBIAN_FRONTEND": "noninteractive", **self._variables(task.solution.env)}
        sources = (entry if isinstance(entry, str) else entry.source for entry in task.artifacts)
        environment = {
            "dockerfile": "environment/Dockerfile" if builds else None,
            "image": None if builds else theirs.docker_image,
            "bases": dict(self._options.bases or {}),
            "user": _text(task.agent.user) or self._service.user,
            "workdir": theirs.workdir or self._service.workdir,
            "entrypoint": True,
            "network": self._network(task.agent),
            "setup_network": (self._options.network or "public") if builds else None,
            "setup_s": theirs.build_timeout_sec if builds else None,
            "artifacts": [path for path in sources if path.startswith("/")],
            "env": self._variables(self._service.env | theirs.env),
            "solution_env": solution_env if has_script else None,
            "healthcheck": self._healthcheck(),
        }
        return _without_blanks(environment)

    def _healthcheck(self) -> dict[str, Any] | None:
        theirs = self._task.environment.healthcheck
        if theirs is None:
            return None
        return {
            "command": theirs.command,
            "interval_s": theirs.interval_sec,
            "timeout_s": theirs.timeout_sec,
            "start_period_s": theirs.start_period_sec,
            "retries": theirs.retries,
        }

    def _check(self) -> dict[str, Any]:
        verifier, user = self._task.verifier, _text(self._task.verifier.user)
        if user is None and self._task.agent.user is not None:
            # Harbor's verifier is the container's own user, and not the agent's.
            text = userfiles.read_text(self._dockerfile) if self._dockerfile.is_file() else ""
            user = self._service.user or Dockerfile(text).last_user or "root"
        check = {
            "name": "verifier",
            # Through bash, as in Harbor, since many scripts have a comment above their #! line.
            "command": "bash -c /tests/test.sh",
            "reward": "/logs/verifier",
            "checks_at": "/tests",
            "view": "system",
            "services": True,
            "trust": "shared",
            "control": True,
            "keep": ["**"],
            "user": user,
            "timeout_s": verifier.timeout_sec,
            "network": self._network(verifier),
            "env": self._variables(verifier.env),
        }
        return _without_blanks(check)

    def _network(self, phase: Phase) -> Network:
        if self._options.network:
            return self._options.network
        environment = self._task.environment
        policy = phase if phase.network_mode else environment
        if policy.network_mode is None:
            is_offline = environment.allow_internet is False or self._service.is_offline
            return "none" if is_offline else "public"
        if policy.network_mode != "allowlist":
            return "public" if policy.network_mode == "public" else "none"
        hosts = policy.allowed_hosts or []
        if wide := [host for host in hosts if "*" in host or "/" in host]:
            raise BadRow(f"allows {wide[0]}, and a network list has no ranges. Give --network")
        names = (f"[{host}]" if ":" in host else host for host in hosts)
        return [f"{name}:{port}" for name in names for port in (443, 80)] or "none"

    def _variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """No variable of the host's reaches a sandbox, so `${NAME}` gets only its default."""
        kept = {}
        for name, value in env.items():
            template = _FROM_THE_HOST.fullmatch(value)
            given = _SET_BY_HARBOR.get(template[1], template[2]) if template else value
            if given is None:
                self._unset[name] = None
            else:
                kept[name] = given
        return kept


def _text(user: str | int | None) -> str | None:
    return None if user is None else str(user)


def _without_blanks(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value not in (None, [], {})}

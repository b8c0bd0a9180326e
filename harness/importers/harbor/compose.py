"""A Harbor task's docker-compose.yaml, which can be followed only if it has one service."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from harness import userfiles
from harness.importers.rows import BadRow

# Harbor sets these itself, or they mean nothing for one container that has no daemon.
_NO_EFFECT = {
    *("build", "image", "command", "container_name", "pull_policy", "platform", "deploy", "init"),
    *("tty", "stdin_open", "restart", "expose", "ports", "networks", "network_mode"),
}
_HARBORS_VOLUMES = ("${HOST_VERIFIER_LOGS_PATH}", "${HOST_AGENT_LOGS_PATH}", "${HOST_ARTIFACTS")


class Service(NamedTuple):
    env: dict[str, str]
    workdir: str | None = None
    user: str | None = None
    is_offline: bool = False
    ignored: tuple[str, ...] = ()
    """The keys that would have an effect under Docker, and have none here."""


def read_service(environment: Path) -> Service:
    """The task's one service. Raises `BadRow` if it needs more than that."""
    path = environment / "docker-compose.yaml"
    if not path.exists():
        return Service({})
    try:
        services = yaml.safe_load(userfiles.read_text(path))["services"]
        if others := sorted(map(str, set(services) - {"main"})):
            raise BadRow(f"needs several containers (main, {', '.join(others)}), which is not run")
        return _service(dict(services.get("main") or {}))
    except (yaml.YAMLError, RecursionError, TypeError, KeyError, AttributeError, ValueError):
        raise BadRow("environment/docker-compose.yaml is not a Compose file. Mend it") from None


def _service(main: dict[str, Any]) -> Service:
    reserved = main.get("deploy", {}).get("resources", {}).get("reservations", {})
    if main.get("gpus") or reserved.get("devices"):
        raise BadRow("needs a GPU, which is not run")
    listed = main.pop("environment", None) or {}
    if isinstance(listed, list):
        # A name with no value takes the host's.
        pairs = (str(entry).partition("=") for entry in listed)
        listed = {name: value if has_value else None for name, has_value, value in pairs}
    env = {str(n): f"${{{n}}}" if value is None else str(value) for n, value in listed.items()}
    if all(str(volume).startswith(_HARBORS_VOLUMES) for volume in main.get("volumes", ())):
        main.pop("volumes", None)
    workdir, user = main.pop("working_dir", None), main.pop("user", None)
    return Service(
        env,
        workdir,
        None if user is None else str(user),
        main.get("network_mode") == "none",
        tuple(sorted(map(str, main.keys() - _NO_EFFECT))),
    )

"""The [environment] table of task.toml."""

from pydantic import (
    field_validator,
)

from harness.task.fields import Absolute, Network, PathEntry, Seconds, Table, Text


class Environment(Table):
    network: Network = "none"
    mounts: list[Absolute] = []
    hide: list[Absolute] = []
    path: list[PathEntry] = []
    env: dict[str, str] = {}
    workdir: Absolute | None = None
    setup: Text | None = None
    setup_network: Network = "none"
    setup_s: Seconds = 1800

    @field_validator("env")
    @classmethod
    def _variables(cls, env: dict[str, str]) -> dict[str, str]:
        for name, value in env.items():
            if not name or "=" in name or "\0" in name + value or len(value.encode()) > 100_000:
                raise ValueError(
                    f"{name!r} cannot be a variable. Use a name with no '=', and a value "
                    "with no NUL and at most 100,000 bytes"
                )
        return env

"""The kinds of value that task.toml holds, each with its rule."""

import os
import re
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    field_validator,
)

_ENDPOINT = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_][A-Za-z0-9_.-]*):([0-9]{1,5})")


def _text(value: str) -> str:
    if not value.strip() or "\0" in value:
        raise ValueError("is empty or holds a NUL. Give it some text")
    return value


def _name(value: str) -> str:
    if len(value) > 200 or re.search(r"[\x00-\x1f\x7f]", _text(value)):
        raise ValueError("must be one line of at most 200 characters")
    return value


def _absolute(value: str) -> str:
    if not _text(value).startswith("/"):
        raise ValueError(f"must be an absolute path, and {value!r} is not. Start it with /")
    return os.path.normpath("/" + value.lstrip("/"))


def relative_path(value: str) -> str:
    if _text(value).startswith("/") or ".." in PurePosixPath(value.partition("::")[0]).parts:
        raise ValueError(f"{value!r} leaves the workspace. Use a relative path with no ..")
    return value


def _path_entry(value: str) -> str:
    if value.startswith(("~", "$")):
        raise ValueError(f"{value!r} is not expanded. Write the path out in full")
    return _absolute(value) if value.startswith("/") else os.path.normpath(relative_path(value))


def _variables(env: dict[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not name or "=" in name or "\0" in name + value or len(value.encode()) > 100_000:
            raise ValueError(
                f"{name!r} cannot be a variable. Use a name with no '=', and a value "
                "with no NUL and at most 100,000 bytes"
            )
    return env


Text = Annotated[str, AfterValidator(_text)]
Name = Annotated[str, AfterValidator(_name)]
Absolute = Annotated[str, AfterValidator(_absolute)]
Relative = Annotated[str, AfterValidator(relative_path)]
PathEntry = Annotated[str, AfterValidator(_path_entry)]
"""A folder of the host, or if it is relative, of the workspace."""
Variables = Annotated[dict[str, str], AfterValidator(_variables)]
Count = Annotated[int, Field(gt=0, le=10**12)]
Seconds = Annotated[float, Field(gt=0, le=2_000_000)]
Network = Literal["none", "public", "host"] | list[str]
Trust = Literal["shared", "split"]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    @field_validator("network", "setup_network", mode="before", check_fields=False)
    @classmethod
    def _network(cls, value: object) -> object:
        if value in ("none", "public", "host"):
            return value
        if not isinstance(value, list):
            raise ValueError(
                'must be "none", "public", "host", or a list such as ["example.org:443"]'
            )
        for entry in value:
            match = _ENDPOINT.fullmatch(entry) if isinstance(entry, str) else None
            if entry == "public":
                continue
            if not match or not 0 < int(match[2]) < 65536:
                raise ValueError(f'{entry!r} is not "host:port". Write it like "example.org:443"')
        return value or "none"

"""The task format: task.toml, and the folder around it."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from harness import userfiles
from harness.errors import Refusal, describe

MAX_HIDDEN_BYTES = 1 << 30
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


def _relative(value: str) -> str:
    if _text(value).startswith("/") or ".." in PurePosixPath(value.partition("::")[0]).parts:
        raise ValueError(f"{value!r} leaves the workspace. Use a relative path with no ..")
    return value


Text = Annotated[str, AfterValidator(_text)]
Name = Annotated[str, AfterValidator(_name)]
Absolute = Annotated[str, AfterValidator(_absolute)]
Relative = Annotated[str, AfterValidator(_relative)]
Count = Annotated[int, Field(gt=0, le=10**12)]
Seconds = Annotated[float, Field(gt=0, le=2_000_000)]
Network = Literal["none", "host"] | list[str]
Trust = Literal["shared", "split"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    @field_validator("network", mode="before", check_fields=False)
    @classmethod
    def _network(cls, value: object) -> object:
        if value in ("none", "host"):
            return value
        if not isinstance(value, list):
            raise ValueError('must be "none", "host", or a list such as ["example.org:443"]')
        for entry in value:
            match = _ENDPOINT.fullmatch(entry) if isinstance(entry, str) else None
            if not match or not 0 < int(match[2]) < 65536:
                raise ValueError(f'{entry!r} is not "host:port". Write it like "example.org:443"')
        return value or "none"


class Limits(_Table):
    steps: Count = 100
    wall_s: Seconds = 1800
    command_s: Seconds = 120
    check_runs: int = Field(default=0, ge=0)
    tokens: Count = 2_000_000
    memory_mb: int = Field(default=4096, ge=32, le=10**9)
    disk_mb: int = Field(default=10240, ge=1, le=10**9)
    processes: int = Field(default=512, ge=4, le=4_000_000)


class Environment(_Table):
    network: Network = "none"
    mounts: list[Absolute] = []
    path: list[Absolute] = []
    env: dict[str, str] = {}
    workdir: Absolute | None = None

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


class Check(_Table):
    name: Name
    trust: Trust
    pytest: list[Text] | None = Field(None, min_length=1)
    python: Relative | None = None
    command: Text | None = None
    objects: bool = False
    timeout_s: Seconds = 60
    expect: list[Text] | None = None
    protect: list[Relative] = []
    network: Network = "none"

    @property
    def kind(self) -> Literal["pytest", "python", "command"]:
        return "pytest" if self.pytest else "python" if self.python else "command"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(kind is not None for kind in (self.pytest, self.python, self.command)) != 1:
            raise ValueError("needs exactly one of the keys pytest, python and command")
        if self.expect == []:
            raise ValueError("expect = [] would count no test. List some, or omit the key")
        if self.expect and not self.pytest:
            raise ValueError("expect names tests, so it needs a pytest check. Remove it")
        if self.objects and self.trust != "split":
            raise ValueError('objects = true needs trust = "split". Change one of them')
        for target in self.pytest or ():
            _relative(target)
        return self


class TaskFile(_Table):
    """task.toml"""

    schema_version: Literal[1] = Field(1, alias="schema")
    name: Name | None = None
    limits: Limits = Field(default_factory=Limits)
    environment: Environment = Field(default_factory=Environment)
    check: list[Check] = Field(min_length=1)


@dataclass(frozen=True)
class HiddenFile:
    """A file of checks/ or solution/. Links are resolved when the task is loaded."""

    data: bytes
    executable: bool = False


@dataclass(frozen=True, repr=False)
class Task:
    """A task, read once: later changes to its hidden files do not reach a run."""

    root: Path
    name: str
    prompt: str
    limits: Limits
    environment: Environment
    checks: tuple[Check, ...]
    check_files: Mapping[str, HiddenFile]
    solution_files: Mapping[str, HiddenFile] | None
    workspace: Path | None

    def __repr__(self) -> str:
        return f"<Task {self.name!r} at {self.root}>"


def load_task(path: str | os.PathLike[str]) -> Task:
    """Read a task from its folder or its task.toml, or raise `Refusal`."""
    root = Path(os.path.realpath(path))
    if root.name == "task.toml" and root.is_file():
        root = root.parent
    source = root / "task.toml"
    if not os.path.isfile(source):
        raise Refusal(
            f"{source}: not found. Name a folder that holds task.toml, or make one with "
            "`harness init`."
        )
    try:
        parsed = TaskFile.model_validate(userfiles.read_toml(source))
    except ValidationError as error:
        lines = (f"{source}: {_explain(detail)}." for detail in error.errors())
        raise Refusal("\n".join(lines)) from None
    names = [check.name for check in parsed.check]
    for name in names:
        if names.count(name) > 1:
            raise Refusal(f"{source}: check.name: two checks are named {name!r}. Rename one.")
    if not (root / "prompt.md").is_file():
        raise Refusal(f"{root / 'prompt.md'}: not found. Write there what the agent is told.")
    try:
        check_files, solution_files = _read_hidden(root, "checks"), _read_hidden(root, "solution")
    except OSError as error:
        raise Refusal(f"{describe(error)}. Make the task readable, or mend the link.") from None
    return Task(
        root=root,
        name=parsed.name or root.name,
        prompt=userfiles.read_text(root / "prompt.md"),
        limits=parsed.limits,
        environment=parsed.environment,
        checks=tuple(parsed.check),
        check_files=check_files or {},
        solution_files=solution_files,
        workspace=_find_workspace(root),
    )


def _explain(detail: Mapping[str, Any]) -> str:
    place = detail["loc"]
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")
    if detail["type"] == "extra_forbidden":
        tables: dict[str, type[BaseModel]] = {
            "limits": Limits,
            "environment": Environment,
            "check": Check,
        }
        table = tables[place[0]] if len(place) > 1 else TaskFile
        known = [field.alias or name for name, field in table.model_fields.items()]
        for heading, other in tables.items():
            if place[-1] in other.model_fields:
                brackets = "[[check]]" if other is Check else f"[{heading}]"
                return f"{key}: unknown key here. Move it under {brackets}"
        return f"{key}: unknown key. Did you mean {userfiles.nearest(place[-1], known)!r}"
    if place == ("check",):
        return "check: a task needs at least one [[check]] table, in double brackets. Add one"
    if detail["type"] == "model_type":
        return f"{key}: must be a table. Put its keys under a heading, such as [limits]"
    if place == ("schema",):
        return "schema: this release reads schema 1. Set schema = 1, or upgrade the harness"
    if detail["type"] == "missing":
        example = 'trust = "split" or trust = "shared"' if place[-1] == "trust" else "it"
        return f"{key}: is required. Add {example}"
    message = str(detail["msg"]).removeprefix("Value error, ").replace("Input should", "must")
    return f"{key}: {message}"


def _find_workspace(root: Path) -> Path | None:
    folder = root / "workspace"
    if not os.path.lexists(folder):
        return None
    real = Path(os.path.realpath(folder))
    if not real.is_dir():
        raise Refusal(f"{folder}: is not a folder. Put the starting tree in a folder of that name.")
    for hidden in (Path(os.path.realpath(root / name)) for name in ("checks", "solution")):
        if hidden.is_relative_to(real) or real.is_relative_to(hidden):
            raise Refusal(f"{folder}: overlaps {hidden}, which is hidden. Keep the two apart.")
    return real


def _read_hidden(root: Path, name: str) -> dict[str, HiddenFile] | None:
    if not os.path.lexists(root / name):
        return None
    if not (root / name).is_dir():
        raise Refusal(f"{root / name}: is not a folder. Put the hidden files in a folder.")
    files: dict[str, HiddenFile] = {}
    room = MAX_HIDDEN_BYTES
    for path in _files_under(root / name, root):
        status = path.stat()
        room -= status.st_size
        if room < 0:
            raise Refusal(f"{root / name}: is over the limit of 1 GiB. Generate large data.")
        relative = str(path.relative_to(root / name))
        files[relative] = HiddenFile(path.read_bytes(), bool(status.st_mode & 0o111))
    return dict(sorted(files.items()))


def _files_under(top: Path, root: Path) -> Iterator[Path]:
    pending = [top]
    while pending:
        path = pending.pop()
        if path.is_symlink():
            target = Path(os.path.realpath(path))
            if not target.is_relative_to(root):
                raise Refusal(f"{path}: this link leaves the task. Replace it with a copy.")
            if Path(os.path.realpath(path.parent)).is_relative_to(target):
                raise Refusal(f"{path}: this link leads to a folder that holds it. Remove it.")
        if path.is_dir():
            pending.extend(child for child in path.iterdir() if child.name != "__pycache__")
        elif path.is_file():
            yield path
        else:
            raise Refusal(f"{path}: is neither a file nor a folder, nor a link to one. Remove it.")

"""Reading a task: task.toml, and the folder around it."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    Field,
    ValidationError,
)

from harness import userfiles
from harness.errors import Refusal, describe
from harness.task.check import Check
from harness.task.environment import Environment, Healthcheck
from harness.task.fields import (
    Name,
    Table,
)
from harness.task.limits import Limits
from harness.task.overrides import Document, Location, Overrides, apply

MAX_HIDDEN_BYTES = 1 << 30
_MAX_FAULTS_SHOWN = 100


class Patches(Table):
    """The files of checks/ and of solution/ that are patches to the starting tree."""

    checks: Name | None = None
    solution: Name | None = None


class TaskFile(Table):
    """task.toml"""

    schema_version: Literal[1] = Field(1, alias="schema")
    name: Name | None = None
    solution: Literal["files", "script"] = "files"
    patches: Patches = Field(default_factory=Patches)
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
    overrides: Mapping[str, object] = field(default_factory=dict)
    """The keys in which it differs from its task.toml. `load_task` takes them as they are."""
    solution: Literal["files", "script"] = "files"
    """Whether `solution_files` are written over the workspace, or their solve.sh is run."""
    patches: Patches = field(default_factory=Patches)
    deleted_by_checks: tuple[str, ...] = ()
    """What a patch deletes. Like the files that it makes, these are known only within a run."""
    deleted_by_solution: tuple[str, ...] = ()

    @property
    def solved_files(self) -> Mapping[str, HiddenFile]:
        """The files that the solution is known to put in the workspace."""
        return (self.solution == "files" and self.solution_files) or {}

    @cached_property
    def borrows_workspace(self) -> bool:
        """Whether it starts from a copy of a user's repository, and not from a tree of its own."""
        own = Path(os.path.realpath(self.root / "workspace"))
        return self.workspace is not None and (self.workspace != own or own in self.root.parents)

    def toml(self) -> bytes:
        """A task.toml that gives this task with no overrides."""
        if not self.overrides:
            return (self.root / "task.toml").read_bytes()
        import tomlkit

        document = userfiles.read_toml(self.root / "task.toml")
        apply(document, self.overrides, find_faults)
        return tomlkit.dumps(document).encode()

    def __repr__(self) -> str:
        return f"<Task {self.name!r} at {self.root}>"


def load_task(path: str | os.PathLike[str], overrides: Overrides = ()) -> Task:
    """Read a task from its folder or its task.toml, or raise `Refusal`.

    `overrides` changes its keys: `{"limits.wall_s": 60}`, or `["limits.wall_s=60"]`.
    """
    root = Path(os.path.realpath(path))
    if root.name == "task.toml" and root.is_file():
        root = root.parent
    source = root / "task.toml"
    tasks = [root] if os.path.isfile(source) else (path.parent for path in root.glob("*/task.toml"))
    if any(map(is_harbor_task, tasks)):
        raise Refusal(
            f"{root}: is in Harbor's format. Import it first, with: "
            f"harness import harbor {shlex.quote(str(root))} DEST"
        )
    if not os.path.isfile(source):
        raise Refusal(
            f"{source}: not found. Name a folder that holds task.toml, or make one with "
            "`harness init`."
        )
    document = userfiles.read_toml(source)
    applied = apply(document, overrides, find_faults)
    try:
        parsed = TaskFile.model_validate(document)
    except ValidationError as error:
        origin = f"{source}, with --set" if applied else source
        lines = [f"{origin}: {_explain(detail)}." for detail in error.errors()[:_MAX_FAULTS_SHOWN]]
        if unshown := error.error_count() - len(lines):
            lines.append(f"{unshown:,} more faults are not shown.")
        raise Refusal("\n".join(lines)) from None
    names = [check.name for check in parsed.check]
    for name in names:
        if names.count(name) > 1:
            raise Refusal(f"{source}: check.name: two checks are named {name!r}. Rename one.")
    for check in parsed.check:
        if misfit := _misfit(check, parsed.environment):
            raise Refusal(f"{source}: check {check.name!r}: {misfit}.")
    if not (root / "prompt.md").is_file():
        raise Refusal(f"{root / 'prompt.md'}: not found. Write there what the agent is told.")
    try:
        check_files = read_hidden_files(root / "checks", root)
        solution_files = read_hidden_files(root / "solution", root)
    except OSError as error:
        raise Refusal(f"{describe(error)}. Make the task readable, or mend the link.") from None
    if parsed.solution == "script" and "solve.sh" not in (solution_files or {}):
        raise Refusal(f'{source}: solution = "script" needs solution/solve.sh. Add that file.')
    for key, files in (("checks", check_files), ("solution", solution_files)):
        if (patch := getattr(parsed.patches, key)) and patch not in (files or {}):
            raise Refusal(f"{source}: patches.{key}: {key}/{patch} is missing. Add that file.")
    if parsed.solution == "script" and parsed.patches.solution:
        raise Refusal(f'{source}: patches.solution cannot go with solution = "script". Remove one.')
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
        overrides=applied,
        solution=parsed.solution,
        patches=parsed.patches,
    )


def is_harbor_task(folder: Path) -> bool:
    """Harbor's tasks have a task.toml too. Their prompt has another name, or is in each step."""
    is_theirs = (folder / "instruction.md").exists() or (folder / "steps").is_dir()
    return is_theirs and not (folder / "prompt.md").exists()


def _misfit(check: Check, environment: Environment) -> str | None:
    """Why a check cannot be run in this environment."""
    keys = {
        'view = "system"': check.view == "system",
        "checks_at": check.checks_at,
        "user": check.user,
    }
    for key, is_used in keys.items():
        if is_used and not environment.has_image:
            return f"{key} needs an image. Add environment.image, or remove it"
    if check.services and check.network == "host" and environment.network != "host":
        return 'services = true puts it on the worker\'s network, which is not "host". Change one'
    return None


def find_faults(document: Document) -> dict[Location, str]:
    """A message for each place at which the document is not a valid task.toml."""
    try:
        TaskFile.model_validate(document)
    except ValidationError as error:
        return {detail["loc"]: _explain(detail) for detail in error.errors()}
    return {}


def _explain(detail: Mapping[str, Any]) -> str:
    place = detail["loc"]
    key = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place).lstrip(".")
    if detail["type"] == "extra_forbidden":
        tables: dict[str, type[BaseModel]] = {
            "limits": Limits,
            "environment": Environment,
            "check": Check,
            "patches": Patches,
        }
        table = tables[place[0]] if len(place) > 1 else TaskFile
        if place[-2:-1] == ("healthcheck",):
            table, tables = Healthcheck, {}
        known = [info.alias or name for name, info in table.model_fields.items()]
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
        # A task may lie inside its own workspace, which is then copied without it.
        is_copied = hidden.is_relative_to(real) and real not in root.parents
        if is_copied or real.is_relative_to(hidden):
            raise Refusal(f"{folder}: overlaps {hidden}, which is hidden. Keep the two apart.")
    return real


def read_hidden_files(folder: Path, root: Path) -> dict[str, HiddenFile] | None:
    """The files under `folder`, or None if it is absent. A link must stay within `root`."""
    if not os.path.lexists(folder):
        return None
    if not (folder).is_dir():
        raise Refusal(f"{folder}: is not a folder. Put the hidden files in a folder.")
    files: dict[str, HiddenFile] = {}
    room = MAX_HIDDEN_BYTES
    for path in _files_under(folder, root):
        status = path.stat()
        room -= status.st_size
        if room < 0:
            raise Refusal(f"{folder}: is over the limit of 1 GiB. Generate large data.")
        relative = str(path.relative_to(folder))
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

"""The tools that a script or a model may call, and the arguments that each accepts."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError


class BadCall(Exception):
    """A call that must not run. The message tells the model how to mend it."""


def _encodable(value: str) -> str:
    try:
        value.encode()
    except UnicodeEncodeError:
        raise ValueError("holds a lone surrogate, which is not text") from None
    return value


def _without_nul(value: str) -> str:
    if "\0" in value:
        raise ValueError("holds a NUL character")
    if not value:
        raise ValueError("is empty")
    return value


Content = Annotated[str, AfterValidator(_encodable)]
Word = Annotated[Content, AfterValidator(_without_nul)]


class _Tool(BaseModel):
    """A tool's docstring is what the model is told about it."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class Bash(_Tool):
    """Run a command in a new bash shell that starts in the workspace, and return its output.
    There is no terminal and no input. Background processes keep running after the call."""

    command: Word
    timeout_s: float | None = Field(None, gt=0, description="Seconds until the command is ended")


class ReadFile(_Tool):
    """Read a text file, or some of its lines."""

    path: Word
    offset: int = Field(1, ge=0, le=10**15, description="The first line to read, counted from 1")
    limit: int | None = Field(None, gt=0, le=10**15, description="How many lines to read")


class WriteFile(_Tool):
    """Create a file and any folders above it, or replace all of its content."""

    path: Word
    content: Content


class EditFile(_Tool):
    """Replace the text `old`, which must occur exactly once in the file, with `new`."""

    path: Word
    old: Content
    new: Content


class ListFiles(_Tool):
    """List the files under a folder, at any depth."""

    path: Word = "."


class Search(_Tool):
    """Find the lines that match a Python regular expression, in a file or under a folder."""

    pattern: Word
    path: Word = "."


class RunChecks(_Tool):
    """Run the hidden checks on the workspace as it is now, and return each one's verdict and
    counts. It can be called only a limited number of times."""


class Finish(_Tool):
    """End the work. The workspace is then graded."""

    summary: Content = Field("", description="What was done, in a sentence or two")


TOOLS: Mapping[str, type[_Tool]] = {
    "bash": Bash,
    "read_file": ReadFile,
    "write_file": WriteFile,
    "edit_file": EditFile,
    "list_files": ListFiles,
    "search": Search,
    "run_checks": RunChecks,
    "finish": Finish,
}


def validate(tool: str, args: object) -> dict[str, Any]:
    """Every argument of `tool`, defaults included, or `BadCall`."""
    model = TOOLS.get(tool)
    if model is None:
        raise BadCall(f"There is no tool named {tool[:100]!a}. Use one of: {', '.join(TOOLS)}.")
    if not isinstance(args, dict):
        raise BadCall(f"The arguments must be a JSON object. {_usage(tool)}")
    # Many models write null for an argument that they mean to leave out.
    given = {name: value for name, value in args.items() if value is not None}
    try:
        checked = dict(vars(model.model_validate(given)))
    except ValidationError as error:
        faults = "; ".join(_explain(detail) for detail in error.errors()[:10])
        raise BadCall(f"Nothing ran: {faults}. {_usage(tool)}") from None
    if checked.get("offset") == 0:
        checked["offset"] = 1
    return checked


def _explain(detail: Mapping[str, Any]) -> str:
    name = ascii(str(detail["loc"][0])[:100]) if detail["loc"] else "an argument"
    known = {"missing": "is missing", "extra_forbidden": "is not an argument of this tool"}
    message = str(detail["msg"]).removeprefix("Value error, ").removeprefix("Input ")
    return f"{name} {known.get(detail['type'], message)}"


def _usage(tool: str) -> str:
    fields = TOOLS[tool].model_fields.items()
    names = [name if field.is_required() else f"{name} (optional)" for name, field in fields]
    return f"{tool} takes {', '.join(names) or 'no arguments'}."


def declare(tool: str) -> tuple[str, dict[str, Any]]:
    """A tool's description, and its JSON Schema in the plain form that every server reads."""
    schema = TOOLS[tool].model_json_schema()
    properties = {}
    for name, field in schema["properties"].items():
        properties[name] = {"type": field.get("anyOf", [field])[0]["type"]}
        if "description" in field:
            properties[name]["description"] = field["description"]
    description = " ".join(inspect.cleandoc(schema["description"]).split())
    required = schema.get("required", [])
    return description, {"type": "object", "properties": properties, "required": required}

"""The preset format: how to start one outside agent."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from harness import userfiles
from harness.errors import Refusal
from harness.task import Environment
from harness.task.fields import Absolute, Name, Text

BUILT_IN = Path(__file__).parent / "presets"


def _variables(env: dict[str, str]) -> dict[str, str]:
    try:
        return Environment(env=env).env
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


class Preset(BaseModel):
    """A preset's TOML file. docs/agents.md describes each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    schema_version: Literal[1] = Field(1, alias="schema")
    name: Name | None = None
    program: Text
    command: Text
    providers: list[Literal["openai", "anthropic"]] = []
    install: Text | None = None
    mounts: list[Absolute] = []
    env: Annotated[dict[str, str], AfterValidator(_variables)] = {}


def find_preset(name: str) -> Path:
    """A built-in preset by its name, or the user's by its path."""
    if "/" in name or name.lower().endswith(".toml"):
        return Path(name)
    known = sorted(path.stem for path in BUILT_IN.glob("*.toml"))
    if name not in known:
        meant = userfiles.nearest(name, known)
        raise Refusal(
            f"--agent: there is no preset {name!r}. Did you mean {meant!r}? "
            f"Use one of {', '.join(known)}, or the path of a .toml file."
        )
    return BUILT_IN / f"{name}.toml"


def first_release_of(text: str) -> str:
    """For a built-in preset's text, the text that it was first released with. Else `text`.

    A bench knows its agent by this, so it still resumes after an upgrade has mended a preset.
    """
    for first in (BUILT_IN / "first").glob("*.toml"):
        if text == (BUILT_IN / first.name).read_text():
            return first.read_text()
    return text


def load_preset(name: str, text: str | None = None) -> Preset:
    """Read the preset `name`, or `text` in its place. Raises `Refusal`."""
    path = find_preset(name)
    try:
        table = userfiles.parse_toml(userfiles.read_text(path) if text is None else text)
    except ValueError as error:
        raise Refusal(f"{path}: is not valid TOML: {error}. Correct that place.") from None
    try:
        preset = Preset.model_validate(table)
    except ValidationError as error:
        raise Refusal("\n".join(f"{path}: {_explain(e)}." for e in error.errors())) from None
    return preset.model_copy(update={"name": preset.name or path.stem})


def _explain(detail: Mapping[str, Any]) -> str:
    key = ".".join(part for part in detail["loc"] if isinstance(part, str))
    if detail["type"] == "extra_forbidden":
        known = [field.alias or name for name, field in Preset.model_fields.items()]
        return f"{key}: unknown key. Did you mean {userfiles.nearest(key, known)!r}"
    if key == "schema":
        return "schema: this release reads presets of schema 1. Set it, or upgrade the harness"
    if detail["type"] == "missing":
        return f"{key}: is required. Add it, above any [env] table"
    return f"{key}: {detail['msg'].removeprefix('Value error, ').replace('Input should', 'must')}"

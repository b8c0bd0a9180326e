"""What all sections of a receipt share."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Verdict = Literal["pass", "fail", "error"]
_Item = TypeVar("_Item")
Items = Annotated[list[_Item], Field(fail_fast=True)]
"""A list whose validation stops at its first fault. Millions of faults would take gigabytes."""
_MAX_ENTRIES = 10_000


def _require_few(value: object) -> object:
    if isinstance(value, dict) and len(value) > _MAX_ENTRIES:
        raise ValueError(f"it is over the limit of {_MAX_ENTRIES:,} entries")
    return value


Entries = Annotated[dict[str, _Item], BeforeValidator(_require_few)]
"""A small table. It is counted first, since not every pydantic can stop at its first fault."""


class Part(BaseModel):
    # Later releases add fields, and a reader keeps those that it does not know.
    model_config = ConfigDict(
        extra="allow", defer_build=True, serialize_by_alias=True, validate_by_name=True
    )


class Finding(Part):
    kind: str
    path: str = ""
    detail: str = ""

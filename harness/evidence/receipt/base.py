"""What all sections of a receipt share."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Verdict = Literal["pass", "fail", "error"]


class Part(BaseModel):
    # Later releases add fields, and a reader keeps those that it does not know.
    model_config = ConfigDict(
        extra="allow", defer_build=True, serialize_by_alias=True, validate_by_name=True
    )


class Finding(Part):
    kind: str
    path: str = ""
    detail: str = ""

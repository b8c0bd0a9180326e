"""The receipt's account of what the worker changed."""

from typing import Literal

from pydantic import Field

from harness.evidence.receipt.base import Part


class ChangedFile(Part):
    path: str
    status: Literal["added", "modified", "deleted"]
    added: int = 0
    removed: int = 0
    binary: bool = False


class Changes(Part):
    files: int = 0
    patch: Literal["written", "sealed", "none"] = "none"
    added: int = Field(default=0, description="lines")
    removed: int = Field(default=0, description="lines")
    omitted: int = Field(default=0, description="changed paths that the patch leaves out")
    listed: list[ChangedFile] = Field(default=[], description="the first 200 files of the patch")

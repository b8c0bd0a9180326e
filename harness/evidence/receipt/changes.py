"""The receipt's account of what the worker changed."""

from typing import Literal

from pydantic import Field

from harness.evidence.receipt.base import Items, Part


class ChangedFile(Part):
    path: str
    status: Literal["added", "modified", "deleted"]
    added: int = 0
    removed: int = 0
    binary: bool = False
    withheld: bool = Field(default=False, description="only the sealed patch has this file")


class IgnoredFolder(Part):
    folder: str
    files: int = Field(description="its changed files that are ignored")
    bytes: int


class ChangedMode(Part):
    path: str
    mode: str = Field(description="in octal")


class Changes(Part):
    files: int = Field(default=0, description="changed paths, without those that are ignored")
    patch: Literal["written", "sealed", "none"] = "none"
    added: int = Field(default=0, description="lines")
    removed: int = Field(default=0, description="lines")
    omitted: int = Field(default=0, description="changed paths that the patch cannot carry")
    listed: Items[ChangedFile] = Field(default=[], description="the first 200 files of the patch")
    partial: bool = Field(default=False, description="partial.patch has what is not withheld")
    withheld_files: int = 0
    withheld: Items[str] = Field(default=[], description="the first 200 withheld files")
    ignored_files: int = Field(default=0, description="changed files that ignore rules leave out")
    ignored: Items[IgnoredFolder] = Field(default=[], description="the 50 folders with the most")
    modes: Items[ChangedMode] = Field(default=[], description="the first 50 that a patch lacks")
    saved: Literal["whole", "partial", "none"] = Field(
        default="none", description="how much of the work the sealed store has"
    )

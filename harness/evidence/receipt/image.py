"""The receipt's account of a run's image, and of what the worker changed in it."""

from typing import Literal

from pydantic import Field

from harness.evidence.receipt.base import Entries, Items, Part


class SystemChange(Part):
    path: str
    status: Literal["added", "modified", "deleted"]


class SystemChanges(Part):
    files: int = Field(default=0, description="paths that the worker changed outside the workspace")
    listed: Items[SystemChange] = Field(default=[], description="the first 200 of them")
    folders: Entries[int] = Field(default={}, description="the 50 folders with the most")


class ImageUsed(Part):
    source: str = Field(description="the task's `image` or `dockerfile`")
    digest: str = Field(description="of the image's configuration, which covers every layer")
    user: str = Field(description="who the worker was inside it")
    changes: SystemChanges | None = Field(default=None, description="null if they were not seen")

"""The [environment] table of task.toml."""

from typing import Self

from pydantic import Field, model_validator

from harness.task.fields import (
    Absolute,
    Name,
    Network,
    PathEntry,
    Seconds,
    Table,
    Text,
    Variables,
)

_NEED_AN_IMAGE = ("user", "artifacts", "entrypoint", "healthcheck")


class Healthcheck(Table):
    """A command that must succeed before the agent starts. The keys mean what Docker's do."""

    command: Text
    interval_s: Seconds = 5
    timeout_s: Seconds = 30
    start_period_s: float = Field(default=0, ge=0, le=2_000_000)
    retries: int = Field(default=3, ge=1, le=10**6)


class Environment(Table):
    network: Network = "none"
    mounts: list[Absolute] = []
    hide: list[Absolute] = []
    path: list[PathEntry] = []
    env: Variables = {}
    workdir: Absolute | None = None
    setup: Text | None = None
    setup_network: Network = "none"
    setup_s: Seconds = 1800
    image: Text | None = None
    dockerfile: Text | None = None
    bases: dict[Text, Text] = {}
    user: Name | None = None
    artifacts: list[Absolute] = []
    entrypoint: bool = False
    healthcheck: Healthcheck | None = None
    solution_env: Variables = {}

    @property
    def has_image(self) -> bool:
        return bool(self.image or self.dockerfile)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.image and self.dockerfile:
            raise ValueError("image and dockerfile each name the image. Remove one")
        if self.has_image and self.setup:
            raise ValueError("setup cannot be used with an image. Make it a step of a Dockerfile")
        for key in () if self.has_image else _NEED_AN_IMAGE:
            if getattr(self, key):
                raise ValueError(f"{key} needs an image. Add image or dockerfile, or remove it")
        return self

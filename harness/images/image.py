"""An image that is in the cache, and the settings of it that a run uses."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    """The `config` object of the OCI image specification. Any of its values may be null."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, defer_build=True)

    env: list[str] | None = Field(None, alias="Env")
    workdir: str | None = Field(None, alias="WorkingDir")
    user: str | None = Field(None, alias="User")
    entrypoint: list[str] | None = Field(None, alias="Entrypoint")

    @property
    def variables(self) -> dict[str, str]:
        pairs = (entry.partition("=") for entry in self.env or () if "\0" not in entry)
        return {name: value for name, _, value in pairs if name}


class Image(BaseModel):
    """What the cache keeps about one image, in entries/DIGEST.json."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, defer_build=True)

    schema_version: Literal[1] = Field(default=1, alias="schema")
    digest: str
    """The digest of its configuration, which covers every layer. Docker calls it the image ID."""
    source: str
    """The name or the Dockerfile from which it first came."""
    settings: Settings
    layers: dict[str, int]
    """The size in bytes of each layer, by its name in the store, with the top layer first."""

    @property
    def hex(self) -> str:
        return self.digest.partition(":")[2]


class HeldImage(NamedTuple):
    """An image that the cache keeps for as long as it is held."""

    image: Image
    layers: Sequence[str]
    """The folder of each layer, with the top layer first."""

"""A [[check]] table of task.toml."""

from typing import Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from harness.task.fields import Name, Network, Relative, Seconds, Table, Text, Trust, relative_path


class Check(Table):
    name: Name
    trust: Trust
    pytest: list[Text] | None = Field(None, min_length=1)
    python: Relative | None = None
    command: Text | None = None
    objects: bool = False
    timeout_s: Seconds = 60
    expect: list[Text] | None = None
    protect: list[Relative] = []
    network: Network = "none"

    @property
    def kind(self) -> Literal["pytest", "python", "command"]:
        return "pytest" if self.pytest else "python" if self.python else "command"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(kind is not None for kind in (self.pytest, self.python, self.command)) != 1:
            raise ValueError("needs exactly one of the keys pytest, python and command")
        if self.expect == []:
            raise ValueError("expect = [] would count no test. List some, or omit the key")
        if self.expect and not self.pytest:
            raise ValueError("expect names tests, so it needs a pytest check. Remove it")
        if self.objects and self.trust != "split":
            raise ValueError('objects = true needs trust = "split". Change one of them')
        for target in self.pytest or ():
            relative_path(target)
        return self

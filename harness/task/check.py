"""A [[check]] table of task.toml."""

from typing import Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from harness.task.fields import (
    Absolute,
    Name,
    Network,
    PathEntry,
    Relative,
    Seconds,
    Table,
    Text,
    Trust,
    Variables,
    relative_path,
)


class Check(Table):
    name: Name
    trust: Trust
    pytest: list[Text] | None = Field(None, min_length=1)
    python: Text | None = None
    command: Text | None = None
    runner: Name | None = None
    junit: Relative | None = None
    reward: PathEntry | None = None
    objects: bool = False
    timeout_s: Seconds = 60
    expect: list[Text] | None = None
    protect: list[Relative] = []
    keep: list[Relative] = []
    reads: list[Relative] = []
    control: bool = False
    weight: float = Field(1, gt=0, le=10**6)
    network: Network = "none"
    env: Variables = {}
    services: bool = False
    view: Literal["workspace", "system"] = "workspace"
    checks_at: Absolute | None = None
    user: Name | None = None

    @property
    def kind(self) -> Literal["pytest", "python", "command", "runner"]:
        if self.runner or self.junit:
            return "runner"
        return "pytest" if self.pytest else "python" if self.python else "command"

    @property
    def has_tests(self) -> bool:
        """Whether it gives a result for each test, and not only an exit status."""
        return self.kind in ("pytest", "runner")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(kind is not None for kind in (self.pytest, self.python, self.command)) != 1:
            raise ValueError("needs exactly one of the keys pytest, python and command")
        if self.runner and self.junit:
            raise ValueError("runner and junit both say where the results come from. Remove one")
        if self.kind == "runner" and not self.command:
            raise ValueError("runner and junit read the results of a command. Use the key command")
        if self.expect == []:
            raise ValueError("expect = [] would count no test. List some, or omit the key")
        if self.expect and not self.has_tests:
            raise ValueError(
                "expect names tests, so it needs a pytest check, or runner or junit. Remove it"
            )
        if self.objects and self.trust != "split":
            raise ValueError('objects = true needs trust = "split". Change one of them')
        if self.reward and self.kind != "command":
            raise ValueError("reward is what a command writes. Use the key command, with no runner")
        if self.reward in (".", "/"):
            raise ValueError("reward is emptied before the check. Give it a folder of its own")
        if self.trust == "split" and (self.view == "system" or self.user):
            key = "user" if self.user else 'view = "system"'
            raise ValueError(f'{key} needs trust = "shared". Change one of them')
        for target in (*(self.pytest or ()), *filter(None, [self.python])):
            if not (self.checks_at and f"{target}/".startswith(f"{self.checks_at}/")):
                relative_path(target)
        return self

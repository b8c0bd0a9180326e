"""Making a task from the configuration of an Inspect sandbox."""

import os
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from harness.errors import Refusal
from harness.task import Task, load_task

_WEEK_S = 7 * 24 * 3600
# Inspect has time limits of its own. A run needs a check, and this one is never run.
_UNGRADED_TASK = f"""name = "inspect"
[limits]
wall_s = {_WEEK_S}
command_s = {_WEEK_S}
[[check]]
name = "none"
trust = "shared"
command = "false"
"""


class HarnessConfig(BaseModel, frozen=True, extra="forbid"):
    """What a sample's sandbox is made from. With no task, the sample has no hidden checks."""

    task: str | None = None
    """The folder of a task."""
    image: str | None = None
    dockerfile: str | None = None
    set: tuple[str, ...] = ()
    """Changes to the task's keys, as `--set` takes them, such as "limits.memory_mb=512"."""
    hide: tuple[str, ...] = ()
    """More paths that no sandbox may see."""
    strict: bool = True

    @classmethod
    def of(cls, config: BaseModel | str | None) -> Self:
        """A string names a task, a Dockerfile or an image."""
        if config is None or isinstance(config, cls):
            return config or cls()
        if not isinstance(config, str) or config.endswith((".yaml", ".yml")):
            raise Refusal(
                "the harness's sandbox runs one container, and reads no compose file. Configure "
                "it with a task's folder, a Dockerfile, an image or a HarnessConfig."
            )
        name = os.path.basename(config)
        if os.path.isdir(config) or name == "task.toml":
            return cls(task=config)
        return cls(dockerfile=config) if "dockerfile" in name.lower() else cls(image=config)

    def load(self, scratch: Path) -> Task:
        """If there is no task, one with an empty workspace is written in `scratch`."""
        dockerfile = self.dockerfile and os.path.abspath(self.dockerfile)
        sources = {"image": self.image, "dockerfile": dockerfile}
        overrides = [f"environment.{key}={value}" for key, value in sources.items() if value]
        if self.task is None:
            (scratch / "task.toml").write_text(_UNGRADED_TASK)
            (scratch / "prompt.md").write_text("The prompt is in Inspect's log.\n")
            if not overrides:
                (scratch / "workspace").mkdir()
        return load_task(self.task or scratch, [*overrides, *self.set])

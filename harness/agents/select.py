"""Building an agent from the options that name it."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from harness import userfiles
from harness.agents.settings import ModelSettings
from harness.errors import Refusal

if TYPE_CHECKING:
    from harness.agents.base import Agent


@dataclass(frozen=True)
class AgentChoice:
    """The AGENT options of the command line. It holds no key, and can be pickled."""

    model: str | None = None
    base_url: str | None = None
    script: str | os.PathLike[str] | None = None
    solution: bool = False
    preset: str | None = None
    command: str | None = None
    allow_provider_tools: bool = False
    text: str | None = field(default=None, repr=False)
    """The script's or preset's content, once `portable` has read it."""
    effort: str | None = None
    temperature: float | None = None
    max_output_tokens: int | None = None
    system: str | None = field(default=None, repr=False)
    """The system prompt's text."""
    model_options: Mapping[str, object] = field(default_factory=dict, hash=False)
    price: str | Sequence[float] | None = None
    api: str | None = None
    context_window: int | None = None

    def build(self) -> "Agent":
        """Raises `Refusal` unless the options name exactly one agent."""
        self._check()
        # Each import waits for its own branch: a scripted run never loads an HTTP library.
        if self.script is not None:
            from harness.agents.script import ScriptAgent

            return ScriptAgent(self.script, text=self.text)
        if self.solution:
            from harness.agents.solution import SolutionAgent

            return SolutionAgent()
        options: dict[str, Any] = {
            "effort": self.effort,
            "temperature": self.temperature,
            "max_output_tokens": self.max_output_tokens,
            "model_options": self.model_options,
            "price": self.price,
        }
        if self.preset is not None:
            from harness.agents.outside import PresetAgent

            return PresetAgent(
                self.preset,
                model=self.model,
                base_url=self.base_url,
                allow_provider_tools=self.allow_provider_tools,
                text=self.text,
                **options,
            )
        if self.command is not None:
            from harness.agents.outside import CommandAgent

            return CommandAgent(
                self.command,
                model=self.model,
                base_url=self.base_url,
                allow_provider_tools=self.allow_provider_tools,
                **options,
            )
        from harness.agents.model import ModelAgent

        return ModelAgent(
            self.model or "",
            base_url=self.base_url,
            system=self.system,
            api=self.api,
            context_window=self.context_window,
            **options,
        )

    @property
    def settings(self) -> ModelSettings:
        return ModelSettings(**{f.name: getattr(self, f.name) for f in fields(ModelSettings)})

    def portable(self) -> Self:
        """The same choice with its script or preset read in, so that it needs no file."""
        if self.text is None and self.script is not None:
            return replace(self, text=userfiles.read_text(Path(self.script)))
        if self.text is None and self.preset is not None:
            from harness.agents.preset import find_preset

            return replace(self, text=userfiles.read_text(find_preset(self.preset)))
        return self

    def fingerprint(self) -> str:
        """A digest of what the agent is. Where its script or preset is kept plays no part."""
        text = self.portable().text
        if self.preset is not None and text is not None:
            from harness.agents.preset import first_release_of

            text = first_release_of(text)
        facts = {
            "model": self.model,
            "base_url": self.base_url,
            "script": self.script is not None,
            "solution": self.solution,
            "preset": self.preset is not None,
            "command": self.command,
            "allow_provider_tools": self.allow_provider_tools,
            "text": text,
            "settings": self.settings.chosen(),
        }
        # Options that are not set are left out, so a new option changes no earlier fingerprint.
        chosen = {name: value for name, value in facts.items() if value}
        return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()

    def _check(self) -> None:
        outside = self.preset is not None or self.command is not None
        given = {
            "--script": self.script is not None,
            "--solution": self.solution,
            "--agent": self.preset is not None,
            "--agent-command": self.command is not None,
            "--model": self.model is not None and not outside,
        }
        named = [option for option, present in given.items() if present]
        if not named:
            raise Refusal(
                "no agent was named. Give one of --model PROVIDER/NAME, --script FILE, "
                "--solution, --agent PRESET and --agent-command COMMAND."
            )
        if len(named) > 1:
            raise Refusal(f"{' and '.join(named)} each name an agent. Give only one of them.")
        if self.base_url is not None and self.model is None:
            raise Refusal("--base-url says where a model is served. Add --model PROVIDER/NAME.")
        chosen = [*self.settings.chosen(), *(["price"] if self.price is not None else [])]
        for name in chosen:
            option = "--model-option" if name == "model_options" else f"--{name.replace('_', '-')}"
            if self.model is None:
                raise Refusal(f"{option} applies to a model. Add --model PROVIDER/NAME.")
            if outside and name in ("system", "api", "context_window"):
                raise Refusal(
                    f"{option} applies to the harness's own loop, and an outside agent decides "
                    "this itself. Leave it out."
                )
        if self.allow_provider_tools and not (outside and self.model is not None):
            raise Refusal(
                "--allow-provider-tools applies to the gateway. Use it with --model and either "
                "--agent or --agent-command, or leave it out."
            )

"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

_AGENT = "Agent"

Model = Annotated[
    str | None,
    typer.Option(
        metavar="PROVIDER/NAME",
        help="A model: openai/NAME or anthropic/NAME.",
        rich_help_panel=_AGENT,
    ),
]
BaseUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Where the model is served.", rich_help_panel=_AGENT),
]
Script = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Play tool calls from a JSON Lines file.", rich_help_panel=_AGENT
    ),
]
Solution = Annotated[
    bool, typer.Option("--solution", help="Write the task's own solution.", rich_help_panel=_AGENT)
]
Preset = Annotated[
    str | None,
    typer.Option(
        "--agent",
        metavar="PRESET",
        help="claude-code, codex, mini-swe-agent, or a preset's TOML file.",
        rich_help_panel=_AGENT,
    ),
]
AgentCommand = Annotated[
    str | None,
    typer.Option(
        "--agent-command",
        metavar="COMMAND",
        help="Run a shell command as the agent.",
        rich_help_panel=_AGENT,
    ),
]
AllowProviderTools = Annotated[
    bool,
    typer.Option(
        "--allow-provider-tools",
        help="Let an outside agent use provider-run tools and remote URLs.",
        rich_help_panel=_AGENT,
    ),
]
Strict = Annotated[
    bool, typer.Option("--strict", help="For unattended runs: refuse rather than degrade.")
]

"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from harness import userfiles
from harness.agents.select import AgentChoice
from harness.agents.settings import EFFORTS, MAX_SYSTEM_BYTES, parse_model_options

Strict = Annotated[
    bool, typer.Option("--strict", help="For unattended runs: refuse rather than degrade.")
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a key of task.toml, such as limits.wall_s=28800. Repeatable.",
    ),
]


def _option(
    field: str, kind: Any, flag: str, metavar: str | None, help: str, panel: str = "Agent"
) -> inspect.Parameter:
    """The command-line option that sets one field of `AgentChoice`."""
    option = typer.Option(flag, metavar=metavar, help=help, rich_help_panel=panel)
    return inspect.Parameter(
        field,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind, option],
    )


_setting = functools.partial(_option, panel="Model settings")

_AGENT_OPTIONS = [
    _option("model", str, "--model", "PROVIDER/NAME", "A model: openai/NAME or anthropic/NAME."),
    _option("base_url", str, "--base-url", "URL", "Where the model is served."),
    _option("script", Path, "--script", "FILE", "Play tool calls from a JSON Lines file."),
    _option("solution", bool, "--solution", None, "Write the task's own solution."),
    _option(
        "preset",
        str,
        "--agent",
        "PRESET",
        "claude-code, codex, mini-swe-agent, or a preset's TOML file.",
    ),
    _option("command", str, "--agent-command", "COMMAND", "Run a shell command as the agent."),
    _option(
        "allow_provider_tools",
        bool,
        "--allow-provider-tools",
        None,
        "Let an outside agent use provider-run tools and remote URLs.",
    ),
    _setting("effort", str, "--effort", "LEVEL", f"Reasoning effort: {', '.join(EFFORTS)}."),
    _setting("temperature", float, "--temperature", "T", "Sampling temperature."),
    _setting("max_output_tokens", int, "--max-output-tokens", "N", "The longest reply."),
    _setting("system", Path, "--system", "FILE", "A system prompt in place of the loop's own."),
    _setting(
        "model_options",
        list[str],
        "--model-option",
        "KEY=JSON",
        "Another field for each request, such as top_p=0.9. Repeatable.",
    ),
    _setting("price", str, "--price", "INPUT,OUTPUT", "Dollars a million tokens."),
    _setting("api", str, "--api", "NAME", "responses or chat. By default, by the model's name."),
    _setting(
        "context_window",
        int,
        "--context-window",
        "N",
        "Tokens that the history must fit in. By default, the model's own window.",
    ),
]


def with_agent_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's `agent: AgentChoice` parameter with the options that choose an agent."""

    @functools.wraps(command)
    def expanded(**arguments: Any) -> None:
        chosen = {option.name: arguments.pop(option.name) for option in _AGENT_OPTIONS}
        chosen["model_options"] = parse_model_options(chosen["model_options"] or ())
        if chosen["system"] is not None:
            chosen["system"] = userfiles.read_text(chosen["system"], MAX_SYSTEM_BYTES)
        command(agent=AgentChoice(**chosen), **arguments)

    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        own = parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        parameters += _AGENT_OPTIONS if parameter.name == "agent" else [own]
    # Typer reads a command's options from these two attributes.
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded

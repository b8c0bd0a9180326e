"""`--model`: a real model drives the loop."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import __version__, userfiles
from harness.agents.base import Job, Needs
from harness.agents.conversation import Conversation
from harness.agents.loop import run_loop
from harness.agents.prices import Prices
from harness.agents.settings import MAX_SYSTEM_BYTES, ModelSettings
from harness.agents.wire.client import Client
from harness.agents.wire.endpoint import find_endpoint
from harness.background import Background
from harness.errors import Refusal
from harness.evidence.receipt import AgentInfo
from harness.task import Task


class ModelAgent:
    """`model` is `openai/NAME` or `anthropic/NAME`. The key comes from the environment.

    The other arguments are the command line's options of the same names. `system` is the system
    prompt's text, or a `Path` to it. `model_options` are further fields of each request. `price`
    is dollars a million tokens: of input and output, and optionally of cache reads and writes.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        effort: str | None = None,
        temperature: float | None = None,
        max_output_tokens: int | None = None,
        system: str | os.PathLike[str] | None = None,
        model_options: Mapping[str, object] | None = None,
        price: str | Sequence[float] | None = None,
        api: str | None = None,
        context_window: int | None = None,
    ) -> None:
        self._endpoint = find_endpoint(model, base_url)
        if api is not None and self._endpoint.provider != "openai":
            raise Refusal("--api chooses between OpenAI's APIs. Leave it out for this model.")
        if isinstance(system, os.PathLike):
            system = userfiles.read_text(Path(system), MAX_SYSTEM_BYTES)
        self._settings = ModelSettings(
            effort=effort,
            temperature=temperature,
            max_output_tokens=max_output_tokens,
            model_options=dict(model_options or {}),
            system=system,
            api=api,
            context_window=context_window,
        )
        self._prices = Prices(self._endpoint, price)
        self.info = AgentInfo(
            kind="model",
            name=model,
            model=model,
            version=__version__,
            settings=self._settings.chosen(),
            price=self._prices.rates,
        )

    def prepare(self, task: Task) -> Needs:
        self._prices.prepare(task)
        return Needs(secrets=self._endpoint.secrets)

    def work(self, job: Job) -> str:
        with Background() as background:
            client = background.wait(Client.open(self._endpoint))
            try:
                conversation = Conversation(job, self._settings, self._prices, client, background)
                end_reason = run_loop(job, conversation)
            finally:
                background.wait(client.close())
        if end_reason == "time_limit":
            conversation.raise_if_time_was_lost()
        return end_reason

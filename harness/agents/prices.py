"""What a model's tokens cost. Nothing here uses the network."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from harness.agents.settings import parse_price
from harness.agents.wire.endpoint import Endpoint
from harness.agents.wire.tokens import Tokens
from harness.errors import Refusal
from harness.task import Task

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_STATE_THEIR_COST = ("openrouter.ai", "api.x.ai")
# Names that mean the maker's paid service, whichever proxy they are reached through. Ollama and
# vLLM put a tag or an owner in the name of a model with open weights.
_HOSTED_ONLY = re.compile(r"(claude|gemini)-[\w.-]+|deepseek-(chat|reasoner|v\d[\w.]*-(pro|flash))")


class Prices:
    """One model's prices: the user's `price` if there is one, and else genai-prices' table."""

    def __init__(self, endpoint: Endpoint, price: str | Sequence[float] | None) -> None:
        self._endpoint = endpoint
        self.rates = None if price is None else parse_price(price)

    @property
    def source(self) -> Literal["price", "genai-prices"]:
        return "price" if self.rates else "genai-prices"

    @property
    def context_window(self) -> int | None:
        return self._listed.model.context_window if self._listed else None

    def prepare(self, task: Task) -> None:
        """Load the table before `wall_s` starts. Refuses a task whose limit needs a price."""
        if self._listed is None and task.limits.cost_usd is not None:
            self.require_known("limits.cost_usd")

    def require_known(self, limit: str) -> None:
        """Refuse a `limit` in dollars that could not be enforced."""
        if not (self.rates or self._listed or self._endpoint.host in _STATE_THEIR_COST):
            raise Refusal(
                f"{limit} needs a price, and none is known for {self._endpoint.label} at this "
                "server. Give --price INPUT,OUTPUT in dollars a million tokens, or upgrade the "
                "package genai-prices."
            )

    def cost(self, tokens: Tokens, billing: Mapping[str, str]) -> float | None:
        if self.rates:
            fresh, output = self.rates[:2]
            read, write = (*self.rates[2:], fresh, fresh)[:2]
            uncached = tokens.input - tokens.cache_read - tokens.cache_write
            cached = tokens.cache_read * read + tokens.cache_write * write
            return (uncached * fresh + cached + tokens.output * output) / 1e6
        if self._listed is None:
            return None
        from genai_prices import Usage

        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            cache_write_1h_tokens=tokens.cache_write_1h,
            output_reasoning_tokens=tokens.reasoning,
            web_searches=tokens.web_searches,
        )
        model, provider = self._listed.model, self._listed.provider
        return float(model.calc_price(usage, provider, price_context=dict(billing)).total_price)

    @cached_property
    def _listed(self) -> "PriceCalculation | None":
        """The table's entry for this model at this server."""
        from genai_prices import Usage, calc_price

        endpoint = self._endpoint
        with suppress(LookupError):
            return calc_price(Usage(), endpoint.model, provider_api_url=endpoint.base_url)
        with suppress(LookupError):
            if endpoint.is_openai_model or _HOSTED_ONLY.fullmatch(endpoint.model):
                return calc_price(Usage(), endpoint.model)
        return None

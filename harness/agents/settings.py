"""The user's settings for a model: `--effort`, `--temperature` and the like."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from harness import userfiles
from harness.agents import jsontext
from harness.errors import Refusal

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
OPENAI_APIS = ("responses", "chat")
MAX_SYSTEM_BYTES = 1 << 20

# The harness must set these itself, to know what was said and to count what was spent.
_RESERVED = {
    "model": "Use --model",
    "system": "Use --system",
    "instructions": "Use --system",
    **dict.fromkeys(
        ("messages", "input", "tools", "stream", "n", "background", "previous_response_id"),
        "Leave it out",
    ),
}


@dataclass(frozen=True)
class ModelSettings:
    """Raises `Refusal` for a value that no provider takes. None leaves the provider's default."""

    effort: str | None = None
    temperature: float | None = None
    max_output_tokens: int | None = None
    model_options: Mapping[str, object] = field(default_factory=dict)
    system: str | None = None
    api: str | None = None
    context_window: int | None = None

    def __post_init__(self) -> None:
        _require_one_of("--effort", self.effort, EFFORTS)
        _require_one_of("--api", self.api, OPENAI_APIS)
        if self.temperature is not None and not _is_amount(self.temperature):
            raise Refusal("--temperature must be a number, 0 or more. Write it like 0.7.")
        for option, count in (
            ("--max-output-tokens", self.max_output_tokens),
            ("--context-window", self.context_window),
        ):
            if count is not None and not jsontext.as_count(count):
                raise Refusal(f"{option} must be a whole number of tokens, 1 or more.")
        if self.system is not None and not (isinstance(self.system, str) and self.system.strip()):
            raise Refusal("--system has no text. Write the system prompt, or leave the option out.")
        for key, value in self.model_options.items():
            if not (isinstance(key, str) and key.isprintable() and key):
                raise Refusal(f"--model-option {key!a}: is not a field's name. Correct it.")
            if key in _RESERVED:
                raise Refusal(f"--model-option {key}: the harness sets this. {_RESERVED[key]}.")
            try:
                jsontext.loads(json.dumps({key: value}, ensure_ascii=False).encode())
            except (TypeError, ValueError, RecursionError) as error:
                raise Refusal(f"--model-option {key}: is not JSON ({error}). Correct it.") from None

    def chosen(self) -> dict[str, Any]:
        """The settings that have a value, for the receipt and for telling two agents apart."""
        values = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        values["model_options"] = dict(self.model_options) or None
        if self.temperature is not None:
            values["temperature"] = float(self.temperature)
        return {name: value for name, value in values.items() if value is not None}

    def applied(
        self, request: dict[str, Any], effort_field: Sequence[str], output_limit_field: str
    ) -> dict[str, Any]:
        """`request` with these settings in place of its own. The fields' names are the API's."""
        changes: dict[str, Any] = {}
        if self.effort is not None:
            outer, *inner = effort_field
            changes[outer] = {inner[0]: self.effort} if inner else self.effort
        if self.temperature is not None:
            changes["temperature"] = self.temperature
        if self.max_output_tokens is not None:
            changes |= {"max_tokens": None, "max_completion_tokens": None}
            changes[output_limit_field] = self.max_output_tokens
        return _merged(_merged(request, changes), self.model_options)


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """As a JSON merge patch: objects merge, null removes, and any other value replaces."""
    merged = dict(base)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = _merged(jsontext.as_dict(merged.get(key)), value)
        else:
            merged[key] = value
    return merged


def _require_one_of(option: str, value: str | None, known: Sequence[str]) -> None:
    if value is not None and value not in known:
        meant = userfiles.nearest(str(value), known)
        raise Refusal(f"{option} {value!r}: use one of {', '.join(known)}. Did you mean {meant!r}?")


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e12


def parse_model_options(pairs: Iterable[str]) -> dict[str, object]:
    """Read each `--model-option KEY=JSON`."""
    options = {}
    for pair in pairs:
        key, equals, text = map(str.strip, pair.partition("="))
        if not key or not equals:
            raise Refusal(f"--model-option {pair!r} is not KEY=JSON. Write it like top_p=0.9.")
        try:
            options[key] = jsontext.loads(text)
        except ValueError:
            raise Refusal(
                f"--model-option {key}: the value is not JSON. A string needs its quotes, like "
                """'service_tier="flex"'."""
            ) from None
    return options


def parse_price(price: str | Sequence[float]) -> list[float]:
    """Dollars a million tokens: of input and output, and optionally of cache reads and writes."""
    try:
        rates = list(map(float, price.split(",") if isinstance(price, str) else price))
    except (TypeError, ValueError):
        rates = []
    if not 2 <= len(rates) <= 4 or not all(map(_is_amount, rates)):
        raise Refusal(
            f"--price {price!r} is not INPUT,OUTPUT[,CACHE_READ[,CACHE_WRITE]] in dollars a "
            "million tokens. Write it like 3,15."
        )
    return rates

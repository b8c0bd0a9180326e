"""JSON from a source that is not trusted: a model, a provider or an outside agent."""

import json
import math
from typing import Any

from harness import json_size

MAX_DEPTH = 100


class TooLarge(ValueError):
    """The text holds more than `json_size.MAX_VALUES` keys and values."""


def loads(text: str | bytes) -> Any:
    """Parse JSON that can be written out again as JSON, or raise `ValueError`."""
    if not isinstance(text, str):
        text = text.decode("utf-8-sig", "surrogatepass")
    if json_size.exceeds(text):
        raise TooLarge(f"it is over {json_size.describe()}")
    try:
        value = json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError(f"it nests more than {MAX_DEPTH} deep") from None
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return value
    raise ValueError(f"it nests more than {MAX_DEPTH} deep")


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


# Each of these reads a value of one type, and takes any other as absent.


def as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_dicts(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    return value if type(value) is int and 0 <= value < 1 << 53 else 0
